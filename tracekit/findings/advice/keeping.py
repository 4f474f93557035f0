"""What a variable that keeps memory is said to do, and how to stop it."""

from tracekit.findings.wording import file_and_line
from tracekit.job.account.user_lines import LineTime
from tracekit.read.memory_log import Holding
from tracekit.text import plural, printable, shorten, size
from tracekit_collectors.protocol.memory_log import HOST, WORKERS


def place_name(place: str) -> str:
    names = {HOST: "host memory", WORKERS: "the memory of its loader's workers"}
    return names.get(place) or f"the memory of GPU {printable(place.removeprefix('gpu'))}"


def name_of(holding: Holding) -> str:
    return f"`{shorten(printable(holding.name), 80)}`"


def with_line(holding: Holding) -> str:
    return name_of(holding) + "".join(f" at {file_and_line(site)}" for site in holding.sites[:1])


def lines_of(holdings: tuple[Holding, ...]) -> tuple[LineTime, ...]:
    return tuple(LineTime(site, 0) for site in dict.fromkeys(site for one in holdings for site in one.sites))


def content_text(holding: Holding, place: str) -> str:
    """As "1.2 GiB in 300 items, with their autograd graphs"."""
    amount = f"about {size(holding.bytes_in(place))}"
    if holding.items:
        graphs = ", with their autograd graphs" if holding.has_graph else ""
        return f"{amount} in {plural(holding.items, 'item')}{graphs}"
    if holding.passes > 1:
        return f"{amount} in the autograd graphs of {holding.passes:,} forward passes"
    return amount


def release(holding: Holding, place: str) -> str:
    name = name_of(holding)
    if holding.name.endswith("_hooks"):
        return "Register the hook once, or call `remove()` on the handle that registering returns."
    if holding.name == "cycle":
        return "Loop over the loader anew in `while True:`, since `itertools.cycle` keeps every batch."
    if holding.is_bounded:
        return f"Lower the number of items that {name} may keep."
    if holding.has_graph and not holding.items:
        return f"Call `.detach()` on what goes into {name}, or `.item()` if it is one number."
    limit = "keep only a running sum or the latest few, or clear it after use."
    if holding.has_graph:
        return f"Put `.item()` or `.detach()` of each tensor into {name}. If they are large, {limit}"
    if holding.has_tensors:
        move = "" if place in (HOST, WORKERS) else "move its tensors to the CPU, "
        return f"Stop {name} from growing: {move}store plain numbers, {limit}"
    if place == WORKERS:
        return f"Limit the size of {name}, or cache on disk. Each worker fills a copy of its own."
    return f"Limit the size of {name}, as `deque(maxlen=...)` does, or write its items to a file."


def release_within_step(holding: Holding, place: str) -> str:
    """For what piled up between two steps."""
    no_grad = " If this is an evaluation, run it under `torch.no_grad()`." if holding.has_graph else ""
    return release(holding, place) + no_grad
