"""Publishes the traces while the job runs and when it ends, and says where any are that it could not."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tracekit.collect.follower import Follower
from tracekit.read.collected.collector import Collector, random_name
from tracekit.read.collected.mover import Mover, Published
from tracekit.read.collected.recover import kept_text, recover
from tracekit.read.collected.staging import Staging
from tracekit.read.collected.staging_paths import belongs_to_another_node, staging_paths
from tracekit_collectors.protocol.options import Options

__all__ = ["Published", "Publisher"]


class Publisher:
    """`Collector` describes `run_id`, `run_key` and `key_from_job`; a `run_id` serves as the key too."""

    def __init__(
        self,
        output: Path,
        options: Options,
        command: list[str],
        tell: Callable[[str], None],
        run_id: str | None = None,
        run_key: str | None = None,
        key_from_job: bool = False,
    ) -> None:
        self.output = output.absolute()
        name = run_id or random_name()
        collector = Collector(
            options, command, run_id=name, run_key=run_id or run_key or name, key_from_job=key_from_job
        )
        self.staging = Staging.create(self.output, collector)
        self._tell = tell
        self._mover = Mover(self.output, self.staging, tell)
        self._followers: dict[str, Follower] = {}  # by the key of their job
        self._has_warned = False
        self._over = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, poll_seconds: float) -> None:
        """Publishes from a thread until `finish`, so that a long job's traces need not wait for its end."""

        def keep_publishing() -> None:
            with suppress(Exception):  # What fails here fails again in `finish`, and is reported there.
                self._recover_earlier_runs()
                if not self.staging.collector.key_from_job:
                    self.make_room()
            while not self._over.wait(poll_seconds):
                with suppress(Exception):
                    self.publish_ready()

        self._thread = threading.Thread(target=keep_publishing, name="tracekit-publish", daemon=True)
        self._thread.start()

    def make_room(self) -> None:
        self._mover.make_room()

    def publish_ready(self) -> None:
        most_windows = self.staging.collector.options.watch
        for live in self._mover.move_ready():
            self._followers.setdefault(live.job.key, Follower(live, most_windows, self._tell)).check()
        if self._mover.failure is not None and not self._has_warned:
            self._has_warned = True
            self._tell(
                f"warning: cannot write a trace to {self.output} ({self._mover.failure}); "
                "it is kept, and tried again when the job ends"
            )

    def finish(self, exit_status: int, *, interrupted: bool = False) -> Published:
        """A failure is only a warning. Ctrl-C passes through, once the user knows where the traces are.

        `interrupted` says that `collect` itself was told to end, so that a failure of the job is no crash.
        """
        try:
            self._over.set()
            self.staging.note_exit(exit_status)
            if self._thread is not None:
                self._thread.join()
            published = self._mover.finish(interrupted=interrupted)
        except Exception as error:
            self._tell(f"warning: cannot finish writing {self.output}: {error}")
            return Published(kept=self._report_kept(error))
        except BaseException:
            self._report_kept("interrupted")
            raise
        if published.kept:
            self._report_kept(self._mover.failure)
        return published

    def _report_kept(self, cause: object) -> int:
        self.staging.refresh()
        if count := len(self.staging.unpublished()):
            self._tell(f"warning: {kept_text(count, self.staging.path, self.output, cause)}")
        return count

    def _recover_earlier_runs(self) -> None:
        own = self.staging.collector
        others = [
            path
            for path in staging_paths(self.output)
            if path != self.staging.path and not belongs_to_another_node(path, own.run_key, own.host)
        ]
        recover(self.output, others, self._tell)
