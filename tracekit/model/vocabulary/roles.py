"""What a host span is, judged by its name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

from tracekit.model.terms import Owner, Phase
from tracekit.model.trace import HostCategory
from tracekit.model.vocabulary.communication import EXPERT_EXCHANGE
from tracekit.model.vocabulary.rules import Rules, matches_any


class Api(IntEnum):
    """The runtime and driver calls that matter."""

    NONE = 0
    LAUNCH = 1
    COPY = 2
    DEVICE_SYNC = 3
    SYNC = 4
    FREE = 5  # waits for the whole device first
    ALLOCATE = 6
    STREAM_WAIT = 7
    BEGIN_CAPTURE = 8
    END_CAPTURE = 9


# In each of the tables below, the first pattern that matches wins.
_APIS = [
    (Api.LAUNCH, r"Launch(?!HostFunc)|EnqueueKernel"),
    (Api.COPY, r"Mem(cpy|set)"),
    (Api.DEVICE_SYNC, r"(Device|Ctx|Thread)Synchronize"),
    (Api.SYNC, r"Synchronize|ur(EventWait|QueueFinish)"),
    (Api.FREE, r"Free(?!Async)"),
    (Api.ALLOCATE, r"Malloc|Alloc|Mem(Create|Map|Unmap|Release|SetAccess)|HostRegister"),
    (Api.STREAM_WAIT, r"StreamWaitEvent"),
    (Api.BEGIN_CAPTURE, r"StreamBeginCapture"),
    (Api.END_CAPTURE, r"StreamEndCapture"),
]

# Owners of everything that runs inside the span.
_SCOPES = [
    (Owner.GC, r"^tracekit::gc|^Python GC$"),
    (
        Owner.CHECKPOINT,
        r"^tracekit::checkpoint|(?i:^\W*(save[ _-]?(checkpoint|ckpt)|(checkpoint|ckpt)[ _-]?sav))",
    ),
    (
        Owner.DATA_LOADER,
        r"^enumerate\(Data(Loader|Pipe)\)|train_dataloader_next|^tracekit::data$"
        r"|(?i:^\W*(data[ _-]?load(er|ing)?|(load|next|get|fetch)[ _-]?(data|batch))\W*$)",
    ),
    (Owner.FSDP, r"^FSDP::|^FullyShardedDataParallel\.(?!forward$)|^RegisterPostBackwardFunction"),
    (Owner.DDP, r"^torch(\.|::)distributed(\.ddp\.|::)reducer|^_DDPSink"),
    (Owner.OPTIMIZER, r"^Optimizer\.(step|zero_grad)#"),
    (Owner.DTENSOR, r"^(Redistribute|_ToTorchTensor|_FromTorchTensor)(Backward)?$"),
    (Owner.COMPILE, r"\(dynamo_timed\)$|^dynamo$|^_compile\.|^(entire_\w+|backend|inductor)_compile"),
]
# Owners of the span's self time alone.
_SELF_OWNERS = [
    (Owner.DTENSOR, r"^PythonSubclass$"),
    (Owner.OPERATOR, r"^PythonDispatchMode$"),  # selective checkpointing, a FLOP counter, a graph's first run
    (Owner.COMPILE, r"^(TorchDynamo Cache Lookup|Pregraph bytecode|AOTDispatcher Runtime Wrapper Prologue)"),
    (Owner.AUTOGRAD, r"^(torch::)?autograd::|Backward\d+$|^CopyBackwards$|^tracekit::backward"),
]
_PHASES = [
    (Phase.BACKWARD, r"^autograd::engine::|^tracekit::(backward|pp [BIW] )|^Backward \d|^PP:\d+[BIW]\d"),
    (Phase.BACKWARD, r"^PP:\d+((SEND|RECV)_B|REDUCE_GRAD)"),
    (Phase.FORWARD, r"^PP:\d+(SEND|RECV)_F"),
    (Phase.BACKWARD, r"^\w+Backward\d*$|::AccumulateGrad$"),  # old files have no engine spans around these
    (Phase.BACKWARD, r"^FSDP::\w*backward|^torch\.distributed\.ddp\.reducer|(?i:^\W*(backward|bwd)\W*$)"),
    (
        Phase.FORWARD,
        r"^tracekit::pp F |^Forward \d|^PP:\d+F\d|^FSDP::(pre|post)_forward|(?i:^\W*(forward|fwd)\W*$)",
    ),
    (Phase.OPTIMIZER, r"^tracekit::optimizer$"),  # a framework's update, with its clipping and its gathers
    (Phase.OPTIMIZER, r"^Optimizer\.(step|zero_grad)#|(?i:^\W*optimi[sz]er([ _.]step)?\W*$)"),
]
_SCOPE_PHASES = {Owner.DATA_LOADER: Phase.DATA, Owner.CHECKPOINT: Phase.CHECKPOINT}

_COMPILED = re.compile(r"^(Torch-Compiled Region|CompiledFunction|## Call CompiledFxGraph)")
_COMM_CALL = re.compile(
    r"^(_?c10d(_functional(_autograd)?)?::|(nccl|xccl|gloo):|record_param_comms$|tracekit::p2p)"
)
_COMM_WAIT = re.compile(r"^tracekit::wait|::wait_tensor$")
# Old files record annotations as operators. Only these marks in the name tell them apart.
_OLD_ANNOTATION = re.compile(r"[ #]|DataParallel\.forward$|^(forward|backward|optimizer)$")
_FRAMEWORK_SPAN = re.compile(r"^(tracekit::|(Distributed|FullySharded)DataParallel\.forward$)")

_COLLECTIVES = [
    ("all_to_all", EXPERT_EXCHANGE),
    ("all_reduce", r"all_?reduce|cross_device_reduce"),
    ("reduce_scatter", r"reduce_?scatter"),
    ("all_gather", r"all_?gather"),
    ("all_to_all", r"all_?(to|2)_?all"),
    ("broadcast", r"broadcast"),
    ("barrier", r"barrier"),
    ("exchange", r"sendrecv"),  # a kernel name alone does not tell send/recv from all-to-all
    ("send_recv", r"^send_recv$"),  # as Nsight Systems names a batch
    ("send", r"(^|[: ])i?send"),
    ("recv", r"(^|[: ])i?recv"),
    ("reduce", r"(^|[:_])reduce"),
    ("gather", r"(^|:)gather"),
    ("scatter", r"(^|:)scatter"),
]
POINT_TO_POINT = ("send", "recv", "send_recv")
# No member of these can finish before all have started, and all finish at about the same time.
SYNCHRONISING = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "barrier", "exchange", "unknown")


@dataclass(frozen=True)
class Role:
    """What the name of a span says about it. In the codes, -1 means that it says nothing."""

    api: Api = Api.NONE
    scope: int = -1  # the Owner of all that runs inside
    owner: int = -1  # the Owner of its self time, whatever encloses it
    phase: int = -1
    operator: bool = False  # does work for the model, as `aten::mm` does
    computes: bool = False  # its self time is compute in a CPU trace
    dispatches: bool = False  # its self time is operator dispatch, not Python
    annotation: bool = False  # the user's name for a piece of code
    communicates: bool = False
    waits: bool = False  # blocks on a communication handle
    collective: str = ""


def _first(table: Sequence[tuple[int, str]], name: str) -> int:
    """The code of the first pattern that matches, or -1."""
    return next((int(term) for term, pattern in table if re.search(pattern, name)), -1)


def api_of(name: str) -> Api:
    return Api(max(_first(_APIS, name), 0))


@lru_cache(maxsize=4096)
def collective_kind(name: str) -> str:
    """`all_reduce` for any spelling of it in an argument, operator or kernel name; '' if there is none."""
    return next((kind for kind, pattern in _COLLECTIVES if re.search(pattern, name, re.IGNORECASE)), "")


@lru_cache(maxsize=65536)
def role_of(name: str, category: int, rules: Rules) -> Role:
    if category in (HostCategory.RUNTIME, HostCategory.DRIVER):
        api = api_of(name)
        allocates = api in (Api.FREE, Api.ALLOCATE)
        return Role(api=api, owner=Owner.ALLOCATOR if allocates else -1, dispatches=True)
    if name.startswith("aten::"):
        return Role(operator=True, computes=True, dispatches=True)
    if _COMM_CALL.search(name) or _COMM_WAIT.search(name):
        waits = bool(_COMM_WAIT.search(name))
        kind = "" if waits else collective_kind(name)
        return Role(operator="c10d" in name, dispatches=True, communicates=True, waits=waits, collective=kind)
    scope = Owner.DATA_LOADER if matches_any(rules.data_loading, name) else _first(_SCOPES, name)
    owner = _first(_SELF_OWNERS, name)
    phase = _SCOPE_PHASES.get(Owner(max(scope, 0)), _first(_PHASES, name))
    if scope >= 0 or owner >= 0:
        return Role(scope=scope, owner=owner, phase=phase)
    if _COMPILED.search(name):
        return Role(computes=True, dispatches=True)
    if category == HostCategory.ANNOTATION or _OLD_ANNOTATION.search(name):
        return Role(phase=phase, annotation=not _FRAMEWORK_SPAN.search(name))
    return Role(phase=phase, operator=True, computes=True, dispatches=True)
