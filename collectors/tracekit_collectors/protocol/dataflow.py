"""What a rank leaves of its inspected steps: torch's execution trace with our markers in it, and our notes.

A marker is an empty span whose arguments are numbers or tensors. It has its place among the operators.
"""

OPERATORS_SUFFIX = ".operators"  # the execution trace. It holds values, and never leaves the staging folder.
ALLOCATIONS_SUFFIX = ".allocations"  # a trace of the profiler's, with the allocations and the same markers
NOTES_SUFFIX = ".notes"  # JSON: the places, modules and batches that the markers refer to
STEPS = 2  # The first is judged. The second shows what is read later, and what is computed again.

MARKER = "tracekit::dataflow "
STEP_ENDED = MARKER + "step"
AT = MARKER + "at"  # a place in the notes, and a code for the Python numbers that are in use there
BATCH = MARKER + "batch"  # a number in the notes, and the tensor that was counted
NO_MEMORY = MARKER + "no memory"  # an empty tensor, which shows how the trace writes a null address
FOREIGN_CALL = MARKER + "foreign call"  # what code outside torch may have read and written
COMPILED_CALL = MARKER + "compiled call"  # all that a compiled graph takes, or all that it returns
EXPOSED = MARKER + "exposed"  # a tensor whose address was taken
UNSEEN = MARKER + "unseen"  # work that may have read and written anything, such as a CUDA graph
GRADIENTS = MARKER + "gradients"  # after a backward pass
STRAY_GRADIENTS = MARKER + "stray gradients"  # parameters that no optimizer holds, each before its gradient
ALIVE = MARKER + "alive"  # at the end
PRIVATE = MARKER + "private"  # those of them that only operators can write to
PRIVATE_INPUTS = MARKER + "private inputs"  # a model's inputs that only operators can write to
PARAMETERS = MARKER + "parameters"
TRAINED = MARKER + "trained"  # the parameters that an optimizer may change at any time
OPTIMIZER_STATE = MARKER + "optimizer state"
WEIGHTS = MARKER + "weights"  # the parameters of all modules, or their shards
HELD = MARKER + "held"  # the next of the moments at which the notes give the owners of some blocks
OURS = MARKER + "ours"  # the one marker that is not empty: what is allocated within it is not the job's

UNKNOWN_NUMBERS = -1
