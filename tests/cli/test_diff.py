import gzip
import json
import subprocess

from tests.support.command import TRACEKIT, cli, output_of
from tests.support.handmade import Handmade
from tests.support.simulator import DDP, Job, SlowLoader, simulate


def test_the_command_exits_by_its_gates(tmp_path):
    base, slow, saved = (tmp_path / name for name in ("base", "slow", "base.json"))
    simulate(Job(DDP(2)), base)
    simulate(Job(DDP(2), faults=[SlowLoader(40)], seed=1), slow)
    saved.write_text(output_of("analyze", base, "--json"))

    failed = cli("diff", saved, slow, "--fail-if", "step>5%", "--fail-if", "compute>5%", "--json")
    assert failed.status == 1 and "FAILED `step>5%`" in failed.err
    assert [gate["failed"] for gate in json.loads(failed.out)["gates"]] == [True, False]
    passed = output_of("diff", slow, saved, "--fail-if", "step>5%", "--markdown")
    assert "| data_loading |" in passed and "Passed" in passed
    missing = cli("diff", saved, tmp_path / "nowhere", "--fail-if", "step>5%")
    assert missing.status == 2 and "does not exist" in missing.err


def test_a_side_may_be_compressed_or_piped(tmp_path):
    def trace(name, step_us):
        (tmp_path / name).mkdir()
        return Handmade().steps(0, step_us).kernel(10, 20, 900).write(tmp_path / name)

    def change_us(printed):
        return json.loads(printed)["step"][0]["change_us"]

    before, after, stored = trace("before", 1000), trace("after", 1500), tmp_path / "report.json.gz"
    report = output_of("analyze", before, "--json")
    for encoding in ("utf-16", "utf-8-sig", "utf-8"):  # PowerShell's `>` writes the first.
        stored.write_bytes(gzip.compress(report.encode(encoding)))
        assert change_us(output_of("diff", stored, after, "--json")) == 500

    script = 'report=$1 traces=$2; shift 2; cat "$report" | "$@" diff - <(cat "$traces"/*) --json'
    command = ["bash", "-c", script, "bash", stored, tmp_path / "after", *TRACEKIT]
    assert change_us(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout) == 500

    stored.write_bytes(stored.read_bytes()[:-200])
    cut = cli("diff", stored, after)
    assert cut.status == 2 and "is a report, but not valid JSON" in cut.err
