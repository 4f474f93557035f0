"""The dashboard and the HTML report in a real browser. All tests share one server, browser and tab."""

import csv
import gzip
import json
import re
import shlex

import pytest
from playwright.sync_api import expect

from tests.app.browser_runs import SWEEP, write_all
from tests.app.support import collect_again
from tests.app.tab import Tab
from tests.support.browser import CHROMIUM, chromium, printed_url, serving
from tests.support.command import output_of
from tests.support.handmade import HOSTILE
from tests.support.live_job import LiveJob
from tracekit.text import duration

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH, such as Debian's package")
PATIENCE_MS = 90_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    write_all(folder)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    """Its address, and the URL that it printed. No job has made the folder `later` yet."""
    with serving(".", "hang", "nsight", "later", cwd=folder) as (_, address, printed):
        yield address, printed_url(printed)


@pytest.fixture(scope="module")
def tab(server, folder):
    """Any request beyond the dashboard fails the module."""
    address, printed = server
    with chromium() as browser:
        context = browser.new_context(viewport={"width": 1024, "height": 1000}, reduced_motion="reduce")
        context.set_default_timeout(PATIENCE_MS)
        requested = []
        context.on("request", lambda request: requested.append(request.url))
        tab = Tab(context.new_page(), address, folder)
        tab.page.goto(printed)
        tab.shows("Overview: a_slow")
        yield tab
    assert [url for url in requested if url.startswith("http") and not url.startswith(f"{address}/")] == []


def marked(tab, name, chart=0):
    """The start and the end of each frame of that name, in milliseconds."""
    x = next(trace["x"] for trace in tab.traces(chart) if trace["name"] == name)
    return list(zip(x[::6], x[1::6], strict=True))


def test_from_a_finding_to_its_evidence_and_its_fix(tab):
    tab.open("")
    assert tab.cut_off_texts() == []
    tab.follow("See the evidence", to="Ranks")
    tab.shows("the most is on rank 1: 40.0 ms")
    tab.enter("Steps", "2")
    expect(tab.chart().locator(".xtick", has_text=re.compile(r"\d"))).to_have_text(["2"])

    tab.go_to("What if")
    tab.enter("Transfer speed", "10")
    # Only the last of the 10 ms all-reduces is exposed, and it becomes ten times as fast.
    saving = tab.page.get_by_test_id("stMetricValue").first
    expect(saving).to_contain_text("9.00 ms")
    tab.page.reload()
    expect(saving).to_contain_text("9.00 ms")
    expect(tab.box("Steps")).to_have_value("2")
    tab.drawn()


def test_a_finding_leads_to_its_line_and_on_to_a_peer(tab):
    tab.open("", "stall_at_a_line")
    tab.follow("See the line", to="Source")
    stall = tab.main.locator(".source .line", has_text="in augment")
    expect(stall).to_contain_text("3.10 ms")  # on rank 2, the mean of 3, 3, 3.4 and 3
    assert "Finding 1." in tab.text and "The code of train.py is not shown" in tab.text
    tab.choose("Beside", "rank 0")
    expect(stall).to_contain_text("+3.10 ms")


# The timeline


def test_a_finding_leads_to_its_worst_moment(tab):
    tab.open("", "stall_at_a_line", ranks="0,1")
    tab.follow("See the moment", to="Timeline")
    tab.shows("It is worst in step 3 on rank 2.")
    assert "ranks" not in tab.query
    rows = tab.chart().locator(".ytick", has_text="rank").all_text_contents()
    assert len(rows) == 2 and any("rank 2" in row for row in rows)
    low, high = tab.x_range()
    assert 15 < low < 20 and 29.9 < high < 35  # up to the end of the collective in which the others wait
    for chart in (0, 1):
        assert marked(tab, "this finding", chart) == [pytest.approx((20.05, 23.45), abs=0.06)]
    tab.press("Leave this finding")
    expect(tab.chart().locator(".ytick", has_text="rank")).to_have_count(4)


