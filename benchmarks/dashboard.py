"""How soon does each page of the dashboard answer, once its run is loaded?

    python -m benchmarks.dashboard RUN...

The real command serves each run, with an empty cache, to Chromium. A time runs from the click on a page's
name until its script has ended and its charts are drawn. After the first page, the server prepares the
others; the visits begin when it has fallen idle. The figure for later visits is the median of three.
"""

import argparse
import os
import statistics
import tempfile
import time

import psutil
from playwright.sync_api import Page

from tests.support.browser import chromium, printed_url, serving
from tracekit_app.pages import PAGES as _PAGES

PAGES = list(_PAGES)
_IDLE_PERCENT = 5
_PATIENCE_MS = 900_000
_SIDEBAR = "[data-testid=stSidebar] [data-testid=stPageLink-NavLink]"
_MOMENT = "[data-testid=stMain] a[href*=finding]"
_DRAWN = """() =>
    document.querySelector('[data-test-script-state=notRunning]')
    && document.querySelector('[data-testid=stMain] h2')
    && !document.querySelector('[data-testid=stSkeleton], [data-testid=stSpinner], [data-stale=true]')
    && [...document.querySelectorAll(".stPlotlyChart")].every(one => one.querySelector('.main-svg'))
"""
_TIMED_CLICK = f"""async ([selector, place]) => {{
    const heading = () => document.querySelector('[data-testid=stMain] h2')?.textContent;
    const frame = () => new Promise(requestAnimationFrame);
    const before = heading(), start = performance.now();
    document.querySelectorAll(selector)[place].click();
    while (heading() === before || !({_DRAWN})()) await frame();
    await frame();
    return (performance.now() - start) / 1000;
}}"""


def timed_click(page: Page, selector: str, place: int) -> float:
    seconds = page.evaluate(_TIMED_CLICK, [selector, place])
    if failures := page.get_by_test_id("stException").all_inner_texts():
        raise SystemExit(f"{page.url} failed: {failures}")
    return seconds


def visit(page: Page, name: str) -> float:
    return timed_click(page, _SIDEBAR, PAGES.index(name))


def measure(run: str) -> None:
    with (
        tempfile.TemporaryDirectory() as cache,
        serving(run, env=os.environ | {"TRACEKIT_CACHE_DIR": cache}) as (process, _, printed),
        chromium() as browser,
    ):
        page, start = browser.new_page(viewport={"width": 1400, "height": 900}), time.perf_counter()
        page.goto(printed_url(printed))
        page.wait_for_function(_DRAWN, timeout=_PATIENCE_MS)
        print(f"{run}: the overview stands after {time.perf_counter() - start:.1f} s")
        server = psutil.Process(process.pid)
        while server.cpu_percent(interval=2) > _IDLE_PERCENT:
            pass
        print(f"  the other pages are prepared after {time.perf_counter() - start:.1f} s")
        order = [*PAGES[1:], PAGES[0]]
        first, *later = [{name: visit(page, name) for name in order} for _ in range(4)]
        print(f"  {'page':14}{'first, s':>10}{'later, s':>10}")
        for name in PAGES:
            print(f"  {name:14}{first[name]:10.2f}{statistics.median(one[name] for one in later):10.2f}")
        if page.get_by_role("link", name="See the moment").count():
            print(f"  {'first moment':14}{timed_click(page, _MOMENT, 0):10.2f}")
        memory = server.memory_info().rss
        print(f"  server memory {memory / 1e6:.0f} MB; load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", nargs="+", metavar="RUN")
    for run in parser.parse_args().runs:
        measure(run)
