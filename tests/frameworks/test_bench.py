"""`bench` on real frameworks: their saves end a trial, and their losses, batches and parameters are seen."""

import pytest

from tests.bench.test_safety import contents
from tests.collect.support import PYTHON, QUIET
from tests.frameworks.support import JOBS
from tracekit.bench.plan import Settings, Variant
from tracekit.bench.rounds import compare

TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


@pytest.mark.parametrize("framework", ["trainer", "lightning", "deepspeed", "safetensors"])
def test_a_framework_saves_nothing_and_is_compared(framework, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out/checkpoint-1").mkdir(parents=True)
    for name in ("checkpoint-1/model.safetensors", "model.safetensors", "last.ckpt", "latest"):
        (tmp_path / "out" / name).write_text("the user's")
    before = contents(tmp_path)
    job = [
        PYTHON,
        *(TORCHRUN if framework == "deepspeed" else []),
        str(JOBS / "saving_frameworks.py"),
        framework,
    ]
    variants = [
        Variant(name, [*job, every], QUIET) for name, every in zip("ABC", ("6", "40", "1"), strict=True)
    ]

    first, second, third = compare(variants, Settings(steps=6, most_rounds=1), print).results

    assert contents(tmp_path) == before
    assert (first.problem, second.problem) == (None, None)
    assert second.training_note.startswith("The losses and parameters are identical")
    assert (first.batch.samples, first.batch.tokens) == (8, 64)
    assert "after 1 step, as it was about to" in third.problem
