"""Follows the training thread's Python, and marks in the execution trace what the operators do not show:
the user's line, the module, the batch, and the moments at which a value leaves torch.

Python's trace and profile functions see all this without a hook or a patch that torch.compile would notice.
"""

from __future__ import annotations

import functools
import inspect
import sys
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from tracekit_collectors.protocol import dataflow as markers
from tracekit_collectors.recording.dataflow.batches import MASK_NAMES, Batches
from tracekit_collectors.recording.dataflow.held import Held
from tracekit_collectors.recording.dataflow.numbers import Numbers
from tracekit_collectors.recording.dataflow.tensors import (
    Holdings,
    mark_private_inputs,
    mark_tensors,
    with_gradients,
)
from tracekit_collectors.recording.owners import tensors_in
from tracekit_collectors.recording.user_lines import USER, FileKinds, Stack, user_stack
from tracekit_collectors.runtime import signals
from tracekit_collectors.runtime.local_variables import local_variables
from tracekit_collectors.torch_api import inspection

# A line that runs more often is a loop in plain Python, and following it would take the step's whole budget.
_MOST_VISITS = 2000
_CHECK_SECONDS = 0.05  # between two looks at the limits
_TAKES_ADDRESS = frozenset({"data_ptr", "const_data_ptr", "untyped_storage", "numpy"})
_CANNOT_SEE_TENSORS = frozenset({*getattr(sys, "stdlib_module_names", ()), "torch", "numpy"})
# torch's own functions that matter: the observer cannot describe nested tensors, or see into a graph.
_UNSEEN = frozenset(
    {"replay", "nested_tensor", "_nested_tensor_from_mask", "_nested_tensor_from_tensor_list"}
)
_WATCHED = frozenset({*_TAKES_ADDRESS, *_UNSEEN, "_to_dlpack", "_to_dlpack_versioned", "capture_begin"})
# A signal that we hold back has been delivered already, and so would not interrupt these.
_BLOCKING = frozenset({"sleep", "acquire", "select", "poll", "waitpid", "read", "recv", "recv_into", "pause"})

Handler = Callable[[FrameType, Any], None]


class Place(NamedTuple):
    stack: Stack
    module: int  # in `Tracer.modules`, or -1
    compiled: bool
    in_library: bool


class _Call(NamedTuple):
    module: Any  # a weak reference
    number: int
    frame: int  # its identity: a frame would keep its tensors alive


