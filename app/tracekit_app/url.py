"""Controls whose values live in the page's URL, so that any view can be bookmarked and shared."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import streamlit as st

Option = TypeVar("Option")

FILTERS = ("run", "window", "steps", "ranks")  # shared by all pages
TIED_TO_STEPS = ("ms", "step")  # the timeline's range and the pipeline's step


def register(pages: Mapping[str, Any]) -> None:
    """`pages` holds Streamlit's page for each name that `link` may be given."""
    st.session_state["pages"] = pages


def link(page: str, label: str, settings: Mapping[str, str], icon: str | None = None) -> None:
    """A link that keeps the filters, unless `settings` gives them another value, or an empty one."""
    filters = {name: st.query_params.get(name, "") for name in FILTERS}
    query = {name: value for name, value in {**filters, **settings}.items() if value}
    st.page_link(st.session_state["pages"][page], label=label, icon=icon, query_params=query)


def remember_settings(page: str) -> None:
    settings = {name: value for name, value in st.query_params.to_dict().items() if name not in FILTERS}
    st.session_state[_settings_key(page)] = settings


def remembered_settings(page: str) -> dict[str, str]:
    return dict(st.session_state.get(_settings_key(page), {}))


def _settings_key(page: str) -> str:
    return f"settings of {page} for {st.query_params.get('run')}"


def put(name: str, text: str) -> None:
    if not text:
        st.query_params.pop(name, None)
    elif st.query_params.get(name) != text:
        st.query_params[name] = text


def bound(
    name: str, value: Any, spell: Callable[[Any], str] = str, resets: Collection[str] = ()
) -> dict[str, Any]:
    """The arguments that give a widget its value, and write any change to the URL.

    A change drops the settings in `resets`, which would no longer apply.
    """

    def changed() -> None:
        new_value = st.session_state[name]
        dropped = {*resets, name}
        query = {key: text for key, text in st.query_params.to_dict().items() if key not in dropped}
        if new_value is not None and spell(new_value):
            query[name] = spell(new_value)
        st.query_params.from_dict(query)

    st.session_state[name] = value
    return {"key": name, "on_change": changed}


def choice(
    label: str,
    name: str,
    options: Sequence[Option],
    default: Option | None = None,
    title: Callable[[Option], str] = str,
    resets: Collection[str] = (),
) -> Option:
    """A select box. If the URL names no option, the box shows the default, or else the first."""
    fallback = default if default is not None and default in options else options[0]
    value = next((one for one in options if str(one) == st.query_params.get(name)), fallback)
    st.selectbox(label, options, format_func=title, **bound(name, value, resets=resets))
    return value


def text(
    label: str, name: str, placeholder: str, hint: str | None = None, resets: Collection[str] = ()
) -> str:
    value = st.query_params.get(name, "")
    st.text_input(label, placeholder=placeholder, help=hint, **bound(name, value, resets=resets))
    return value.strip()


def switch(label: str, name: str, hint: str | None = None) -> bool:
    value = st.query_params.get(name) == "1"
    st.toggle(label, help=hint, **bound(name, value, spell=lambda on: "1" if on else ""))
    return value
