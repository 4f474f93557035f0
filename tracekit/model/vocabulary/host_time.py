"""Names that tell why host time was spent: views, debugging aids, compilation and the collectors' spans."""

import re

PROFILER_COST = "tracekit::profiler_cost"  # holds the calls with which `collect` measured that cost

_INSTANCE = re.compile(
    r"( \(.*\)( \[pg=\d+\])?| \[pg=\d+\]| for .*| stage=.*| group=.*| f\w{20,} ##"
    r"|#_\w+DataLoaderIter\.__next__)$"
)
_PIPELINE_ACTION = re.compile(r"^(PP:)\d+([A-Z_]+)\d*$|^(Forward|Backward) \d+$")  # torch's, as in PP:1F2
_ONE_VIEW = re.compile(
    r"aten::(as_strided|view|view_as|_unsafe_view|_reshape_alias|reshape|expand|t|transpose|permute|slice|select"
    r"|narrow|squeeze|unsqueeze|detach|alias)"
)
_MANY_VIEWS = re.compile(r"aten::(unsafe_)?(split|split_with_sizes|tensor_split|unbind|chunk)")
_NAN_CHECK = ("aten::isnan", "aten::_is_any_true", "aten::item")
_SEARCH_FOR_UNUSED = re.compile(r"reducer::search_unused_parameters$|^_DDPSink")


def without_instance(name: str) -> str:
    """A span's name without the module, microbatch, graph or iterator that it was called for."""
    return _PIPELINE_ACTION.sub(r"\1\2\3", _INSTANCE.sub("", name))


def is_collectors_span(name: str) -> bool:
    return name.startswith("tracekit::")


def is_aten_operator(name: str) -> bool:
    return name.startswith("aten::")


def only_makes_a_view(name: str) -> bool:
    """Whether the operator's own work is a few microseconds, with no lock, allocation or driver call."""
    return bool(_ONE_VIEW.fullmatch(name))


def makes_many_views(name: str) -> bool:
    """Whether the operator makes one tensor for each piece, so that its cost grows with their number."""
    return bool(_MANY_VIEWS.fullmatch(name))


def is_part_of_nan_check(name: str) -> bool:
    """Anomaly detection has the autograd engine run `isnan()._is_any_true().item()` on every gradient."""
    return name in _NAN_CHECK


def marks_nan_check(name: str) -> bool:
    """Of those three calls, the one that a user's own check would not make."""
    return name == "aten::_is_any_true"


def compares_collectives(name: str) -> bool:
    """With TORCH_DISTRIBUTED_DEBUG=DETAIL, each collective's call compares its shapes with all ranks'."""
    return name == "aten::equal"


def serves_unused_parameters(name: str) -> bool:
    """Whether DDP runs the span for `find_unused_parameters`."""
    return bool(_SEARCH_FOR_UNUSED.search(name))
