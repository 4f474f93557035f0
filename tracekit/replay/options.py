"""The options of `whatif`, listed once. The command and `Run.whatif` are both made from `Change`.

The command line imports this module at start-up, so it imports nothing heavy.
"""

import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from inspect import Parameter, signature
from typing import Any, TypeVar

from tracekit.replay.rewrites.configuration import Configuration, option

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Change(Configuration):
    """What a user asks `whatif`: another configuration, and parts that become faster."""

    fix_rank: tuple[int, ...] = option((), "The rank behaves as its peers do. Repeatable.", "N")
    no_host_overhead: bool = option(False, "The host launches work in no time.")
    no_host_time: tuple[str, ...] = option(
        (),
        "One owner's host time is removed: dtensor, fsdp, optimizer, ddp, autograd, python, gc and "
        "the others of `analyze --show dispatch`. Repeatable.",
        "OWNER",
    )
    no_data_loading: bool = option(False, "Batches are ready at once.")
    remove: tuple[str, ...] = option(
        (),
        "Needless work is removed: unused_compute, repeated_compute, padding (beyond a batch's longest row) "
        "or all_padding (as by packing). Repeatable.",
        "KIND",
    )
    recompute: str | None = option(
        None, "Activation checkpointing is `on` for each repeated layer, or `off`.", "on|off"
    )
    hide_copies: bool = option(False, "Copies to and from the host overlap with compute.")
    balance_stages: bool = option(False, "All pipeline stages have equal work.")
    comm_speedup: float | None = option(None, "Transfers are X times as fast.", "X")
    compute_speedup: float | None = option(None, "Compute is X times as fast.", "X")
    speedup: dict[str, float] = field(
        default_factory=dict,
        metadata={
            "help": "Matching kernels, operators or annotations are X times as fast. Repeatable.",
            "metavar": "REGEX=X",
        },
    )
    on_ranks: tuple[int, ...] = option((), "Confine the speed-ups to these ranks.", "LIST")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Change":
        """From keyword arguments. An option that holds several values takes any iterable, or just one."""
        given: dict[str, Any] = {"speedup": {}}
        for name, value in options.items():
            if name not in OPTIONS:
                raise TypeError(f"whatif has no option `{name}`. Choose among {', '.join(OPTIONS)}.")
            if value is not None:
                given[name] = _as_tuple(value) if OPTIONS[name].default == () else value
        given["speedup"] = dict(given["speedup"])
        return cls(**given)

    def arguments(self) -> list[str]:
        """The words that follow `tracekit whatif PATH`; none if nothing is changed."""
        words = []
        for one in fields(self):
            flag, value = flag_of(one.name), getattr(self, one.name)
            if value is True:
                words.append(flag)
            elif isinstance(value, dict):
                words += [
                    word for pattern, by in value.items() for word in (flag, f"{pattern}={_exactly(by)}")
                ]
            elif isinstance(value, tuple):
                words += [flag, ",".join(map(str, value))] if value else []
            elif value is not None and value is not False:
                words += [flag, _exactly(value) if isinstance(value, float) else str(value)]
        return [] if words[:1] == ["--on-ranks"] else words

    def __str__(self) -> str:
        """The options as a shell would need them."""
        return shlex.join(self.arguments())


# Speed-ups come first, as `--help` lists them.
_DESCRIBED = [one for one in fields(Change) if one.metadata]
OPTIONS = {one.name: one for one in sorted(_DESCRIBED, key=lambda one: one in fields(Configuration))}


def _keyword(one: Field[Any]) -> Parameter:
    default = None if one.default is MISSING else one.default
    return Parameter(one.name, Parameter.KEYWORD_ONLY, default=default, annotation=one.type)


def takes_options(
    parameter_for: Callable[[Field[Any]], Parameter] = _keyword,
) -> Callable[[Function], Function]:
    """Shows a function's `**options` as one parameter for each option, to `help` and to an MCP client."""

    def decorate(function: Function) -> Function:
        first, *others, _ = signature(function).parameters.values()
        parameters = [first, *map(parameter_for, OPTIONS.values()), *others]
        vars(function)["__signature__"] = signature(function).replace(parameters=parameters)
        return function

    return decorate


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def _exactly(number: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(float(number)).removesuffix(".0")


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"
