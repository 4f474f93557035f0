"""Operators whose results nothing needs, and why."""

from collections import defaultdict

from tracekit.model.dataflow import Dataflow, Effect, Operator, Role
from tracekit.summary.needless.causes import causing_lines, common_module, parting_lines
from tracekit.summary.needless.liveness import Liveness, region
from tracekit.summary.needless.waste import Waste, Wastes, Why, is_judged

_BOTH_GRADIENTS = "aten::convolution_backward"  # the input's and the weight's, at about the same cost


def unused(flow: Dataflow, live: Liveness) -> Wastes:
    found = {
        index: Waste(Why.UNREAD_RESULT)
        for index, operator in enumerate(flow.operators)
        if is_judged(operator) and not live.needed[index] and not operator.node and not operator.role
    }
    found |= _to_unread_inputs(flow, live) | _unused_backward(flow, live)
    lines = causing_lines(flow, found)
    by_why = defaultdict(list)
    for index, waste in found.items():
        by_why[waste.why].append(index)
    missing_detach = _missing_detach(flow, by_why[Why.DISCARDED_BACKWARD])

    groups = defaultdict(list)
    for index, waste in found.items():
        if waste.why == Why.DISCARDED_BACKWARD and missing_detach:
            lines[index] = missing_detach
        groups[waste.why, lines[index][:1]].append(index)
    for group in groups.values():
        module = common_module(
            flow, (one for one in group if flow.operators[one].forward >= 0 or not flow.operators[one].node)
        )
        found |= {index: found[index]._replace(lines=lines[index], detail=module) for index in group}
    return found | _stray_reductions(flow, live)


def _to_unread_inputs(flow: Dataflow, live: Liveness) -> Wastes:
    """The backward operators that nothing needs, where no input has another reason to require a gradient.

    A reentrant checkpoint trains nothing without one, and a gradient penalty is made of one. Both have
    autograd record operators during backward.
    """
    if any(operator.node and operator.records for operator in flow.operators):
        return {}
    return {
        index: Waste(Why.INPUT_GRADIENT)
        for index, operator in enumerate(flow.operators)
        if operator.node and is_judged(operator) and not live.needed[index] and not operator.role
    }


def _unused_backward(flow: Dataflow, live: Liveness) -> Wastes:
    """What leads to a parameter's gradient."""
    gradients = {region(flow.tensors[tensor]) for tensor in flow.gradients}
    busy_nodes = {one.node_run for index, one in enumerate(flow.operators) if live.needed[index]}
    leads_to: dict[int, Why] = {}  # by storage
    found = {}
    for index in reversed(range(len(flow.operators))):
        operator = flow.operators[index]
        if operator.role and not live.needed[index]:
            why = _kept_gradient(flow, live, operator, gradients)
        elif operator.node and operator.effect != Effect.VIEW:
            unread = [one for one in flow.storages(operator.creates, operator.writes) if one in leads_to]
            why = min((leads_to[storage] for storage in unread), default=None)
        else:
            continue
        if why is None:
            continue
        if not live.needed[index]:
            leads_to.update(dict.fromkeys(flow.storages(operator.inputs), why))
        if is_judged(operator) and not live.needed[index]:
            found[index] = Waste(why)
        elif is_judged(operator) and _has_unread_half(flow, live, operator):
            found[index] = Waste(why, share=0.5)
    return _with_weights_apart(flow, found, busy_nodes)


def _kept_gradient(
    flow: Dataflow, live: Liveness, operator: Operator, gradients: set[tuple[int, int, int]]
) -> Why | None:
    if live.serves_stray(flow, operator):
        return Why.STRAY_GRADIENTS
    touched = {region(flow.tensors[tensor]) for tensor in (*operator.inputs, *operator.creates)}
    return None if gradients.isdisjoint(touched) else Why.DISCARDED_BACKWARD


def _has_unread_half(flow: Dataflow, live: Liveness, operator: Operator) -> bool:
    if operator.name != _BOTH_GRADIENTS:
        return False
    results = [flow.tensors[tensor] for tensor in operator.creates[: operator.results]]
    large = [one.storage in live.needed_results for one in results if len(one.shape) > 1]
    return sorted(large) == [False, True]


def _with_weights_apart(flow: Dataflow, found: Wastes, busy_nodes: set[int]) -> Wastes:
    """Where a node is needed for its input's gradient, no `detach` can spare it that of its weights."""
    idle_reads: set[int] = set()  # what the nodes that are not needed at all are given
    for index in sorted(found, reverse=True):
        operator = flow.operators[index]
        if found[index].why != Why.DISCARDED_BACKWARD:
            continue
        is_idle = operator.node_run not in busy_nodes and not operator.role
        if is_idle or not idle_reads.isdisjoint(flow.storages(operator.creates)):
            idle_reads.update(flow.storages(operator.inputs) if is_idle else ())
        else:
            found[index] = found[index]._replace(why=Why.DISCARDED_GRADIENTS)
    return found


def _missing_detach(flow: Dataflow, discarded: list[int]) -> tuple[int, ...]:
    """The line that takes the result of the graph's needless part, and the line that makes that result."""
    runs = defaultdict(list)
    for index, operator in enumerate(flow.operators):
        if operator.forward >= 0 and is_judged(operator):
            runs[operator.node_run].append(index)
    wasted = set(discarded)
    part = {flow.operators[run[0]].forward for run in runs.values() if wasted.issuperset(run)}
    made_by = {storage: index for index in part for storage in flow.storages(flow.operators[index].creates)}
    # The backward pass crosses into the part from the last node that ran before it.
    first = min((run[0] for run in runs.values() if wasted.issuperset(run)), default=0)
    for run in sorted((run for run in runs.values() if run[0] < first), reverse=True):
        taker = flow.operators[flow.operators[run[0]].forward]
        for storage in flow.storages(taker.inputs):
            if storage in made_by:
                maker = flow.operators[made_by[storage]]
                return parting_lines(flow.place_of(taker).stack, flow.place_of(maker).stack)
    return ()


def _stray_reductions(flow: Dataflow, live: Liveness) -> Wastes:
    """The part of each of DDP's buckets that holds stray gradients."""
    stray_elements: defaultdict[int, int] = defaultdict(int)  # by bucket
    found = {}
    for index, operator in enumerate(flow.operators):
        if operator.role != Role.REDUCES or operator.step or not operator.writes:
            continue
        target = flow.tensors[operator.writes[0]]
        if live.serves_stray(flow, operator):
            stray_elements[target.storage] += target.elements
        elif operator.effect == Effect.VISIBLE and (elements := stray_elements.pop(target.storage, 0)):
            found[index] = Waste(Why.STRAY_GRADIENTS, share=min(elements / target.elements, 1))
    return found
