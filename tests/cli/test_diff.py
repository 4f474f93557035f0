import json

from tests.support.command import cli, output_of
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
