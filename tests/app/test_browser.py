"""The dashboard and the HTML report in a real browser."""

import csv
import gzip
import json
import re
import shlex
import shutil
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.app.support import collect_again
from tests.support.browser import CHROMIUM, chromium, printed_url, serving
from tests.support.command import output_of
from tests.support.handmade import HOSTILE, late_rank
from tests.support.live_job import LiveJob
from tests.support.simulator import DDP, Job, Model, SlowHost, simulate
from tracekit.text import duration

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH, such as Debian's package")
PATIENCE_MS = 90_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    job = Job(
        DDP(3), Model(layers=2), [SlowHost(40, ranks=[1], label=HOSTILE)], steps=3, jitter=0, overhead=0.001
    )
    files = simulate(job, folder / "a_slow").files
    (folder / "hostile").mkdir()
    late_rank(folder / "hostile", HOSTILE)
    for variant in ("baseline", "overlap"):
        shutil.copytree(folder / "a_slow", folder / f"experiments/llama-8b-fsdp-{variant}/profilers")
    (folder / "lone").mkdir()
    shutil.copy(files[0], folder / "lone")
    shutil.copytree(folder / "a_slow", folder / "cut")
    (folder / "cut" / files[1].name).write_bytes(files[1].read_bytes()[: files[1].stat().st_size // 2])
    return folder


@pytest.fixture(scope="module")
def address(folder, browser):
    """Of a dashboard whose printed URL the browser has opened once."""
    with serving(cwd=folder) as (_, address, printed):
        with browser.new_page() as page:
            page.goto(printed_url(printed))
        yield address


@pytest.fixture(scope="module")
def browser():
    """One context for all tests, so that its cache keeps the compiled scripts of Streamlit and Plotly."""
    with chromium() as browser:
        context = browser.new_context(viewport={"width": 1400, "height": 1000}, reduced_motion="reduce")
        context.set_default_timeout(PATIENCE_MS)
        yield context


@pytest.fixture
def page(browser, address):
    """Any request beyond the dashboard fails the test."""
    page, requested = browser.new_page(), []
    page.on("request", lambda request: requested.append(request.url))
    yield page
    page.close()
    assert [url for url in requested if url.startswith("http") and not url.startswith(f"{address}/")] == []


def settled(page):
    page.wait_for_selector(".main-svg")
    page.wait_for_selector("[data-test-script-state=notRunning]")


def enter(page, label, text):
    page.get_by_role("textbox", name=label, exact=True).fill(text)
    page.keyboard.press("Enter")


def main(page):
    return page.get_by_test_id("stMain")


def open_from_sidebar(page, title):
    page.get_by_test_id("stSidebar").get_by_role("link", name=title, exact=True).click()
    expect(page.get_by_role("heading", name=f"{title}:")).to_be_visible()
    settled(page)


def hover_texts(page):
    texts = "chart => chart.data.flatMap(trace => trace.hovertext ?? [])"
    return [text for chart in page.locator(".js-plotly-plot").all() for text in chart.evaluate(texts)]


def test_from_a_finding_to_its_evidence_and_its_fix(page, address):
    page.goto(address)
    expect(page.get_by_role("heading", name="Rank 1")).to_be_visible()
    page.get_by_role("link", name="See the evidence").first.click()
    expect(page.get_by_text("the most is on rank 1: 40.0 ms")).to_be_visible()

    enter(page, "Steps", "2")
    page.wait_for_url(re.compile("steps=2"))
    expect(page.locator(".js-plotly-plot").first.locator(".xtick", has_text=re.compile(r"\d"))).to_have_text(
        ["2"]
    )

    page.get_by_test_id("stSidebar").get_by_text("What if").click()
    expect(page.get_by_text("The critical path now")).to_be_visible()
    enter(page, "Transfer speed", "10")
    # Only the last of the 10 ms all-reduces is exposed, and it becomes ten times as fast.
    saving = page.get_by_test_id("stMetricValue").last
    expect(saving).to_contain_text("9.00 ms")
    page.reload()
    expect(saving).to_contain_text("9.00 ms")
    expect(page.get_by_role("textbox", name="Steps")).to_have_value("2")


def test_the_command_that_what_if_prints_gives_its_number(page, address):
    page.goto(f"{address}/what-if?steps=2")
    settled(page)
    enter(page, "Only on these ranks", "1")
    page.wait_for_url(re.compile("on=1"))
    settled(page)
    enter(page, "Compute speed", "13.0000001")
    expect(page.get_by_test_id("stCode")).to_contain_text(
        "--steps 2 --compute-speedup 13.0000001 --on-ranks 1"
    )
    words = shlex.split(page.get_by_test_id("stCode").inner_text())
    predicted_us = json.loads(output_of(*words[1:], "--json"))["predicted_step_us"]
    expect(page.get_by_test_id("stMetricValue").nth(2)).to_have_text(duration(predicted_us))


def test_dragging_loads_a_range_until_all_is_shown_again(page, address, folder):
    page.goto(f"{address}/timeline?run={folder}/hostile")
    settled(page)
    box = page.locator(".nsewdrag").first.bounding_box()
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


def test_a_filter_hides_rows_but_not_the_culprit(page, address):
    page.goto(f"{address}/ranks")
    settled(page)
    enter(page, "Ranks", "0,2,")
    expect(main(page)).to_contain_text("The filter hides rank 1. That includes rank 1")
    expect(main(page).get_by_text("rank 1 (filtered out)")).to_be_visible()
    assert "leave out" not in main(page).inner_text()
    open_from_sidebar(page, "Overview")
    page.get_by_role("link", name="See the evidence").first.click()
    expect(main(page)).to_contain_text("the most is on rank 1: 40.0 ms")
    enter(page, "Ranks", "all")
    page.wait_for_url(re.compile("ranks=all"))
    settled(page)
    expect(page.get_by_test_id("stAlertContentError")).to_have_count(0)


def test_two_copies_of_a_run_do_not_differ_under_a_filter(page, address, folder):
    before, after = (f"experiments/llama-8b-fsdp-{name}/profilers" for name in ("baseline", "overlap"))
    printed = json.loads(output_of("diff", folder / before, folder / after, "--ranks", 1, "--json"))
    page.goto(f"{address}/compare?run={folder / before}&after={folder / after}&ranks=1")
    expect(main(page)).to_contain_text(printed["verdict"])
    assert "What changed" not in main(page).inner_text()


def test_choices_outlast_a_filter_or_are_dropped_with_it(page, address):
    page.goto(f"{address}/kernels")
    page.wait_for_url(re.compile("kernel=[a-zA-Z]"))
    chosen = re.search("kernel=[^&]*", page.url)[0]
    enter(page, "Ranks", "1")
    page.wait_for_url(re.compile("ranks=1"))
    settled(page)
    assert chosen in page.url

    page.goto(f"{address}/timeline?ms=1_2")
    settled(page)
    enter(page, "Steps", "1,3")
    expect(main(page)).to_contain_text("not among the chosen steps")
    assert "ms=" not in page.url


def test_pages_carry_their_warnings(page, address, folder):
    page.goto(f"{address}/ranks?run={folder}/cut")
    expect(main(page)).to_contain_text("leave out")
    settled(page)
    assert "Who is to blame" not in main(page).inner_text()
    open_from_sidebar(page, "Timeline")
    expect(main(page)).to_contain_text("leave out")
    page.goto(f"{address}/communication?run={folder}/lone")
    expect(main(page)).to_contain_text("cannot tell whether a faster network would help")
    expect(main(page)).to_contain_text("or wait for an unrecorded peer")


def test_the_url_the_heading_and_the_tab_name_the_run(page, address, folder):
    page.goto(f"{address}/dispatch?run={folder}/experiments/llama-8b-fsdp-overlap/profilers")
    expect(page.get_by_role("heading", name="Dispatch: llama-8b-fsdp-overlap")).to_be_visible()
    expect(page).to_have_title(re.compile("^llama-8b-fsdp-overlap"))
    settled(page)

    main(page).evaluate("main => main.scrollTo(0, main.scrollHeight)")
    assert main(page).evaluate("main => main.scrollTop") > 0
    open_from_sidebar(page, "Overview")
    expect(page.get_by_role("heading", name="Overview: llama-8b-fsdp-overlap")).to_be_in_viewport()
    assert quote(str(folder / "experiments/llama-8b-fsdp-overlap/profilers"), safe="") in page.url

    page.goto(f"{address}/?run=elsewhere")
    expect(main(page)).to_contain_text("which this dashboard does not offer")
    assert "Step" not in main(page).inner_text()


def test_a_short_range_shows_whole_events_and_downloads(page, address, folder):
    # Rank 0's all-reduce runs from 400 to 900 us, and waits for rank 1 until 700.
    page.goto(f"{address}/timeline?run={folder}/hostile&ms=0.5_0.6")
    expect(main(page)).to_contain_text("Single events")
    expect(page.locator(".js-plotly-plot .plot-container")).to_have_count(2)
    hovers = hover_texts(page)
    assert any(text.startswith("rank 0, wait for a peer: 300 us") for text in hovers)
    details = "500 us<br>all_reduce of 4.0 KiB, group 0<br>Rank 1 arrived last, and this rank waited 300 us"
    assert any(text.endswith(details) for text in hovers)
    with page.expect_download() as download:
        page.get_by_text("This range as a file").click()
    events = json.loads(gzip.decompress(download.value.path().read_bytes()))["traceEvents"]
    kernels = [(event["ts"], event["dur"]) for event in events if event.get("cat") == "kernel"]
    assert sorted(kernels) == [(100, 600), (400, 500)]


def test_zooming_the_flame_graph_brings_names(page, address):
    page.goto(f"{address}/dispatch?rank=0")
    narrow = page.locator(".iciclelayer .slice", has_text="aten::").last
    expect(narrow).to_be_attached()
    name = narrow.text_content()
    expect(narrow.locator("text.slicetext")).to_be_hidden()
    narrow.dispatch_event("click")
    expect(
        page.locator(".iciclelayer text.slicetext", has_text=name).locator("visible=true")
    ).not_to_have_count(0)


def test_an_open_page_follows_the_job_and_then_the_next_one(browser, tmp_path):
    job = LiveJob(tmp_path)
    job.run_steps(40, us=100_000)
    with serving(tmp_path) as (_, address, printed), browser.new_page() as page:
        page.goto(printed_url(printed).replace("/?", "/history?"))
        expect(main(page)).to_contain_text("Every step of the job")
        expect(page.get_by_test_id("stDataFrame")).to_have_count(0)
        job.run_steps(30, us=500_000)
        job.end()
        expect(page.get_by_test_id("stDataFrame")).to_contain_text("slowdown")

        page.goto(address)
        expect(main(page)).to_contain_text("500 ms")
        collect_again(tmp_path, steps=40, us=77_000)
        expect(main(page)).to_contain_text("77.0 ms")
        expect(main(page)).not_to_contain_text("500 ms")


def test_the_browser_keeps_the_token_and_links_do_not_carry_it(browser, folder):
    with serving(folder / "hostile") as (_, address, printed), browser.new_page() as page:
        token = printed_url(printed).partition("token=")[2]
        assert page.goto(f"{address}/kernels").status == 403
        expect(page.locator("body")).to_contain_text("needs its token")

        page.goto(f"{address}/tables?table=kernels&token={token}")
        with page.expect_download() as download:
            page.get_by_test_id("stDownloadButton").get_by_text("CSV").locator("visible=true").click()
        assert "full_name" in download.value.path().read_text()
        assert "table=kernels" in page.url
        assert token not in page.url + page.content() + page.evaluate("document.cookie")

        with browser.browser.new_context() as colleague:
            assert colleague.new_page().goto(page.url).status == 403
            assert download.value.url.startswith(f"{address}/media/")
            assert colleague.request.get(download.value.url).status == 403


def assert_inert(page, within):
    expect(page.locator(within)).to_contain_text("<img src=x onerror")
    assert page.locator(f"{within} :is(img, a[*|href*='127.0.0.1:9'])").count() == 0
    assert page.evaluate("window.hacked") is None


def test_names_stay_text_on_pages_and_in_downloads(page, address, folder):
    page.goto(address)
    settled(page)
    assert_inert(page, "[data-testid=stMain]")
    page.goto(f"{address}/dispatch?run={folder}/hostile")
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
