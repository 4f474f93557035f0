"""How the profiler names Python frames, and which of them are the user's own code."""

import re
import sys

from tracekit.model.sites import NO_SITE, Site, SiteKind
from tracekit.model.vocabulary.spans import MODULE_FRAME

_FRAME = re.compile(r"([^<].*?)\((\d{1,9})\): (.*)", re.DOTALL)
_TORCH = re.compile(r"(^|/)(torch|tracekit_collectors)/")
_INSTALLED = re.compile(r"(^|/)((site|dist)-packages|lib/python\d[\d.]*)/")
_PYTHONS_OWN = re.compile(r"(^|/)lib/python\d[\d.]*/(?!(site|dist)-packages/)")
_INSTALL_FOLDER = re.compile(r".*/(site|dist)-packages/")
_GENERATED = re.compile(r"(^|/)torchinductor_[^/]*/")

# The profiler cuts the `site-packages` folder from a path, so a library is known only by its package. The
# trainers that people edit in a checkout (Megatron, torchtitan) are left out: they are the user's code.
_LIBRARIES = frozenset(
    {
        *("accelerate", "apex", "datasets", "deepspeed", "diffusers", "einops", "fbgemm_gpu", "flash_attn"),
        *("lightning", "lightning_fabric", "numpy", "pandas", "peft", "PIL", "pytorch_lightning", "scipy"),
        *("timm", "tokenizers", "torchao", "torchmetrics", "torchrec", "torchvision", "tqdm", "triton"),
        *("transformer_engine", "transformers", "trl", "typing_extensions", "wandb"),
    }
)


def frame_site(name: str) -> Site:
    """The site of a frame that is named like `train.py(41): train`; NO_SITE for a built-in."""
    if name.startswith(MODULE_FRAME):
        return Site(SiteKind.MODULE, name.removeprefix(MODULE_FRAME))
    found = _FRAME.fullmatch(name)
    return Site(SiteKind.FRAME, found[3], file=found[1], line=int(found[2])) if found else NO_SITE


def without_install_folder(frame: str) -> str:
    return _INSTALL_FOLDER.sub("", frame)


def is_outside_torch(site: Site) -> bool:
    return site.kind == SiteKind.FRAME and not _TORCH.search(site.file) and site.file != "contextlib.py"


def is_users(site: Site) -> bool:
    """Whether a frame is the user's own code, and not a library's, Python's or a compiler's."""
    return _is_a_programs(site) and not _is_installed(site)


def is_library(site: Site) -> bool:
    """Whether a frame is in an installed library other than torch."""
    return _is_a_programs(site) and _is_installed(site)


def _package(site: Site) -> str:
    return site.file.partition("/")[0].removesuffix(".py")


def _is_installed(site: Site) -> bool:
    return _package(site) in _LIBRARIES or bool(_INSTALLED.search(site.file))


def _is_a_programs(site: Site) -> bool:
    """Whether it is a line outside torch, Python's own library and generated code."""
    is_pythons = _package(site) in sys.stdlib_module_names or _PYTHONS_OWN.search(site.file)
    return is_outside_torch(site) and not is_pythons and not _GENERATED.search(site.file)
