"""Drives the dashboard's pages under Streamlit's AppTest."""

import json

from streamlit.testing.v1 import AppTest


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
