"""What the frames of a stalled rank, and the names in a flight-recorder dump, say that it is doing."""

import re

# Patterns over a frame's file.
COMPILER_FILE = re.compile(
    r"/torch/(_inductor/(compile_fx|codecache|async_compile|graph|scheduler|select_algorithm)"
    r"|_inductor/runtime/(benchmarking|compile_tasks)|_dynamo/convert_frame|utils/cpp_extension)\.py$"
    r"|/torch/_(dynamo|inductor)/__init__\.py$|/triton/(compiler/|runtime/build\.py$|testing\.py$)"
)
SAVING_FILE = re.compile(r"/torch/(serialization\.py$|distributed/checkpoint/)|/safetensors/")
# A thread whose innermost frame is in one of these may be blocked by a collective or a transfer.
COMMUNICATING_FILE = re.compile(r"/torch/(distributed|autograd|futures|nn/parallel)/|/torch/_ops\.py$")
COLLECTOR_FILE = re.compile(r"/tracekit_collectors/")

# Patterns over a frame's function, for loops that never call `model.eval()` or `torch.save`.
EVALUATING_FUNCTION = re.compile(r"(^|_)(eval|evaluate|evaluation|validate|validation|val)(_|$)")
ROLLOUT_FUNCTION = re.compile(
    r"roll_?out|trajector|experience|self_?play|(collect|gather|run|play)_(episode|transition|game)"
    r"|generate_and_score"
)
SAVING_FUNCTION = re.compile(r"(^|_)save(_|$)")
DDP_BUFFER_SYNC = "_sync_buffers"  # the function in which DDP's forward pass broadcasts
LOADER_FILE = re.compile(r"/torch/utils/data/dataloader\.py$")

# An entry's `profiling_name`, as in `nccl:_all_gather_base` or `nccl:recv 0<-3`.
ENTRY_NAME = re.compile(
    r"(?:(?P<backend>\w+):)?_?(?P<kind>\w*?)(?:_base)?(?: \d+(?:->|<-)(?P<peer>\d{1,9}))?"
)
TRANSFERS = frozenset({"send", "recv"})
BATCH_END = "coalesced"  # the entry that follows the members of a batch, and holds the state of them all
# All members must give these collectives as many elements. An all-to-all may be uneven.
SAME_SIZE = frozenset({"all_reduce", "broadcast", "reduce", "all_gather", "reduce_scatter"})
# One member can finish these while another has not begun.
ONE_SIDED = frozenset({"broadcast", "reduce", "gather", "scatter"})
