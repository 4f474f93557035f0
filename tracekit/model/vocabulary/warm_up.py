"""Names that tell a program's warm-up from its steady work."""

import re

# CUPTI's notes, and the runtime's and the driver's own calls.
_LOADS_CODE = re.compile(
    r"^(Runtime Triggered Module Loading|Lazy Function Loading|JIT Cache \w+|CUDA profiling initialization)$"
    r"|^(cu|cuda|hip)(ModuleLoad|LibraryLoad|Init$|(Device)?PrimaryCtxRetain|CtxCreate)"
)
_BUILDS_GRAPH = re.compile(r"^(cu|cuda|hip)GraphInstantiate")
_MODEL_OPERATOR = re.compile(r"^aten::(embedding|conv|linear|matmul|(add|b)?mm$|cross_entropy|nll_loss)")


def loads_code(name: str) -> bool:
    """Whether the span loads kernels or sets up the GPU, which a process does once."""
    return bool(_LOADS_CODE.search(name))


def builds_graph(name: str) -> bool:
    return bool(_BUILDS_GRAPH.search(name))


def is_model_operator(name: str) -> bool:
    """Whether a pass of a model calls the operator, and setting a model up does not."""
    return bool(_MODEL_OPERATOR.search(name))
