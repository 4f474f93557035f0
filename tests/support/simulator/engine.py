"""Gives every span and kernel its time.

Times depend only on what came before, never on what else is running, so no global event queue is
needed: each rank advances until it needs a collective that a peer has not reached, and the last rank
to arrive wakes the others.
"""

from collections import defaultdict, deque

from .host import AWAIT, BUSY, CLOSE, ENQUEUE, OPEN

LAUNCH_LATENCY_NS = 5000
KERNEL_GAP_NS = 1200


def run(hosts):
    meetings = defaultdict(list)
    ranks = [Rank(host, meetings) for host in hosts]
    ready = dict.fromkeys(ranks)
    while ready:
        rank, _ = ready.popitem()
        ready.update(dict.fromkeys(rank.advance()))
    stuck = [rank.host.rank for rank in ranks if rank.instructions]
    if stuck:
        raise RuntimeError(f"ranks {stuck[:8]} are deadlocked; unfinished: {list(meetings)[:4]}")


class Rank:
    def __init__(self, host, meetings):
        self.host, self.meetings = host, meetings
        self.instructions = deque(host.instructions)
        host.instructions = []
        self.now = 0
        self.pending = defaultdict(deque)
        self.free_at = defaultdict(int)
        self.latency = round(LAUNCH_LATENCY_NS * host.job.overhead)
        self.gap = round(KERNEL_GAP_NS * host.job.overhead)

    def advance(self):
        """Go as far as possible, and return the ranks that can now go further."""
        woken = []
        while True:
            self._run_host()
            moved = [self._run_stream(stream, woken) for stream in self.pending]
            if not any(moved):
                return woken

    def _run_host(self):
        while self.instructions:
            action, subject = self.instructions[0]
            if action == BUSY:
                self.now += subject
            elif action == OPEN:
                subject.start = self.now
            elif action == CLOSE:
                subject.end = self.now
            elif action == ENQUEUE:
                subject.queued = self.now
                self.pending[subject.stream].append(subject)
            elif action == AWAIT:
                if subject.end is None:
                    return
                self.now = max(self.now, subject.end)
            self.instructions.popleft()

    def _run_stream(self, stream, woken):
        queue = self.pending[stream]
        before = len(queue)
        while queue:
            work = queue[0]
            if work.start is None:
                self._start(work, self.free_at[stream], woken)
            if work.end is None:
                break
            self.free_at[stream] = queue.popleft().end
        return len(queue) < before

    def _start(self, work, free_at, woken):
        if work.kind == "record":
            work.start = work.end = max(free_at, work.queued)
        elif work.kind == "wait":
            if work.event.end is not None:
                work.start = work.end = max(free_at, work.event.end)
        else:
            work.start = max(free_at + self.gap, work.queued + self.latency)
            if work.meeting is None:
                work.end = work.start + work.duration
            else:
                self._arrive(work, woken)

    def _arrive(self, work, woken):
        arrived = self.meetings[work.meeting]
        arrived.append((self, work))
        if len(arrived) < work.members:
            return
        del self.meetings[work.meeting]
        last = max(kernel.start for _, kernel in arrived)
        _, leader = min(arrived, key=lambda member: member[0].host.rank)
        for rank, kernel in arrived:
            kernel.waited = last - kernel.start
            kernel.end = last + leader.duration + kernel.skew
            woken.append(rank)
