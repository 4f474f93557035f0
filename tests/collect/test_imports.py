"""Hooks on a module that is itself still being imported, and the time that imports take."""

import importlib
import sys

import pytest

from tracekit_collectors.runtime import imports


@pytest.fixture
def modules(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", [imports._FINDER, *sys.meta_path])

    def load(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
        try:
            return importlib.import_module(next(iter(sources)))
        finally:
            for name in sources:
                sys.modules.pop(name, None)

    return load


def test_a_module_that_imports_us_is_hooked_once_it_is_whole(modules):
    """As `safetensors.torch` is, when it is the first to import torch."""
    inner = (
        "from tracekit_collectors.runtime.imports import when_imported\n"
        "when_imported('outer_module', lambda module: setattr(module, 'seen', module.save_file))"
    )
    outer = modules(outer_module="import inner_module\nsave_file = 7", inner_module=inner)
    assert outer.seen == 7 and type(outer.__spec__) is importlib.machinery.ModuleSpec


def test_only_time_inside_an_import_counts(modules, monkeypatch):
    monkeypatch.setattr(sys, "made_up_seconds", 0.5, raising=False)
    monkeypatch.setattr(imports, "perf_counter", lambda: sys.made_up_seconds)
    monkeypatch.setattr(imports._FINDER, "_asked_at", 0.0)
    before = imports.import_seconds()
    modules(outer_module="import sys\nsys.made_up_seconds += 0.25\nimport inner_module", inner_module="")
    assert imports.import_seconds() - before == pytest.approx(0.25)
