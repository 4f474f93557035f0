"""Applies a piece of advice to a job's settings, as a user would who reads it.

Settings are a flat dict. A key is `Class.argument`, `section.key` or `--flag`.
"""

import ast
import json
import re

# Names that the advice mentions, and that set nothing in a framework.
MENTIONS = {
    *(".item()", ".cpu()", "self.log", "barrier()", "torch.autocast", "set_detect_anomaly(True)"),
    *("train_dataloader()", "accelerator_config", "Accelerator", "sync_dist", "model.no_sync()"),
    *("IterableDataset", "DataCollatorWithFlattening"),
}
_FACTORS = {"raise": 2, "raising": 2, "lower": 0.5}
_ASIDE = re.compile(r" \(in [^)]*\)")  # what older releases call a setting
_WORD = re.compile(r"`([^`]*)`|\b(raise|raising|lower|divide|multiply|drop)\b", re.IGNORECASE)
_SECTION = re.compile(r"under `(zero_optimization)`")


def applied(text, settings):
    settings = dict(settings)
    for sentence in re.split(r"(?<=\.) (?=[A-Z])", _ASIDE.sub("", text)):
        section = "".join(f"{name}." for name in _SECTION.findall(sentence))
        sentence, verb = _SECTION.sub("", sentence), None
        for word in _WORD.finditer(sentence):
            if word[2]:
                verb = word[2].lower()
            elif word[1] not in MENTIONS:
                for name, value in _assignments(word[1], settings):
                    _change(settings, section + name, value, verb, rest=sentence[word.end() :])
    return settings


def _assignments(code, settings):
    """Names and values. The value is `...` where the sentence's verb says what to do."""
    if code in settings and settings[code] is False:  # a call that the job can make
        return [(code, True)]
    if code.startswith("--"):
        flags = re.findall(r"(--[\w-]+)(?: ([^-]\S*))?", code)
        return [(flag, int(value) if value.isdigit() else value or ...) for flag, value in flags]
    if code.startswith('"'):
        return json.loads(f"{{{code}}}").items()
    node = ast.parse(code).body[0]
    if isinstance(node, ast.Assign):
        return [(ast.unparse(node.targets[0]), _value(node.value))]
    if isinstance(call := node.value, ast.Call) and call.keywords:
        return [(f"{ast.unparse(call.func)}.{word.arg}", _value(word.value)) for word in call.keywords]
    return [(code, ...)]


def _value(node):
    try:
        return ast.literal_eval(node)
    except ValueError:
        return {"python": ast.unparse(node)}


def _change(settings, name, value, verb, rest):
    if value is ... and verb == "drop":
        for key in [key for key in settings if f".{name}." in f".{key}."]:
            del settings[key]
        return
    key = next((key for key in settings if f".{key}".endswith(f".{name}")), name)
    if value is not ...:
        settings[key] = value
    elif verb is None:
        assert key.startswith("--"), f"The advice does not say what to do with {name}."
        settings[key] = True
    else:
        factor = _FACTORS.get(verb) or int(re.search(r"by (\d+)", rest)[1]) ** (-1 if verb == "divide" else 1)
        changed = settings[key] * factor
        settings[key] = int(changed) if changed == int(changed) else changed
