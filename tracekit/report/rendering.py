"""Fills our HTML templates. Everything that goes into one is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from tracekit.text import duration, printable


def _prose(text: str) -> Markup:
    """What stands in backticks is shown as code."""
    parts = printable(text).split("`")
    return Markup("").join(
        Markup("<code>{}</code>").format(part) if index % 2 else escape(part)
        for index, part in enumerate(parts)
    )


_TEMPLATES = Environment(
    loader=PackageLoader("tracekit.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters.update(prose=_prose, duration=duration)


def rendered(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)
