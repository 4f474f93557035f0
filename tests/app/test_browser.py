"""The dashboard and the HTML report in a real browser."""

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import CHROMIUM, chromium, serving
from tests.support.command import output_of
from tests.support.handmade import HOSTILE, late_rank
from tests.support.simulator import DDP, Job, Model, SlowHost, simulate

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH, such as Debian's package")
PATIENCE_MS = 90_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    job = Job(
        DDP(3), Model(layers=2), [SlowHost(40, ranks=[1], label=HOSTILE)], steps=3, jitter=0, overhead=0.001
    )
    simulate(job, folder / "a_slow")
    (folder / "hostile").mkdir()
    late_rank(folder / "hostile", HOSTILE)
    return folder


@pytest.fixture(scope="module")
def address(folder):
    with serving(cwd=folder) as (_, address, _):
        yield address


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, address):
    """Any request beyond the dashboard is stopped, and fails the test."""
    page, strays = browser.new_page(viewport={"width": 1400, "height": 1000}), []
    page.set_default_timeout(PATIENCE_MS)

    def stop(route):
        strays.append(route.request.url)
        route.abort()

    page.route(re.compile(f"^(?!{re.escape(address)}/)http"), stop)
    yield page
    page.close()
    assert strays == []


def settled(page):
    page.wait_for_selector(".main-svg")
    page.wait_for_selector("[data-test-script-state=notRunning]")


def test_from_a_finding_to_its_evidence_and_its_fix(page, address):
    page.goto(address)
    expect(page.get_by_role("heading", name="Rank 1 holds up")).to_be_visible()
    page.get_by_role("button", name="See the evidence").first.click()
    expect(page.get_by_text("The most is on rank 1: 40.0 ms")).to_be_visible()

    page.get_by_role("textbox", name="Steps").fill("2")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("steps=2"))
    expect(page.locator(".js-plotly-plot").first.locator(".xtick", has_text=re.compile(r"\d"))).to_have_text(
        ["2"]
    )

    page.get_by_test_id("stSidebar").get_by_text("What if").click()
    expect(page.get_by_text("The critical path now")).to_be_visible()
    page.get_by_role("slider", name="Transfer speed").press("End")
    # Only the last of the 10 ms all-reduces is exposed, and it becomes ten times as fast.
    saving = page.get_by_test_id("stMetricValue").last
    expect(saving).to_contain_text("9.00 ms")
    page.reload()
    expect(saving).to_contain_text("9.00 ms")
    expect(page.get_by_role("textbox", name="Steps")).to_have_value("2")


def test_dragging_loads_a_range_until_all_is_shown_again(page, address):
    page.goto(f"{address}/?page=timeline&run=hostile")
    settled(page)
    box = page.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 4, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=5)
    page.mouse.up()
    expect(page.get_by_role("button", name="Show all")).to_be_enabled()
    page.wait_for_url(re.compile("ms="))
    chosen = re.search(r"ms=([\d.]+)_([\d.]+)", page.url).groups()
    assert list(map(float, chosen)) == pytest.approx([0.5, 1], abs=0.02)
    settled(page)
    page.get_by_role("button", name="Show all").click()
    expect(page.get_by_role("button", name="Show all")).to_be_disabled()


def assert_inert(page, within):
    expect(page.locator(within)).to_contain_text("<img src=x onerror")
    assert page.locator(f"{within} :is(img, a[*|href*='127.0.0.1:9'])").count() == 0
    assert page.evaluate("window.hacked") is None


def test_names_stay_text_on_pages_and_in_downloads(page, address):
    page.goto(address)
    settled(page)
    assert_inert(page, "[data-testid=stMain]")
    page.goto(f"{address}/?run=hostile&page=dispatch")
    settled(page)
    assert_inert(page, "[data-testid=stMain]")
    page.get_by_test_id("stSidebar").get_by_text("Kernels").click()
    expect(page.get_by_text("All kernels")).to_be_visible()
    settled(page)
    with page.expect_download() as download:
        page.get_by_test_id("stDownloadButton").get_by_text("CSV").locator("visible=true").click()
    with open(download.value.path()) as file:
        assert f"'{HOSTILE}" in [row["full_name"] for row in csv.DictReader(file)]
    page.get_by_test_id("stDataFrame").hover()
    expect(page.get_by_role("button", name="Download as CSV")).to_have_count(0)


def test_the_html_report_draws_every_chart_offline(page, folder, tmp_path):
    report, errors = tmp_path / "report.html", []
    output_of("analyze", folder / "hostile", "--html", report)
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(report.as_uri())
    assert page.locator(".chart.js-plotly-plot").count() == page.locator(".chart").count() > 10
    assert_inert(page, "body")
    assert errors == []
