"""Drives the dashboard's pages under Streamlit's AppTest."""

import json
from urllib.parse import parse_qsl

from streamlit.testing.v1 import AppTest
from streamlit.util import calc_hash

from tests.support.live_job import LiveJob


def _script(runs):
    from tracekit_app.shell import show

    show(runs, {"jobs": 1})


def open_page(page, *paths, **query):
    app = AppTest.from_function(_script, args=([[str(path)] for path in paths],), default_timeout=120)
    return _visit(app, page, query)


def _visit(app, page, query):
    app._page_hash = calc_hash(page)  # AppTest's `switch_page` knows only pages that are files.
    app.query_params.clear()
    app.query_params.update(query)
    assert not app.run().exception
    return app


def url_of(app):
    return {name: value if isinstance(value, str) else value[0] for name, value in app.query_params.items()}


def figures(app):
    return [json.loads(chart.proto.spec) for chart in app.get("plotly_chart")]


def links(app):
    """Each link's label, with the page and the settings that it leads to."""
    found = [link.proto for link in app.get("page_link")]
    return [(link.label, link.page, dict(parse_qsl(link.query_string))) for link in found]


def follow(app, label):
    """As a click on the first link with this label."""
    _, page, query = next(link for link in links(app) if link[0] == label)
    return _visit(app, page or "overview", query)


def said(app):
    texts = [one.value for kind in (app.info, app.error, app.warning) for one in kind]
    return " ".join(texts).replace("\\", "")


def guides(app):
    return " ".join(caption.value for caption in app.main.caption).replace("\\", "")


def collect_again(folder, steps, us):
    """As `collect` does, moves the earlier run aside and logs a new one."""
    earlier = list(folder.iterdir())
    (folder / "earlier/run_1").mkdir(parents=True)
    for path in earlier:
        path.rename(folder / "earlier/run_1" / path.name)
    job = LiveJob(folder)
    job.run_steps(steps, us)
    job.end()
