"""Every page, under Streamlit's AppTest."""

import json
import re

import pytest

from tests.app.support import figures, follow, guides, open_page, said, url_of
from tests.support.handmade import HOSTILE, Handmade, late_rank
from tests.support.places import SAMPLES
from tests.support.simulator import DDP, Job, LostKernels, Model, Pipeline, SlowGpu, SlowHost, simulate
from tracekit.loaded import TABLES
from tracekit_app.pages import PAGES

SMALL = Model(layers=2, kernels=2)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    made = {
        name: tmp_path_factory.mktemp(name) for name in ("gpu", "pipeline", "single", "damaged", "hostile")
    }
    simulate(Job(DDP(3), SMALL, [SlowHost(40, ranks=[1], label="tokenise")], steps=3), made["gpu"])
    simulate(Job(Pipeline(2, 2, dp=10), SMALL, [SlowGpu(1.5, ranks=[13])], steps=1), made["pipeline"])
    simulate(Job(DDP(1), SMALL, steps=1), made["single"])
    files = simulate(Job(DDP(3), SMALL, [LostKernels(0, 1, ranks=[0])], steps=2), made["damaged"]).files
    files[1].write_bytes(files[1].read_bytes()[: files[1].stat().st_size * 2 // 3])
    files[2].write_text("not a trace")
    late_rank(made["hostile"], HOSTILE)
    return made | {"cpu": SAMPLES / "zero"}


# The pages that have no chart for an input, and a part of the reason that they give.
WITHOUT_CHART = {
    "pipeline": {"memory": "--memory"},
    "cpu": {"memory": "--memory"},
    "single": {"memory": "--memory", "communication": "no communication"},
    "damaged": {
        "memory": "--memory",
        "what-if": "cannot be replayed",
        "communication": "Device events are missing",
    },
}


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.parametrize("kind", WITHOUT_CHART)
def test_every_page_shows_charts_or_says_why_not(runs, kind, page):
    app = open_page(page, runs[kind], runs["gpu" if kind == "cpu" else "cpu"])
    not_collected = {} if kind == "cpu" else {"history": "--no-step-log", "source": "no Python stacks"}
    if reason := (not_collected | WITHOUT_CHART[kind]).get(page):
        assert reason in said(app)
    else:
        assert not app.error
        assert app.dataframe if page == "tables" else figures(app)
    assert ("simulated" in said(app)) == (kind != "cpu" or page == "compare")


def test_damage_is_reported(runs, tmp_path):
    assert "rank2" in said(open_page("overview", runs["damaged"]))
    (tmp_path / "trace.json").write_text("<html>")
    assert "web page" in open_page("timeline", tmp_path).error[0].value


def test_a_finding_leads_to_its_evidence(runs):
    app = open_page("overview", runs["gpu"], steps="2-3")
    assert "Rank 1" in app.subheader[0].value
    follow(app, "See the evidence")
    assert url_of(app) == {"run": str(runs["gpu"]), "cause": "excess", "rank": "1", "steps": "2-3"}
    assert app.dataframe[0].value["name"].tolist().count("tokenise") == 1


def test_filters_go_to_the_url_and_outlast_a_change_of_page(runs):
    app = open_page("kernels", runs["gpu"], search="gemm")
    assert app.dataframe[0].value["class"].unique().tolist() == ["gemm"]
    app.text_input(key="ranks").set_value("0,2").run()
    app.text_input(key="steps").set_value("2").run()
    follow(app, "Tables")
    assert url_of(app) == {"run": str(runs["gpu"]), "ranks": "0,2", "steps": "2"}
    assert app.dataframe[0].value[["rank", "step"]].to_numpy().tolist() == [[0, 2], [2, 2]]


def test_windows_can_be_chosen(tmp_path):
    for warmup in (1, 5):
        simulate(Job(DDP(2), SMALL, steps=2, warmup=warmup), tmp_path / f"iteration_{warmup}")
    assert "clock of its own" in said(open_page("timeline", tmp_path))
    app = open_page("tables", tmp_path, steps="1")
    app.selectbox(key="window").set_value(2).run()
    assert set(app.dataframe[0].value["step"]) == {5, 6}


@pytest.mark.parametrize(
    ("query", "remedy"), [({"ranks": "9"}, "Choose among 0-2"), ({"steps": "a"}, "0,4-7")]
)
def test_a_wrong_filter_names_its_remedy(runs, query, remedy):
    app = open_page("overview", runs["gpu"], **query)
    assert remedy in app.error[0].value
    assert app.text_input(key=next(iter(query))).value == next(iter(query.values()))


@pytest.mark.parametrize("ms", ["x", "nan_inf", "5_1", "-9_-8", "1e30_1e31"])
def test_nonsense_in_the_url_does_no_harm(runs, ms):
    assert figures(open_page("timeline", runs["gpu"], ms=ms, window="7"))


def test_zooming_narrows_the_timeline(runs):
    app = open_page("timeline", runs["hostile"], ms="0.3_1.2")
    next(button for button in app.button if button.label == "Zoom in").click().run()
    assert figures(app)[0]["layout"]["xaxis"]["range"] == pytest.approx([0.6, 0.9])


def test_what_if_replays(runs):
    app = open_page("what-if", runs["hostile"])
    app.text_input(key="comm").set_value("2").run()
    assert [metric.value for metric in app.metric] == ["100 us (10%)", "900 us", "1.00 ms", "1.00 ms"]
    app.text_input(key="pattern").set_value("(").run()
    assert "no regular expression" in app.error[0].value


def test_many_ranks_are_sampled_with_the_slow_one_among_them(runs):
    everyone, lanes, *_ = figures(open_page("timeline", runs["pipeline"]))
    assert everyone["data"][0]["type"] == "heatmap"
    shown = re.findall(r"rank (\d+)", " ".join(lanes["layout"]["yaxis"]["ticktext"]))
    assert "13" in shown
    assert len(shown) < 10
    for way in ("host", "stage", "dp group"):
        assert (
            figures(open_page("ranks", runs["pipeline"], group=way))[0]["layout"]["yaxis"]["title"]["text"]
            == way
        )


def test_memory_is_drawn_where_it_was_recorded(tmp_path):
    gib = 2**30
    trace = Handmade(1, 2).steps(0, 1000, 2000).op("aten::mm", 10, 90).kernel(50, 100, 700)
    trace.allocate(20, 64, gib, 3 * gib, reserved=-1).allocate(500, 64, -gib, 2 * gib, reserved=-1)
    trace.write(late_rank(tmp_path))  # in rank 1's place, so that rank 0 has no memory events
    over_time, at_peak = figures(open_page("memory", tmp_path))
    assert over_time["layout"]["annotations"][0]["text"] == "3.0 GiB"
    assert at_peak["data"][0]["text"] == ["2.0 GiB", "1.0 GiB"]


def test_every_table_is_shown_or_says_what_it_needs(runs):
    app = open_page("tables", runs["hostile"])
    for name, table in TABLES.items():
        assert not app.selectbox(key="table").set_value(name).run().exception
        captions = " ".join(caption.value.replace("\\", "") for caption in app.caption)
        assert (table.description if app.dataframe else table.needs) in captions
        assert all(f"`{column}`" in app.markdown[-1].value for column in table.columns)


def test_no_chart_takes_a_name_for_markup(runs):
    charts = [json.dumps(figures(open_page(page, runs["hostile"], runs["gpu"]))) for page in PAGES]
    assert sum("&lt;img" in chart for chart in charts) >= 5
    assert not any(tag in chart for chart in charts for tag in ("<img", "<a ", "</script"))


def test_the_overview_gives_the_rate_for_a_size_of_step(runs):
    app = open_page("overview", runs["hostile"], tokens="4096")  # in steps of 1 ms
    assert any("4,096,000 tokens per second" in text.value for text in app.markdown)
    assert "is not a number" in open_page("overview", runs["hostile"], samples="many").error[0].value


def test_gloos_waits_do_not_lead_the_top_kernels():
    top, *_ = figures(open_page("kernels", SAMPLES / "pipeline_1f1b"))
    names = top["layout"]["yaxis"]["ticktext"]
    assert "aten::mm" in names and not any("gloo" in name for name in names)


def test_a_pipeline_stands_on_the_page_of_its_communication(runs):
    assert "Bubble by stage" in [
        one.value.strip("*") for one in open_page("communication", runs["pipeline"]).markdown
    ]


def test_where_the_hours_go_is_drawn():
    hours, *_ = figures(open_page("history", SAMPLES / "distill"))
    assert {"start-up", "training steps", "evaluation"} <= set(hours["layout"]["yaxis"]["ticktext"])


def test_useful_work_is_drawn_against_needless_work():
    split, *_ = figures(open_page("overview", SAMPLES / "distill"))
    assert {"trains the model, at most", "unused results", "padding"} <= {
        bar.get("name") for bar in split["data"]
    }


def test_a_healthy_job_has_no_rank_that_the_others_wait_for(tmp_path):
    simulate(Job(DDP(4), SMALL, steps=2), tmp_path)
    assert "No rank holds the others up" in guides(open_page("overview", tmp_path))


def test_a_flat_curve_has_its_best_point_at_the_recorded_value():
    """All gradients of the sample take 1 MiB, and so fit into any bucket."""
    curve, *_ = figures(open_page("what-if", SAMPLES / "ddp_slow_rank", curve="bucket_mb"))
    (texts,) = [trace["text"] for trace in curve["data"] if "text" in trace]
    ticks = curve["layout"]["xaxis"]["ticktext"]
    assert ["recorded" in tick for tick in ticks] == ["best" in (text or "") for text in texts]
