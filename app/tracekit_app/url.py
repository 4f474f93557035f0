"""Controls whose values live in the page's URL, so that any view can be bookmarked and shared."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import streamlit as st

Option = TypeVar("Option")

FILTERS = ("run", "window", "steps", "ranks")  # shared by all pages


def go_to(settings: Mapping[str, str], keep: Sequence[str] = FILTERS) -> None:
    st.query_params.from_dict(
        {name: st.query_params[name] for name in keep if name in st.query_params} | {**settings}
    )


def put(name: str, text: str) -> None:
    if text:
        st.query_params[name] = text
    else:
        st.query_params.pop(name, None)


def bound(
    name: str, value: Any, spell: Callable[[Any], str] = str, keep: Sequence[str] | None = None
) -> dict[str, Any]:
    """The arguments that give a widget its value, and write any change to the URL.

    With `keep`, a change drops all other settings, which would no longer apply.
    """

    def changed() -> None:
        text = spell(st.session_state[name])
        if keep is None:
            put(name, text)
        else:
            go_to({name: text} if text else {}, keep)

    st.session_state[name] = value
    return {"key": name, "on_change": changed}


def among(name: str, options: Sequence[Option], default: Option) -> Option:
    """The option that the URL names. Anything else in it is ignored."""
    text = st.query_params.get(name)
    return next(
        (option for option in options if str(option) == text), default if default in options else options[0]
    )


def choice(
    label: str,
    name: str,
    options: Sequence[Option],
    default: Option | None = None,
    title: Callable[[Option], str] = str,
    keep: Sequence[str] | None = None,
) -> Option:
    value = among(name, options, options[0] if default is None else default)
    st.selectbox(label, options, format_func=title, **bound(name, value, keep=keep))
    return value


def text(label: str, name: str, placeholder: str, hint: str | None = None) -> str:
    value = st.query_params.get(name, "")
    st.text_input(label, placeholder=placeholder, help=hint, **bound(name, value))
    return value.strip()


def switch(label: str, name: str) -> bool:
    value = st.query_params.get(name) == "1"
    st.toggle(label, **bound(name, value, lambda on: "1" * on))
    return value


def factor(label: str, name: str, default: float = 1) -> float:
    options = [0.5, 0.75, 1, 1.1, 1.25, 1.5, 2, 3, 4, 10]
    value = among(name, options, default)
    st.select_slider(
        label, options, format_func=lambda by: f"{by:g}x", **bound(name, value, lambda by: f"{by:g}")
    )
    return value
