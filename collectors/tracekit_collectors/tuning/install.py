"""Installs the overrides of this process, when Python starts."""

from __future__ import annotations

from tracekit_collectors.protocol.overrides import Overrides
from tracekit_collectors.runtime.imports import when_imported
from tracekit_collectors.tuning import effects, variables


def install(text: str) -> None:
    overrides = Overrides.from_json(text)
    effects.send_to(overrides.effects_file)
    variables.pin({name: value for name, value in overrides.values.items() if name.isupper()})
    when_imported("torch", lambda _: _install_in_torch(overrides))


def _install_in_torch(overrides: Overrides) -> None:
    from tracekit_collectors.tuning import compute, host, loading, models, parallel

    subjects = (compute, models, host, loading, parallel)
    appliers = {name: apply for subject in subjects for name, apply in subject.APPLIERS.items()}
    # In the order of that table, in which a later wrapper goes around an earlier one, and so acts first.
    for name, apply in appliers.items():
        if name in overrides.values:
            apply(name, overrides.values[name])
    if overrides.same_draws:
        loading.make_draws_repeatable()
