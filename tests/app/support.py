"""Input and drivers for the tests of the dashboard, the HTML report and export."""

import json
import sys
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

from tests.support.handmade import Handmade
from tracekit.cli.main import main

SAMPLES = Path(__file__).parents[2] / "sample_traces"
HOSTILE = "=1`<img src=x onerror=window.hacked=1>![d](e)`</script><a href=http://127.0.0.1:9>b</a>"


def late_rank(folder, name="gemm", skew=0):
    """Two ranks, two steps of 1,000 us. Rank 1's kernel runs 300 us longer, and rank 0 waits for it.

    Rank 1's clock is ahead by `skew`.
    """
    for rank in (0, 1):
        trace, zero = Handmade(rank, 2, host_name=f"{name}{rank}"), skew * rank
        trace.steps(zero, zero + 1000, zero + 2000)
        for at in (zero, zero + 1000):
            computed = at + 400 + 300 * rank
            trace.span(f"{name} block", at, at + 95).op(name, at + 10, at + 90).kernel(
                at + 50, at + 100, computed, name
            )
            trace.all_reduce(at + 200, computed, at + 900)
            copy = {"category": "gpu_memcpy", "args": {"bytes": 500_000}}
            trace.kernel(at + 300, at + 900, at + 950, "Memcpy DtoH (Device -> Pinned)", **copy)
            trace.call("cudaDeviceSynchronize", at + 310, at + 955)
        trace.write(folder)
    return folder


def _script(runs):
    from tracekit_app.shell import show

    show(runs, {"jobs": 1})


def open_page(page, *paths, **query):
    app = AppTest.from_function(
        _script, args=({str(path): [str(path)] for path in paths},), default_timeout=120
    )
    app.query_params.update(page=page, **query)
    assert not app.run().exception
    return app


def url_of(app):
    return {name: value if isinstance(value, str) else value[0] for name, value in app.query_params.items()}


def figures(app):
    return [json.loads(chart.proto.spec) for chart in app.get("plotly_chart")]


def command(*arguments):
    """Runs `tracekit` in this process, and returns its exit status."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        patch.setattr(sys, "argv", ["tracekit", *map(str, arguments)])
        main()
    return ended.value.code
