"""Writing a result without harming what is there."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tracekit.errors import TracekitError


def check_replaceable(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """Only an empty file or an earlier result of the same kind may be replaced."""
    try:
        if not os.path.lexists(path) or (path.is_file() and (not path.stat().st_size or is_ours(path))):
            return
    except (OSError, ValueError, EOFError):
        pass  # unreadable, so not known to be ours
    raise TracekitError(
        f"{path} exists, and is not an earlier output of this kind, so it is left alone. "
        "Choose another name, or remove it."
    )


@contextmanager
def replacing(path: Path, is_ours: Callable[[Path], bool]) -> Iterator[Path]:
    """A scratch file that takes the place of `path` once it is complete."""
    check_replaceable(path, is_ours)
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".tracekit-{secrets.token_hex(6)}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise TracekitError(
            f"Cannot write {path}: {error.strerror or error}. Choose another place."
        ) from None
    finally:
        with suppress(OSError):
            scratch.unlink()
