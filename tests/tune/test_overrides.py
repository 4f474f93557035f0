"""Each override changes the running job as its edit would, and names the line of that edit."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tracekit.findings.setting import SETTINGS
from tracekit.model.vocabulary.trainers import Framework
from tracekit.tune.edits import edits_for
from tracekit_collectors.protocol.overrides import RANDOM_DRAWS, Effect, Place, read_effects

SCRIPT = Path(__file__).with_name("overridden.py")
TWO_WORKERS = {"num_workers": 2}
ON_HOST = {
    "OMP_NUM_THREADS": 1,
    "detect_anomaly": False,
    "CUDA_LAUNCH_BLOCKING": None,
    "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
}
OF_DDP = {"find_unused_parameters": False, "bucket_cap_mb": 2, "gradient_as_bucket_view": True}
# The job, its arguments, the overrides, and whether a batch's random draws are made repeatable.
REQUESTS = {
    "plain loader": ("loads", ["Augmented"], {}, True),
    "workers": ("loads", ["Augmented"], TWO_WORKERS, True),
    "persistent": ("loads", ["Augmented", 1], {"persistent_workers": True}, True),
    "own generator": ("loads", ["OwnGenerator"], TWO_WORKERS, True),
    "stream": ("loads", ["Stream"], TWO_WORKERS, True),
    "stream with a worker": ("loads", ["Stream", 1], TWO_WORKERS, False),
    "host": ("host", [], ON_HOST, False),
    "freeze": ("garbage", [], {"gc_freeze": True}, False),
    "interval": ("garbage", [], {"gc_interval": 100}, False),
    "fused": ("optimizes", [], {"fused": True}, False),
    "compute": ("computes", [], {"activation_checkpointing": False, "autocast": "bfloat16"}, False),
    "copy": ("copies", [], {"autocast": "bfloat16"}, False),
    "eager": ("compiles", [False], {"compile": "reduce-overhead"}, False),
    "compiled": ("compiles", [True], {"compile": "reduce-overhead"}, False),
    "tf32": ("allows_tf32", [], {"tf32": True}, False),
    "ddp": ("ddp", [], OF_DDP | {"sync_each_microbatch": False}, False),
    "unsharded": ("fsdp2", [], {"reshard_after_forward": False, "prefetch_units": 2}, False),
    "microbatches": ("fsdp2", [], {"reshard_after_backward": False, "requires_gradient_sync": False}, False),
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """Gives what a job saw, and the marks of the lines at which each setting took effect."""
    folder = tmp_path_factory.mktemp("overridden")
    done = subprocess.run(
        [sys.executable, SCRIPT, folder, json.dumps(REQUESTS)], capture_output=True, timeout=240
    )
    marks = [line.partition("# at: ")[2] for line in ["", *SCRIPT.read_text().splitlines()]]

    def result(name):
        assert (folder / f"{name}.json").exists(), done.stderr.decode()
        lines = {}
        for effect in read_effects(str(folder / f"{name}.effects")):
            if not effect.refused:
                lines.setdefault(effect.setting, []).append(marks[effect.place.line])
        return json.loads((folder / f"{name}.json").read_text()), lines

    return result


@pytest.mark.parametrize(
    ("name", "setting"), [("workers", "num_workers"), ("persistent", "persistent_workers")]
)
def test_workers_make_the_same_augmented_batches_and_only_the_used_loader_is_edited(ran, name, setting):
    (plain, _), (seen, lines) = ran("plain loader"), ran(name)
    assert seen == {"data": plain["data"], "in_worker": True} and not plain["in_worker"]
    assert lines == {setting: ["loader"], RANDOM_DRAWS: [""]}


def test_a_generator_that_every_worker_copies_still_shows(ran):
    assert len(set(ran("own generator")[0]["data"])) == 2  # where one process draws eight numbers


def test_a_stream_is_never_repeated(ran):
    once = {"data": [0, 1, 2, 3] * 2, "in_worker": True}
    assert ran("stream") == (once, {"num_workers": ["loader"]})
    assert ran("stream with a worker") == (once, {})


def test_the_scripts_own_switches_are_overruled(ran):
    seen, lines = ran("host")
    assert seen == [1, False, "0", "max_split_size_mb:64,expandable_segments:True"]
    assert "threads" in lines["OMP_NUM_THREADS"]
    assert (lines["detect_anomaly"], lines["CUDA_LAUNCH_BLOCKING"]) == (["anomaly"], ["blocking"])


def test_garbage_collection(ran):
    assert ran("freeze") == ({"frozen": True, "collections": 3}, {"gc_freeze": ["step"]})
    assert ran("interval") == ({"frozen": False, "collections": 1}, {"gc_interval": ["step", "collect"]})


def test_a_fused_optimizer_replaces_foreach(ran):
    assert ran("fused") == ([True, None], {"fused": ["optimizer"]})


def test_nothing_is_recomputed_and_autocast_begins_after_the_first_step(ran):
    seen, lines = ran("compute")
    assert seen == ["torch.float32", "torch.bfloat16", "torch.bfloat16"]
    assert lines == {"activation_checkpointing": ["forward"], "autocast": ["forward"]}


def test_a_copy_of_a_model_under_autocast_runs_its_own_weights(ran):
    assert ran("copy")[0] == [0, 0, 0, 0]


@pytest.mark.parametrize(("name", "line"), [("eager", "compiled call"), ("compiled", "compile")])
def test_the_mode_reaches_inductor_whoever_compiles_the_model(ran, name, line):
    options, lines = ran(name)
    assert options and all(one == {"triton.cudagraphs": True} for one in options)
    assert lines == {"compile": [line]}


def test_tf32_that_is_already_allowed_needs_no_edit(ran):
    assert ran("tf32") == (None, {})


def test_ddp_reduces_once_in_each_step_after_the_first(ran):
    seen, lines = ran("ddp")
    assert seen == [False, 2 * 2**20, True, 3 + 1 + 1]
    assert all(lines[name] == ["ddp"] for name in OF_DDP)


def test_fsdp_keeps_parameters_whole(ran):
    seen, lines = ran("unsharded")
    assert all(seen["whole after forward"]) and not any(seen["whole"]) and seen["ahead"] == [2, 1, 0]
    assert lines == {"reshard_after_forward": ["shard"], "prefetch_units": ["shard"]}
    seen, lines = ran("microbatches")
    assert seen["whole"] == [False, False, True, False, True, False]
    assert lines.keys() == {"reshard_after_backward", "requires_gradient_sync"}


def test_every_setting_of_the_advice_can_be_applied():
    from tracekit_collectors.tuning import compute, host, loading, models, parallel

    appliers = {name for module in (compute, host, loading, models, parallel) for name in module.APPLIERS}
    assert {name for name in SETTINGS if not name.isupper()} <= appliers <= SETTINGS.keys()


def test_what_a_trainer_built_is_edited_in_its_own_settings():
    by_trainer = Effect("num_workers", 1, "pass num_workers=1", Place(str(SCRIPT), 9, through_library=True))
    (edit,) = edits_for([by_trainer], {Framework.HF_TRAINER})
    assert (edit.text, edit.file) == ("use TrainingArguments(dataloader_num_workers=1)", None)
    (edit,) = edits_for(
        [by_trainer, by_trainer._replace(place=Place(str(SCRIPT), 6))], {Framework.HF_TRAINER}
    )
    assert (edit.line, edit.source) == (6, "import copy")