class Tracer:
    """`check` may end the inspection. `give_up` does, and is told why."""

    def __init__(self, check: Callable[[], None], give_up: Callable[[str | Exception], None]) -> None:
        self.places: dict[Place, int] = {}
        self.modules: dict[tuple[str, str], int] = {}  # by name and class
        self.replicas: list[int] = []  # the ranks of DDP's group
        self.has_loader = False
        self.takes_batches: Stack = ()  # the user's line that last took a batch from a DataLoader
        self.batches, self.holdings, self.held = Batches(), Holdings(), Held()
        self._check, self._give_up = check, give_up
        self._next_check = 0.0
        self._numbers = Numbers()
        self._marked_numbers = markers.UNKNOWN_NUMBERS
        self._kind_of_file = FileKinds()
        self._names: dict[int, str] = {}  # by the module's identity
        self._calls: list[_Call] = []
        self._awaits_first_layer = False
        self._compiled = 0
        self._results: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._visits: Counter[tuple[int, int]] = Counter()
        self._handlers: dict[CodeType, tuple[Handler | None, Handler | None] | None] = {}
        self._running = False
        self._trace, self._profile, self._local = self._on_call, self._on_native_call, self._on_event
        for function in (Tracer._on_call, Tracer._on_native_call, Tracer._on_event):
            inspection.never_compile_within(function.__code__)

    def start(self) -> None:
        self._running = True
        frame: FrameType | None = sys._getframe()
        self._mark(sys._getframe(), markers.UNKNOWN_NUMBERS)
        while frame is not None:
            if self._is_users(frame.f_code):
                self._handlers[frame.f_code] = self._handlers_for(frame.f_code)
                frame.f_trace = self._local
            frame = frame.f_back
        sys.settrace(self._trace)
        sys.setprofile(self._profile)

    def is_in_place(self) -> bool:
        """False once a debugger or a profiler of the job's has taken over."""
        return sys.gettrace() is self._trace and sys.getprofile() is self._profile

    def stop(self) -> None:
        """Another thread cannot remove the functions. They then remove themselves."""
        self._running = False
        if sys.getprofile() is self._profile:
            sys.setprofile(None)
        if sys.gettrace() is self._trace:
            sys.settrace(None)
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if frame.f_trace is self._local:
                frame.f_trace = None
            frame = frame.f_back

    # Python calls these three very often.

    def _on_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        code = frame.f_code
        try:
            handlers = self._handlers[code]
        except KeyError:
            handlers = self._handlers[code] = self._handlers_for(code)
        if handlers is None:
            return None
        on_call, on_return = handlers
        if on_call is not None:
            self._safely(on_call, frame, None)
        if on_return is None or not self._running:
            return None
        frame.f_trace_lines = on_call is None  # Only the user's functions have nothing to do on a call.
        return self._local

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "line":
            self._safely(self._line_began, frame, None)
        elif event == "return" and (handlers := self._handlers.get(frame.f_code)) and handlers[1]:
            self._safely(handlers[1], frame, argument)

    def _on_native_call(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            module = function.__module__ or type(function.__self__).__module__
            if function.__name__ in _WATCHED or module.partition(".")[0] not in _CANNOT_SEE_TENSORS:
                self._safely(self._native_called, frame, function)
            if signals.held and function.__name__ in _BLOCKING:
                signals.release(frame)

    @signals.cannot_raise
    def _safely(self, handler: Handler, frame: FrameType, argument: Any) -> None:
        if not self._running:
            self.stop()
            return
        try:
            if sys.getprofile() is None:  # Python removes it when a signal's handler raises inside it.
                self._give_up("a signal or a Python profiler interrupted them")
                return
            handler(frame, argument)
            if time.monotonic() > self._next_check:
                self._next_check = time.monotonic() + _CHECK_SECONDS
                self._check()
        except Exception as error:
            self._give_up(error)

    def _handlers_for(self, code: CodeType) -> tuple[Handler | None, Handler | None] | None:
        """What to do when the function is called, and when it returns."""
        if self._is_users(code):
            return None, self._function_returned
        known: dict[tuple[str, str], tuple[Handler, Handler | None]] = {
            inspection.RUNS_MODULE: (self._module_called, self._module_returned),
            inspection.RUNS_BACKWARD: (_nothing, self._backward_returned),
            inspection.RUNS_COMPILED_GRAPH: (self._graph_called, self._graph_returned),
            inspection.COMPILES: (lambda *_: self._give_up("torch.compile compiled in them"), None),
            ("deepspeed/runtime/engine.py", "_take_model_step"): (self._note_gradients, None),
            ("torch/optim/optimizer.py", "wrapper"): (lambda *_: self.held.note_gradients_of_masters(), None),
            ("torch/profiler/profiler.py", "register_callback"): (self._observer_wanted, None),
            ("torch/cuda/graphs.py", "capture_begin"): (self._capture_began, None),
            ("torch/cuda/graphs.py", "replay"): (lambda *_: inspection.mark(markers.UNSEEN), None),
            ("torch/utils/data/dataloader.py", "__next__"): (self._loader_called, None),
            ("torch/nn/functional.py", "embedding"): (self._embedding_called, None),
            ("torch/nn/functional.py", "cross_entropy"): (self._loss_called, None),
            ("torch/nn/functional.py", "nll_loss"): (self._loss_called, None),
        }
        for (file, name), handlers in known.items():
            if code.co_name == name and code.co_filename.endswith(file):
                return handlers
        return None

    # Places.

    def _is_users(self, code: CodeType) -> bool:
        return self._kind_of_file[code.co_filename] == USER

    def _mark(self, frame: FrameType, numbers: int) -> None:
        module = self._calls[-1].number if self._calls else -1
        in_library = not self._is_users(frame.f_code)
        place = Place(user_stack(frame, self._kind_of_file), module, self._compiled > 0, in_library)
        self._marked_numbers = numbers
        inspection.mark(markers.AT, self.places.setdefault(place, len(self.places)), numbers)

    def _is_followed(self, frame: FrameType) -> bool:
        line = (id(frame.f_code), frame.f_lineno)
        self._visits[line] += 1
        return self._visits[line] <= _MOST_VISITS

    def _line_began(self, frame: FrameType, _: Any) -> None:
        if self._is_followed(frame):
            self._mark(frame, self._numbers.at_line(frame))
        else:
            self._passed_over(frame)

    def _function_returned(self, frame: FrameType, result: Any) -> None:
        if self._is_followed(frame):
            self._back_in_caller(frame, result)
        else:
            self._passed_over(frame)

    def _passed_over(self, frame: FrameType) -> None:
        """The numbers of the last mark do not hold for this line's operators."""
        if self._marked_numbers != markers.UNKNOWN_NUMBERS:
            self._mark(frame, markers.UNKNOWN_NUMBERS)

    def _back_in_caller(self, frame: FrameType, result: Any) -> None:
        for tensor in tensors_in([result], depth=1):
            self._results[id(tensor)] = tensor
        caller = frame.f_back
        while caller is not None and caller.f_code.co_filename.endswith(inspection.RUNS_MODULE[0]):
            caller = caller.f_back
        if caller is None:
            return
        numbers = markers.UNKNOWN_NUMBERS
        if self._is_users(caller.f_code):
            numbers = self._numbers.at_line(caller)
        elif self._calls:
            numbers = self._numbers.in_module(self._calls[-1].module(), (), caller)
        self._mark(caller, numbers)

    # Modules and their batches.

    def _module_called(self, frame: FrameType, _: Any) -> None:
        variables = local_variables(frame)
        module, args, kwargs = variables["self"], variables["args"], variables["kwargs"]
        if not self._calls:
            self._model_called(module, [args, kwargs])
        elif self._awaits_first_layer and next(module.children(), None) is None:
            # Ranks that share a batch and each take a part of it differ here.
            self._awaits_first_layer = False
            self.batches.model_called(args)
        if masks := _masks(module, args, kwargs):
            self.batches.masks_given(masks)
        name = (self._names.get(id(module), ""), type(module).__name__)
        self._calls.append(
            _Call(weakref.ref(module), self.modules.setdefault(name, len(self.modules)), id(frame))
        )
        self._mark(frame, self._numbers.in_module(module, (*args, *kwargs.values())))

    def _model_called(self, model: Any, inputs: list[Any]) -> None:
        if id(model) not in self.holdings.models:
            self.holdings.models[id(model)] = model
            prefix = self._names.get(id(model)) or type(model).__name__
            self._names.update((id(one), name) for name, one in model.named_modules(prefix=prefix))
        if isinstance(model, torch.nn.parallel.DistributedDataParallel) and not self.replicas:
            self.replicas = torch.distributed.get_process_group_ranks(model.process_group)
        self.batches.model_called(inputs)
        mark_private_inputs(inputs)
        self.held.note_batch(inputs)
        self._awaits_first_layer = True

    def _module_returned(self, frame: FrameType, result: Any) -> None:
        if self._calls and self._calls[-1].frame == id(frame):
            self._calls.pop()
        if not self._calls:
            self.batches.model_returned()
        self._back_in_caller(frame, result)

    def _loader_called(self, frame: FrameType, _: Any) -> None:
        self.has_loader = True
        self.takes_batches = user_stack(frame, self._kind_of_file)[:1]

    def _embedding_called(self, frame: FrameType, _: Any) -> None:
        variables = local_variables(frame)
        self.batches.tokens_embedded(variables["input"], variables["weight"], variables["padding_idx"])

    def _loss_called(self, frame: FrameType, _: Any) -> None:
        variables = local_variables(frame)
        self.batches.labels_given(variables["target"], variables["ignore_index"])

    def _backward_returned(self, _frame: FrameType, _: Any) -> None:
        self.holdings.mark_gradients()
        self._note_gradients(_frame, None)

    def _note_gradients(self, _frame: FrameType, _: Any) -> None:
        self.held.note_gradients(list(self.holdings.models.values()))

    # What leaves our sight.

    def _graph_called(self, frame: FrameType, _: Any) -> None:
        mark_tensors(markers.COMPILED_CALL, tensors_in(_unpacked(local_variables(frame).values())))
        self._compiled += 1
        self._mark(frame, markers.UNKNOWN_NUMBERS)

    def _graph_returned(self, frame: FrameType, result: Any) -> None:
        mark_tensors(markers.COMPILED_CALL, tensors_in(_unpacked([result])))
        self._compiled -= 1
        self._mark(frame, markers.UNKNOWN_NUMBERS)

    def _native_called(self, frame: FrameType, function: Any) -> None:
        name, owner = function.__name__, function.__self__
        if name not in _WATCHED and _defining_package(function) in _CANNOT_SEE_TENSORS:
            return
        if name == "capture_begin":
            self._capture_began(frame, None)
        elif name in _UNSEEN:
            inspection.mark(markers.UNSEEN)
        elif issubclass(type(owner), torch.Tensor):
            mark_tensors(markers.EXPOSED, [owner])
        elif name not in _TAKES_ADDRESS and not self._compiled:
            mark_tensors(markers.FOREIGN_CALL, with_gradients(self._within_reach(frame)))

    def _within_reach(self, frame: FrameType) -> list[Any]:
        """Python does not tell a native call's arguments. These are the tensors that they can be."""
        variables, names = local_variables(frame), frame.f_code.co_names
        values = [*variables.values(), *(frame.f_globals.get(name) for name in names)]
        for value in list(values):
            if issubclass(type(value), torch.nn.Module):
                values += inspection.attributes_of(value)[:3]
            elif type(value).__dictoffset__ and not callable(value) and not inspect.ismodule(value):
                own = object.__getattribute__(value, "__dict__")
                values += [own.get(name) for name in names]
        return [*tensors_in(values), *self._results.values()]

    def _capture_began(self, _frame: FrameType, _: Any) -> None:
        self._give_up("a CUDA graph was captured in them")

    def _observer_wanted(self, _frame: FrameType, _: Any) -> None:
        self._give_up("the script uses torch's execution trace observer")


def _unpacked(values: Iterable[Any]) -> list[Any]:
    """A graph can take or return more tensors than `tensors_in` would look through."""
    return [one for value in values for one in (value if type(value) in (list, tuple) else [value])]


def _defining_package(function: Any) -> str:
    """A method of a dict is Python's own, even if the dict is of the script's subclass."""
    owner = function.__self__
    kinds = (owner if isinstance(owner, type) else type(owner)).__mro__
    defining = next((kind for kind in reversed(kinds) if function.__name__ in vars(kind)), kinds[0])
    return str(function.__module__ or defining.__module__).partition(".")[0]


def _nothing(_frame: FrameType, _: Any) -> None:
    pass


def _masks(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The call's arguments that have the name of a mask."""
    module_class: Any = type(module)
    given = (*zip(_argument_names(module_class), args), *kwargs.items())  # noqa: B905
    return {name: value for name, value in given if name in MASK_NAMES}


@functools.lru_cache(maxsize=256)
def _argument_names(module_class: Any) -> tuple[str, ...]:
    code = getattr(inspect.unwrap(inspect.getattr_static(module_class, "forward")), "__code__", None)
    return tuple(code.co_varnames[1 : code.co_argcount]) if code else ()
