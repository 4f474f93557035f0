"""Where the hidden staging folders of an output folder are, and what they are called.

Every command that reads traces looks for them, so this module imports little.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# A staging folder is above the output's parent only if the folders between did not exist yet.
_LEVELS_SEARCHED = 4
_NAME = re.compile(r"\.tracekit(-[0-9a-f]{8}){3}-[0-9a-f]+")


def new_staging_path(output: Path, run_key: str, host: str, token: str) -> Path:
    """On the output's file system, which ranks on other hosts can reach.

    It is beside the output folder where possible, since the script may want to create or clear that itself.
    """
    output = output.resolve()
    home = next(folder for folder in (output, *output.parents) if folder.exists())
    can_leave = output.is_dir() and not output.is_mount() and not Path.cwd().is_relative_to(output)
    if can_leave and os.access(output.parent, os.W_OK):
        home = output.parent
    return home / f"{_prefix(home, output)}{_digest(run_key)}-{_digest(host)}-{token}"


def staging_paths(output: Path) -> Iterator[Path]:
    """The staging folders of this output folder, of collectors alive or dead."""
    output = Path(os.path.realpath(output))
    for home in (output, *output.parents[:_LEVELS_SEARCHED]):
        prefix = _prefix(home, output)
        with suppress(OSError):
            yield from (home / name for name in sorted(os.listdir(home)) if name.startswith(prefix))


def is_staging(path: Path) -> bool:
    return _NAME.fullmatch(os.path.basename(os.path.abspath(path))) is not None and path.is_dir()


def has_staging(given: str) -> bool:
    """Whether reading this path may find traces that are not published. The path need not exist yet."""
    path = Path(os.path.expanduser(given))
    return not os.path.isfile(path) and (is_staging(path) or any(staging_paths(path)))


def belongs_to_another_node(staging: Path, run_key: str, host: str) -> bool:
    """Whether it is of the same run on another host. The name tells, as a run has thousands of these."""
    _, _, its_run, its_host, *_ = [*staging.name.split("-"), ""]
    return its_run == _digest(run_key) and its_host != _digest(host)


def _prefix(home: Path, output: Path) -> str:
    """It names the output by a relative path, which is the same wherever the file system is mounted."""
    return f".tracekit-{_digest(str(output.relative_to(home)))}-"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]