def test_the_search_steps_through_kernels_and_lines(tab):
    tab.open("timeline", "stall_at_a_line", ranks="2")
    tab.enter("Search", "GEMM xmma")
    tab.shows("Match 1 of 4.")
    tab.press("Next")
    tab.shows("Match 2 of 4.")
    assert marked(tab, "chosen event") == [pytest.approx((13.15, 19.15))]
    details = " ".join(tab.page.get_by_test_id("stCode").inner_text().split())
    assert "Line model.py:5 in forward Module Linear_0 Operator aten::mm" in details
    assert "Shapes [8,16] [16,32] Launch cudaLaunchKernel, 30.0 us earlier" in details
    tab.press("Previous")
    tab.shows("Match 1 of 4.")
    tab.press("Previous")
    tab.shows("Match 4 of 4.")

    tab.enter("Search", "train.py:41")
    tab.shows("Match 1 of 4.")
    tab.press("Longest")
    tab.shows("Match 3 of 4.")
    tab.enter("Search", "conv")
    tab.shows("No event matches")


def test_a_short_range_shows_whole_events_and_downloads(tab):
    # Rank 0's all-reduce runs from 400 to 900 us, and waits for rank 1 until 700.
    tab.open("timeline", "hostile", ms="0.5_0.6")
    hovers = [text for trace in tab.traces() for text in trace["hovertext"] or []]
    assert any(text.startswith("rank 0, wait for a peer: 300 us") for text in hovers)
    with tab.redrawn():
        tab.chart(1).locator(".bartext", has_text="nccl").click(force=True)
    tab.shows(
        re.compile(r"Duration +500 us.*all_reduce of 4.0 KiB.*rank 1; this rank waited 300 us", re.DOTALL)
    )
    assert tab.x_range() == pytest.approx([0.5, 0.6])
    with tab.page.expect_download() as download:
        tab.page.get_by_text("This range as a file").click()
    events = json.loads(gzip.decompress(download.value.path().read_bytes()))["traceEvents"]
    kernels = [(event["ts"], event["dur"]) for event in events if event.get("cat") == "kernel"]
    assert sorted(kernels) == [(100, 600), (400, 500)]


def test_kernels_too_thin_to_draw_show_as_their_density(tab):
    tab.open("timeline", "thin_kernels")
    density = next(one for one in tab.traces() if one["name"] == "compute")
    starts = [x for x in density["x"] if x is not None]
    assert (min(starts), max(starts)) == pytest.approx((500, 520), abs=3)
    in_lane = [share for share in density["shares"] if share > 0.3]
    assert sum(in_lane) / len(in_lane) == pytest.approx(0.5, abs=0.05)


def test_dragging_the_lanes_loads_a_range_and_dragging_the_axis_does_nothing(tab):
    tab.open("timeline", "hostile")
    with tab.redrawn():
        tab.drag(0.25, 0.5)
    assert list(map(float, tab.query["ms"].split("_"))) == pytest.approx([0.5, 1], abs=0.02)
    tab.drag(0.8, 0.2, handle=".xaxislayer-above")
    assert tab.x_range() == pytest.approx([0.5, 1], abs=0.02)
    tab.press("Show all")
    expect(tab.page.get_by_role("button", name="Show all")).to_be_disabled()


# Runs and filters


def test_runs_with_like_names_each_have_a_label_that_opens_them(tab):
    tab.open("tables")
    tab.page.get_by_role("combobox", name="Run").fill("llama")
    options = tab.page.get_by_role("option")
    expect(options).to_have_text(SWEEP)
    assert options.evaluate_all("all => all.every(one => one.firstChild.scrollWidth <= one.clientWidth)")
    for name in (SWEEP[3], SWEEP[1]):
        tab.choose("Run", name)
        tab.shows(f"Tables: {name}")
        assert tab.query["run"] == str(tab.folder / "sweep" / name / "profilers")
    expect(tab.page).to_have_title(re.compile(f"^{SWEEP[1]}"))

    tab.open("", "elsewhere")
    tab.shows("which this dashboard does not offer")


def test_a_filter_that_is_typed_just_before_a_click_is_kept(tab):
    tab.open("tables")
    for steps, title, held_ms in (("2", "History", 0), ("3", "Tables", 80)):
        tab.box("Steps").fill(steps)
        tab.sidebar.get_by_role("link", name=title).click(delay=held_ms)
        tab.shows(f"{title}: a_slow")
        tab.page.wait_for_url(re.compile(f"steps={steps}"))
        expect(tab.box("Steps")).to_have_value(steps)
    tab.box("Ranks").fill("1")
    tab.box("Steps").fill("1")
    tab.page.keyboard.press("Enter")
    expect(tab.page.get_by_test_id("stCode")).to_contain_text("--steps 1")
    tab.shows("The filter hides ranks 0, 2.")
    assert (tab.query["steps"], tab.query["ranks"]) == ("1", "1")

    tab.open("tables", window=7, table="none")
    assert not {"window", "table"} & set(tab.query)


