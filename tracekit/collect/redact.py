"""A command line fit to be written down.

No list of the ways to pass a secret is complete, so a word is hidden unless it is known to be harmless: a
program, the name of an option, a number, or the name of a file that exists.
"""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence

from tracekit_collectors.protocol.source_code import HIDDEN

_SHORTEST_SECRET = 6  # Shorter values in the environment, such as `1`, would hide harmless numbers.

_NUMBER = r"[-+]?(?:\d[\d_]{0,14}(?:\.\d{0,15})?|\.\d{1,15})(?:[eE][-+]?\d{1,3})?"  # A longer one is a key.
_NUMBERS = re.compile(rf"{_NUMBER}(?:[,:]{_NUMBER})*")
_PROGRAM = re.compile(r"[\w./+-]+")
_FILE_NAME = re.compile(r"[\w./+-]+\.[a-z]{1,5}")
_MODULE = re.compile(r"\w+(?:\.\w+)*")
# With one dash, all that follows two letters may be a value, as in `-pSECRET`.
_OPTION = re.compile(r"--[A-Za-z][\w.-]{0,63}|-[A-Za-z]{1,2}|--?")
_OPTION_WITH_VALUE = re.compile(r"(--[A-Za-z][\w.-]{0,63}=|-[A-Za-z]=?)(.*)", re.DOTALL)
# Such as `lr=0.1` or `+model.depth=3`. Base64, which ends in `=`, is none.
_SETTING = re.compile(r"([+~]{0,2}[A-Za-z_][\w.-]{0,63}=)([^=].*)", re.DOTALL)
# The value of such a name is hidden even if it is a number or a file.
_SECRET_NAME = re.compile(
    r"(?:token|key|secret|passw(?:or)?d|passphrase|(?<![a-z])(?:auth|pass|pw|pin|otp))=?\Z", re.IGNORECASE
)


def redact(command: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    secrets = _secret_values(environment)
    words: list[str] = []
    option = ""  # the one whose value the next word may be
    for word in command:
        is_program = not words and (_PROGRAM.fullmatch(word) or os.path.exists(word))
        words.append(word if is_program else _redact_word(word, option, secrets))
        option = word if _OPTION.fullmatch(word) and word != "--" else ""
    return words


def possible_secrets(command: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """What to hide where the job's output is quoted, the longest first. A missing file's name is none."""
    words = ["env", *command]  # The first may set a variable.
    hidden = {
        word.removeprefix(shown.removesuffix(HIDDEN))
        for word, shown in zip(words, redact(words, environment), strict=True)
        if word != shown
    }
    values = {one for one in hidden if len(one) >= _SHORTEST_SECRET and not _FILE_NAME.fullmatch(one)}
    return sorted(values | _secret_values(environment), key=len, reverse=True)


def _secret_values(environment: Mapping[str, str]) -> set[str]:
    return {
        value
        for name, value in environment.items()
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET
    }


def _redact_word(word: str, option: str, secrets: set[str]) -> str:
    if word in secrets or (_SECRET_NAME.search(option) and not re.fullmatch(r"--[a-z_-]+(=.*)?", word)):
        return HIDDEN
    if _OPTION.fullmatch(word) or _is_harmless(word):
        return word
    if (option == "-m" and _is_module(word)) or (not option and shutil.which(word)):
        return word
    named = _OPTION_WITH_VALUE.fullmatch(word) or (not option and _SETTING.fullmatch(word))
    if not named:
        return HIDDEN
    name, value = named.groups()
    is_kept = _is_harmless(value) and value not in secrets and not _SECRET_NAME.search(name)
    return word if is_kept else name + HIDDEN


def _is_harmless(value: str) -> bool:
    return not value or _NUMBERS.fullmatch(value) is not None or os.path.exists(value)


def _is_module(name: str) -> bool:
    """It is looked for as a file, since an import would run it."""
    paths = (os.path.join(folder, *name.split(".")) for folder in (".", *sys.path))
    return bool(_MODULE.fullmatch(name)) and any(
        os.path.isdir(path) or os.path.isfile(f"{path}.py") for path in paths
    )
