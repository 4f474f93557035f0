"""Tests for single kinds of host span: PyTorch's own, the GPU runtime's and the profiler's."""

import re

OPTIMIZER_STEP = "Optimizer.step#"
AUTOGRAD_NODE = "autograd::engine::evaluate_function"
MODULE_FRAME = "nn.Module: "  # the prefix of the Python frame that the profiler adds for a module's call

_NEEDS_A_GPU = re.compile(
    r"^(nccl|xccl):|^aten::(_?cudnn|miopen)_(?!is_acceptable)"  # An RNN asks that on the CPU too.
    r"|^aten::_(flash|efficient)_attention_|^triton_"
)
_MOVEMENTS = {
    "embedding": re.compile(r"^aten::_?embedding"),
    "indexing": re.compile(r"^aten::_?index_put"),
    "sorting": re.compile(r"^aten::_?(sort|unique|topk)"),
}
_PACKS_ITS_INPUT = re.compile(r"(?i)attention|attn|varlen|grouped_(mm|gemm)|jagged")
_COSTLY_LAYER = re.compile(
    r"loss|entropy|softmax|dropout|attention|conv|linear|matmul|einsum|lstm|gru|rnn|pool"
    r"|(layer|batch|group|rms|instance)_norm|[rg]elu|silu|sigmoid|tanh|swish|mish"
)
_DATA_DEPENDENT = re.compile(r"^aten::_?(index|scatter|gather|sort|unique|nonzero|masked_s|embedding|topk)")


def is_optimizer_step(name: str) -> bool:
    return name.startswith(OPTIMIZER_STEP)


def is_autograd_node(name: str) -> bool:
    """Whether it is the span that the autograd engine puts around one node of the backward pass."""
    return name.startswith(AUTOGRAD_NODE)


def is_cpp_autograd_node(name: str) -> bool:
    """Whether it is the backward of an autograd function that was written in C++."""
    return "CppNode<" in name


def accumulates_gradient(name: str) -> bool:
    """Whether it is the node that stores a parameter's gradient. DDP's hooks run inside it."""
    return name.endswith("AccumulateGrad")


def wraps_a_model(name: str) -> bool:
    """Whether it is recorded as an operator, but runs whole layers: reentrant activation checkpointing."""
    return name.startswith("CheckpointFunction")


def depends_on_data(operator: str) -> bool:
    """Whether the operator's speed depends on the values of its inputs, and not only on their shapes."""
    return bool(_DATA_DEPENDENT.search(operator))


def is_costly_layer(operator: str) -> bool:
    """Whether a healthy model can spend much of its step in it, as in a loss over a large vocabulary."""
    return bool(_COSTLY_LAYER.search(operator))


def data_movement(operator: str) -> str:
    """What a data-dependent operator does: `embedding`, `indexing`, `sorting`, or '' for anything else."""
    return next((word for word, pattern in _MOVEMENTS.items() if pattern.search(operator)), "")


def shapes_may_hide_work(operator: str) -> bool:
    """Whether inputs of one shape can hold different amounts of work, as packed sequences and experts do."""
    return bool(_PACKS_ITS_INPUT.search(operator)) or depends_on_data(operator)


def needs_a_gpu(name: str) -> bool:
    """Whether only a job that uses a GPU has this span."""
    return bool(_NEEDS_A_GPU.search(name))


def is_c10d_call(name: str) -> bool:
    """Whether it is the operator through which `torch.distributed` hands an operation to its backend."""
    return name.startswith("c10d::")


def is_gloo_operation(name: str) -> bool:
    """Whether it is the span in which one of gloo's threads runs an operation."""
    return name.startswith("gloo:")


def is_gpu_backend_call(name: str) -> bool:
    """Whether it is the span in which NCCL (or Intel's XCCL) enqueues an operation."""
    return name.startswith(("nccl:", "xccl:"))


def holds_collective_arguments(name: str) -> bool:
    """Whether it is the span on which PyTorch records a collective's group and sizes."""
    return name.startswith("record_param_comms")


def is_launch_call(name: str) -> bool:
    """Whether a call of the runtime or the driver launches something."""
    return "Launch" in name


def is_synchronous_copy_call(name: str) -> bool:
    """Whether a call of the runtime or the driver returns only when its copy is done."""
    return "Memcpy" in name and "Async" not in name


def notes_a_full_launch_queue(name: str) -> bool:
    """Whether a note of the profiler says that a launch blocked because the driver's queue was full."""
    return name == "Command Buffer Full"