def test_choices_outlast_a_filter_or_are_dropped_with_it(tab):
    tab.open("kernels")
    chosen = tab.query["kernel"]
    tab.enter("Ranks", "1")
    tab.shows("The filter hides")
    assert tab.query["kernel"] == chosen

    tab.open("timeline", ms="1_2")
    tab.enter("Steps", "1,3")
    tab.shows("not among the chosen steps")
    assert "ms" not in tab.query


def test_nothing_speaks_of_a_filter_that_is_not_set(tab):
    for name in ("timeline", "compare"):
        tab.open(name, "unmatched")
        assert tab.chart().is_visible()
        assert not re.search("filter|chosen", tab.text)


def test_the_whole_pipeline_follows_the_filter(tab):
    tab.open("communication", "pipeline", ranks="1")
    assert tab.page.locator(".ytick").all_text_contents()[:2] == ["stage 1 (rank 1)", "stage 1"]
    expect(tab.page.get_by_test_id("stDataFrame").first.locator("tbody tr")).to_have_count(1)


# What the pages say


def test_waits_are_blamed_on_the_rank_that_is_waited_for(tab):
    tab.open("ranks", ranks="0,2", cause="comm_wait")
    tab.shows("Most of the waiting is for rank 1, which the filter hides.")
    assert "the most is on" not in tab.text and "rank 1 (filtered out)" in tab.text
    tab.enter("Ranks", "1")
    tab.shows("The waits lie outside the filter: ranks 0, 2 waited for rank 1.")
    tab.open("ranks", "unmatched")
    tab.shows("Whether any rank waited is unknown, because the collectives could not be matched.")


def test_pages_carry_their_warnings(tab):
    tab.open("ranks", "cut")
    tab.shows("leave out")
    assert "Who is to blame" not in tab.text
    tab.open("communication", "lone")
    tab.shows("cannot tell whether a faster network would help")
    tab.shows("or wait for an unrecorded peer")


def test_the_headline_and_the_warning_agree_on_a_cut_file(tab):
    tab.open("", "only_cut")
    headline = tab.main.get_by_role("heading", level=3).inner_text()
    warning = tab.page.get_by_test_id("stAlertContentWarning").first.inner_text()
    assert "any step may lack" in headline and "any step may lack" in warning
    assert "cannot tell what is slow" in headline and "No finding rests on this file" in warning


def test_sizes_have_one_kind_of_unit_and_sums_beyond_the_step_are_explained(tab):
    tab.open("communication", "side_by_side")
    tab.shows("add up to 1.60 ms. The step loses only 800 us")
    tab.shows("from the last member's arrival to the last member's end")
    assert "all_reduce 2.0 MiB" in tab.text
    grid = tab.page.get_by_test_id("stDataFrame").first
    grid.scroll_into_view_if_needed()
    expect(grid).to_contain_text("size (MiB)")
    assert not re.search(r"\d ?[kKMG]B\b(?!/s)", tab.main.text_content())


def test_every_colour_is_in_its_legend(tab):
    unnamed = """charts => charts.flatMap(chart => {
        const named = new Set([...chart.querySelectorAll('.legendtext')].map(one => one.textContent));
        const filled = chart._fullData.filter(one => one.type == 'bar' || (one.fill ?? 'none') != 'none');
        return filled.map(one => one.name).filter(name => !named.has(name));
    })"""
    for name, run, query in (
        ("", "hostile", {}),
        ("timeline", "a_slow", {"ranks": 0}),
        ("history", "slowdown", {}),
    ):
        tab.open(name, run, **query)
        assert tab.chart().is_visible()
        assert tab.page.locator(".js-plotly-plot").evaluate_all(unnamed) == []


