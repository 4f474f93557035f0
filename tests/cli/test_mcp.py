"""`tracekit mcp`, asked by the SDK's own client over stdio."""

import asyncio
import json
import os

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from tests.support.command import TRACEKIT
from tests.support.simulator import DDP, Job, simulate


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def served(slow, tmp_path_factory):
    """One server answers all the calls, the bad ones first."""
    healthy = tmp_path_factory.mktemp("healthy")
    simulate(Job(DDP(2)), healthy)
    path = str(slow)
    calls = {
        "missing": ("analyze", {"path": "no/such/folder"}),
        "stream": ("analyze", {"path": "-"}),
        "unknown table": ("tables", {"path": path, "name": "nothing"}),
        "analyze": ("analyze", {"path": path}),
        "list": ("tables", {}),
        "ledger": ("tables", {"path": path, "name": "ledger", "offset": 1, "limit": 1}),
        "whatif": ("whatif", {"path": path, "fix_rank": [1]}),
        "diff": ("diff", {"before": str(healthy), "after": path}),
    }

    async def ask():
        server = StdioServerParameters(command=TRACEKIT[0], args=[*TRACEKIT[1:], "mcp"], env=dict(os.environ))
        with (healthy.parent / "server.log").open("w") as log:
            async with stdio_client(server, log) as streams, ClientSession(*streams) as session:
                await session.initialize()
                answers = {name: await session.call_tool(*call) for name, call in calls.items()}
                return answers | {"tools": (await session.list_tools()).tools}

    before = contents(slow)
    answers = asyncio.run(asyncio.wait_for(ask(), 240))
    assert contents(slow) == before
    return answers


def answer(served, name):
    assert not served[name].is_error, served[name].content
    return json.loads(served[name].content[0].text)


def test_it_offers_four_tools_that_only_read(served):
    assert [tool.name for tool in served["tools"]] == ["analyze", "tables", "whatif", "diff"]
    assert all(tool.annotations.read_only_hint for tool in served["tools"])
    assert "bucket_mb" in served["tools"][2].input_schema["properties"]


def test_the_tools_find_the_injected_stall(served):
    finding = answer(served, "analyze")["findings"][0]
    assert (finding["kind"], finding["ranks"]) == ("straggler", [1])
    assert answer(served, "whatif")["changes"][0]["saving_us"] == pytest.approx(40_000, rel=0.1)
    assert "slower" in answer(served, "diff")["verdict"]


def test_tables_are_listed_and_come_in_pages(served):
    assert "ledger" in answer(served, "list")["tables"]
    ledger = answer(served, "ledger")
    assert ([row["rank"] for row in ledger["rows"]], ledger["total_rows"]) == ([1], 2)
    assert list(ledger["columns"]) == list(ledger["rows"][0])


@pytest.mark.parametrize(
    ("name", "said"), [("missing", "no/such/folder"), ("stream", "Give a file"), ("unknown table", "ledger")]
)
def test_bad_input_is_an_error_that_names_the_cause(served, name, said):
    assert served[name].is_error and said in served[name].content[0].text
