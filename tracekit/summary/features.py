"""Which libraries and settings one file shows to be in use. Layout and advice are drawn from these."""

from functools import lru_cache

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.terms import Mode, Owner, Phase
from tracekit.model.trace import Argument, HostCategory
from tracekit.model.vocabulary.frameworks import FEATURES, OPTIMIZER_FEATURES, PREFETCH_FEATURES
from tracekit.model.vocabulary.trainers import SIGNS
from tracekit.summary.gpu_formats import gpu_formats

# The profiler numbers operators one by one. Other threads and dropped duplicates leave a few holes, so
# events count as filtered only with holes after most of them, in a file that is large enough to tell.
_FILTERED_HOLE_SHARE = 0.5
_ENOUGH_OPERATORS = 1000
_BY_NAME = FEATURES | {framework.value: signs.names for framework, signs in SIGNS.items()}
_NAMES_REMEMBERED = 8192  # Ranks have the same names.


def features(activity: Activity) -> frozenset[str]:
    calls, names, trace = activity.calls, activity.names, activity.trace
    in_optimizer = [names[name] for name in np.unique(calls.paths.name[calls.scope == Owner.OPTIMIZER])]
    present = {
        "has_operators": calls.by_path("operator").any(),
        "optimizer": len(in_optimizer),
        "regathers": _gathers_in_backward(activity),
        "memory": len(trace.memory),
        "stacks": len(trace.frames),
        "shapes": any(Argument.INPUT_SHAPES in args for args in trace.args),
        "no_launches": activity.mode == Mode.GPU and (activity.work.call < 0).all(),
        "filtered": _operators_were_filtered(activity),
    }
    for feature, pattern in OPTIMIZER_FEATURES.items():
        present[feature] = any(map(pattern.search, in_optimizer))
    for feature, pattern in PREFETCH_FEATURES.items():
        present[feature] = ((calls.nearest_named(pattern.search) >= 0) & calls.communicates).any()
    by_names = gpu_formats(trace.info.devices, names).union(*map(_shown_by, names))
    return by_names | {feature for feature, is_present in present.items() if is_present}


@lru_cache(_NAMES_REMEMBERED)
def _shown_by(name: str) -> list[str]:
    return [feature for feature, pattern in _BY_NAME.items() if pattern.search(name)]


def _gathers_in_backward(activity: Activity) -> bool:
    calls, thread = activity.calls, activity.thread
    is_gather = (calls.by_name("collective", object) == "all_gather")[calls.name[: calls.training]]
    gather_start = calls.start[: calls.training][is_gather]
    return bool((thread.phase[thread.index_at(gather_start)] == Phase.BACKWARD).any())


def _operators_were_filtered(activity: Activity) -> bool:
    """Whether a tool sampled or filtered the events after the recording."""
    host = activity.trace.host
    is_numbered = (host.category <= HostCategory.ANNOTATION) & (host.external_id > 0)
    numbers = np.sort(host.external_id.compress(is_numbered), kind="stable")
    return len(numbers) >= _ENOUGH_OPERATORS and bool((np.diff(numbers) > 1).mean() > _FILTERED_HOLE_SHARE)