def test_hints_for_nsight_name_no_option_of_the_profiler(tab):
    tab.open("operators", "nsight", by="source_lines")
    tab.shows("A recording of Nsight Systems gives no Python stacks")
    assert "--" not in tab.text
    tab.open("history", "nsight")
    tab.shows("A recording of Nsight Systems gives no step log")


def test_the_tables_of_a_hung_run_open_on_its_ranks(tab):
    tab.open("tables", "hang")
    tab.shows("--show hang_ranks")
    expect(tab.page.get_by_test_id("stDataFrame")).to_be_visible()
    expect(tab.page.get_by_test_id("stAlertContentError")).to_have_count(0)


def test_zooming_the_flame_graph_brings_names(tab):
    tab.open("dispatch", rank=0)
    narrow = tab.page.locator(".iciclelayer .slice", has_text="aten::").last
    name = narrow.text_content()
    expect(narrow.locator("text.slicetext")).to_be_hidden()
    narrow.dispatch_event("click")
    named = tab.page.locator(".iciclelayer text.slicetext", has_text=name)
    expect(named.locator("visible=true")).not_to_have_count(0)


# Compare and What if


def test_a_comparison_keeps_its_second_run_and_names_both(tab):
    tab.open("compare", "hidden_loader")
    tab.choose("Compare with", "hostile")
    tab.shows("From hidden_loader (before) to hostile (after)")
    tab.go_to("History")
    tab.go_to("Compare")
    assert "From hidden_loader (before) to hostile (after)" in tab.text

    assert "Waiting for data fell from 400 us" in tab.text
    assert re.search("loader for 600 us.*stands still for 400 us of that time", tab.text, re.DOTALL)
    assert "also where the device was busy meanwhile" in tab.text
    causes = tab.page.get_by_test_id("stDataFrame").first
    causes.scroll_into_view_if_needed()
    expect(causes).to_contain_text("data loading")


def test_a_comparison_under_a_filter_equals_diff(tab):
    before, after = (tab.folder / "sweep" / name / "profilers" for name in SWEEP[:2])
    printed = json.loads(output_of("diff", before, after, "--ranks", 1, "--json"))
    tab.open("compare", before, after=after, ranks=1)
    tab.shows(printed["verdict"])
    assert "What changed" not in tab.text


def test_the_command_that_what_if_prints_gives_its_number(tab):
    tab.open("what-if", steps=2)
    tab.enter("Only on these ranks", "1")
    tab.enter("Compute speed", "13.0000001")
    command = tab.page.get_by_test_id("stCode")
    expect(command).to_contain_text("--steps 2 --compute-speedup 13.0000001 --on-ranks 1")
    predicted_us = json.loads(output_of(*shlex.split(command.inner_text())[1:], "--json"))[
        "predicted_step_us"
    ]
    expect(tab.page.get_by_test_id("stMetricValue").nth(1)).to_have_text(duration(predicted_us))
    assert tab.cut_off_texts() == []


def test_more_gpus_are_answered_by_throughput_and_messages_name_controls(tab):
    tab.open("what-if", "network", data_parallel=64)
    tab.shows("Give its bus bandwidth with “Bus bandwidth, GB/s”")
    assert "--" not in tab.text
    tab.enter("Bus bandwidth, GB/s", "100")
    first = tab.page.get_by_test_id("stMetric").first
    expect(first).to_contain_text("Throughput")
    assert 28 < float(first.inner_text().split()[1]) < 32  # of 32 times the ranks, with a little more waiting
    assert "Costs" not in tab.text


def test_the_curve_marks_the_best_and_the_recorded_count(tab):
    tab.open("what-if", "pipeline", curve="microbatches")
    assert [text for text in tab.chart().locator(".xtick").all_text_contents() if "recorded" in text] == [
        "4recorded"
    ]
    # With m microbatches the step goes as (m + 1) / m. So 1 takes 1.6 times today's, and is beyond the axis.
    points = tab.traces()[1]
    assert points["text"][-1].startswith("best") and points["text"][0] == "1.20 s"
    assert tab.chart().evaluate("chart => chart._fullLayout.yaxis.range[1]") < 1200


# History


