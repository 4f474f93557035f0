import shlex
import sys

import pytest

from tests.collect.support import collect
from tracekit.collect.redact import redact


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train.py", "conf/a b.yaml", "jobs/main.py", "bin/launch"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}")


def redacted(command, **environment):
    return " ".join(redact(shlex.split(command), environment))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("train -p hunter", "train -p ***"),
        ("train -u bob:hunter", "train -u ***"),
        ("train -phunter -p=hunter", "train -p*** -p=***"),
        ("train hunter", "train ***"),
        ("train --anything=hunter --lr 3", "train --anything=*** --lr 3"),
        ("train -p hun=ter", "train -p ***"),
        ("train aHVudGVyMg== aHVudGVyMjI=", "train *** ***"),
        ("train -p launch", "train -p ***"),
        ("train -m jobs.hunter", "train -m ***"),
        ("env A=hunter +logger.name=hunter", "env A=*** +logger.name=***"),
        ("TOKEN=hunter train.py", "TOKEN=*** train.py"),
        ("'train -p hunter'", "***"),
        ("train https://bob:hunter@example.com/?a=1 conf/hunter", "train *** ***"),
        ("sh -c 'wandb login hunter && train'", "sh -c ***"),
        (
            "train --password 1234 --pin=1234 db.password=1234",
            "train --password *** --pin=*** db.password=***",
        ),
        ("train --token --Xy9 --token conf", "train --token *** --token ***"),
        ("train --id " + "1234567890" * 3, "train --id ***"),
    ],
)
def test_whatever_is_not_known_to_be_harmless_is_hidden(command, expected):
    assert redacted(command) == expected


def test_a_number_that_the_environment_calls_a_secret_is_hidden():
    assert redacted("train -p 424242 -q=424242 -n 7", DB_PASSWORD="424242") == "train -p *** -q=*** -n 7"


@pytest.mark.parametrize(
    "command",
    [
        "torchrun --nproc-per-node=8 --standalone train.py --max-tokens 100 lr=3e-4 --bias -0.5 --gpus 0,1,2",
        "mpirun -np 4 -n4 launch -m jobs.main --config='conf/a b.yaml' --data conf -- -s=1_000 --auth --fast",
    ],
)
def test_programs_options_numbers_and_files_are_kept(command):
    assert redact(shlex.split(command), {}) == shlex.split(command)


def test_collect_writes_no_secret(tmp_path):
    done = collect(tmp_path, "--", sys.executable, "train.py", "-p", "hunter", "-u", "bob:hunter")
    manifest = (tmp_path / "profilers" / "manifest.json").read_text()
    assert "train.py" in manifest
    assert "hunter" not in manifest + done.stdout + done.stderr
