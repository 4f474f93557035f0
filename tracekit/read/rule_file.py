"""The user's rule file."""

import re
from pathlib import Path

import msgspec

from tracekit.errors import TracekitError
from tracekit.model.vocabulary.rules import KERNEL_CLASSES, Rules
from tracekit.read.files import text_of


class _RuleFile(msgspec.Struct, forbid_unknown_fields=True):
    communication: tuple[str, ...] = ()
    compute: tuple[str, ...] = ()
    data_loading: tuple[str, ...] = ()
    classes: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict)


def read_rules(path: Path) -> Rules:
    try:
        found = msgspec.toml.decode(text_of(path), type=_RuleFile)
        classes = tuple((name, pattern) for name, patterns in found.classes.items() for pattern in patterns)
        for pattern in (*found.communication, *found.compute, *found.data_loading, *(p for _, p in classes)):
            re.compile(pattern)
    except OSError as error:
        raise TracekitError(
            f"{path}: {error.strerror}. Give --rules a TOML file that you can read."
        ) from None
    except re.error as error:
        raise TracekitError(
            f"{path}: `{error.pattern!s}` is no regular expression ({error}). Correct it."
        ) from None
    except UnicodeError:
        raise TracekitError(f"{path} is neither UTF-8 nor UTF-16 text. Save it as UTF-8.") from None
    except msgspec.MsgspecError as error:
        raise TracekitError(
            f"{path}: {error}. A rule file is TOML with the lists `communication`, `compute` and "
            "`data_loading`, and the table `classes`."
        ) from None
    known = [name for name in KERNEL_CLASSES if name != "communication"]
    if unknown := set(found.classes) - set(known):
        raise TracekitError(
            f"{path}: there is no kernel class `{min(unknown)}`. Use one of {', '.join(known)}."
        )
    return Rules(found.communication, found.compute, found.data_loading, classes)