def test_a_slowdown_leads_to_its_finding_and_any_logged_step_can_be_chosen(tab):
    tab.open("history", "slowdown")
    tab.shows("from 153 ms to 453 ms, which cost")
    tab.shows(
        "Window 2 recorded these steps. Its largest finding: The training loop waits for its data loader"
    )
    assert tab.cut_off_texts() == []
    tab.enter("Steps", "30-45")
    tab.shows("The chosen steps")
    assert tab.x_range() == [29.5, 45.5]
    tab.follow("See the finding", to="Overview")
    assert "data loader" in tab.text and tab.query["window"] == "2"
    tab.open("timeline", "slowdown", finding="data_loading")
    tab.shows("of window 2 on rank 0")


def test_a_page_waits_for_the_job_keeps_its_zoom_and_follows_the_next_one(tab):
    tab.open("history", "later")
    tab.shows("This page fills once a job writes its first steps")
    job = LiveJob(tab.folder / "later")
    job.run_steps(40, us=100_000)
    tab.comes_to_show("Every step of the job")
    with tab.redrawn():
        tab.drag(0.25, 0.5)
    expect(tab.page.get_by_role("button", name="Show all")).to_be_enabled()
    zoomed = tab.x_range()
    assert zoomed == pytest.approx([10, 21], abs=1.5)
    job.run_steps(30, us=500_000)
    tab.comes_to_show("Steps became 5.0x slower")
    assert tab.x_range() == zoomed
    job.end()

    tab.go_to("Overview")
    tab.shows("500 ms")
    collect_again(tab.folder / "later", steps=40, us=77_000)
    tab.comes_to_show("77.0 ms")
    assert "500 ms" not in tab.text


# Safety, and the HTML report


def test_the_browser_keeps_the_token_and_links_do_not_carry_it(tab, server):
    token = server[1].partition("token=")[2]
    tab.open("tables", "hostile", table="kernels")
    with tab.page.expect_download() as download:
        tab.page.get_by_test_id("stDownloadButton").get_by_text("CSV").locator("visible=true").click()
    assert token not in tab.page.url + tab.page.content() + tab.page.evaluate("document.cookie")

    with tab.page.context.browser.new_context() as colleague:
        page = colleague.new_page()
        assert page.goto(tab.page.url).status == 403
        expect(page.locator("body")).to_contain_text("needs its token")
        assert download.value.url.startswith(f"{tab.address}/media/")
        assert colleague.request.get(download.value.url).status == 403
        page.goto(f"{tab.page.url}&token={token}", wait_until="commit")
        page.wait_for_url(lambda url: "table=kernels" in url and token not in url, wait_until="commit")


def assert_inert(page, within):
    expect(page.locator(within)).to_contain_text("<img src=x onerror")
    assert page.locator(f"{within} :is(img, a[*|href*='127.0.0.1:9'])").count() == 0
    assert page.evaluate("window.hacked") is None


def test_names_stay_text_on_pages_and_in_downloads(tab):
    for name, run, query in (
        ("", "a_slow", {}),
        ("timeline", "hostile", {"search": "img"}),
        ("kernels", "hostile", {}),
    ):
        tab.open(name, run, **query)
        assert_inert(tab.page, "[data-testid=stMain]")
    with tab.page.expect_download() as download:
        tab.page.get_by_test_id("stDownloadButton").get_by_text("CSV").locator("visible=true").click()
    with open(download.value.path()) as file:
        assert f"'{HOSTILE}" in [row["full_name"] for row in csv.DictReader(file)]
    tab.page.get_by_test_id("stDataFrame").hover()
    expect(tab.page.get_by_role("button", name="Download as CSV")).to_have_count(0)


def test_the_html_report_draws_every_chart_offline_and_fits_a_phone(tab, tmp_path):
    report, errors = tmp_path / "report.html", []
    output_of("analyze", tab.folder / "hostile", "--html", report)
    with tab.page.context.new_page() as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(report.as_uri())
        assert page.locator(".chart.js-plotly-plot").count() == page.locator(".chart").count() > 10
        assert_inert(page, "body")
        assert errors == []
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        beyond = """texts => texts.filter(one => {
            const own = one.getBoundingClientRect(), chart = one.closest('.chart').getBoundingClientRect();
            return own.width && (own.left < chart.left - 1 || own.right > chart.right + 1);
        }).map(one => one.textContent)"""
        assert page.locator(".ytick text, .textpoint text, .legendtext").evaluate_all(beyond) == []
