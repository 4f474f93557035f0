"""Controls whose values live in the page's URL, so that any view can be bookmarked and shared.

The browser's URL and links lag one round trip behind an edit. So the session keeps the newest settings, and
`arrive` decides at the start of each run whether those or the browser's count.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import streamlit as st

Option = TypeVar("Option")
Settings = dict[str, str]

FILTERS = ("run", "window", "steps", "ranks")  # shared by all pages
TIED_TO_STEPS = ("ms", "step", "finding", "event", "zoom")  # these point into the chosen steps


@dataclass
class _Tab:
    pages: Mapping[str, Any] = field(default_factory=dict)  # Streamlit's, by name
    page: str = ""
    settings: Settings = field(default_factory=dict)
    is_edited: bool = False  # by a control, since the last run began
    # The links drawn during this stay on the page, by their page and URL, with what each sets itself.
    links: dict[tuple[str, frozenset[tuple[str, str]]], Settings] = field(default_factory=dict)
    outdated_link: Settings | None = None  # that led here; the browser may send it more than once
    left_with: dict[tuple[str, str], Settings] = field(default_factory=dict)  # by page and run


def _tab() -> _Tab:
    tab: _Tab = st.session_state.setdefault("tab", _Tab())
    return tab


def arrive(page: str, pages: Mapping[str, Any]) -> None:
    """Settles the URL. `pages` holds Streamlit's page for each name that `link` may be given."""
    tab, sent = _tab(), st.query_params.to_dict()
    if page != tab.page:
        own = {name: text for name, text in tab.settings.items() if name not in FILTERS}
        tab.left_with[tab.page, tab.settings.get("run", "")] = own
        followed = tab.links.get((page, frozenset(sent.items())))
        tab.settings, tab.links = sent if followed is None else _with_filters(followed), {}
        tab.outdated_link = sent if sent != tab.settings else None
    elif not tab.is_edited and sent != tab.outdated_link:
        tab.settings = sent
    tab.pages, tab.page, tab.is_edited = pages, page, False
    if tab.settings != sent:
        st.query_params.from_dict(tab.settings)


def _with_filters(settings: Mapping[str, str]) -> Settings:
    filters = {name: _tab().settings.get(name, "") for name in FILTERS}
    return {name: text for name, text in {**filters, **settings}.items() if text}


def link(page: str, label: str, settings: Mapping[str, str], icon: str | None = None) -> None:
    """A link to another page. It keeps the filters, unless `settings` gives them a value, or an empty one."""
    query = _with_filters(settings)
    _tab().links[page, frozenset(query.items())] = dict(settings)
    st.page_link(_tab().pages[page], label=label, icon=icon, query_params=query)


def remembered_settings(page: str) -> Settings:
    """The page's own settings when it was last left, for the same run."""
    return _tab().left_with.get((page, _tab().settings.get("run", "")), {})


def edit(settings: Mapping[str, str]) -> None:
    """For a control's callback. An empty text drops the setting."""
    tab = _tab()
    tab.settings = {name: text for name, text in {**tab.settings, **settings}.items() if text}
    tab.is_edited = True


def is_edited() -> bool:
    """Whether an edit still waits for `arrive`, which a fragment's own run does not reach."""
    return _tab().is_edited


def put(name: str, text: str) -> None:
    """While a page is drawn, makes the URL say what it shows. An empty text drops the setting."""
    if not text:
        _tab().settings.pop(name, None)
        st.query_params.pop(name, None)
    elif st.query_params.get(name) != text:
        _tab().settings[name] = st.query_params[name] = text


def bound(
    name: str, value: Any, spell: Callable[[Any], str] = str, resets: Collection[str] = ()
) -> dict[str, Any]:
    """The arguments that give a widget its value, and write any change to the URL.

    A change drops the settings in `resets`, which would no longer apply.
    """

    page = _tab().page

    def changed() -> None:
        new_value = st.session_state[name]
        text = "" if new_value is None else spell(new_value)
        if _tab().page == page or name in FILTERS:  # Streamlit also calls it for a page that was just left.
            edit(dict.fromkeys(resets, "") | {name: text})

    st.session_state[name] = value
    return {"key": name, "on_change": changed}


def select(
    label: str, name: str, titles: Mapping[Option, str], value: Option | None, resets: Collection[str] = ()
) -> None:
    """A select box, which is empty for None. The browser tells options apart only by their titles."""
    seen: Counter[str] = Counter()
    distinct = {}
    for option, title in titles.items():
        seen[title] += 1
        distinct[option] = f"{title} ({seen[title]})" if seen[title] > 1 else title
    index = None if value is None else 0
    binding = bound(name, value, resets=resets)
    st.selectbox(label, list(titles), index=index, format_func=distinct.__getitem__, **binding)


def choice(
    label: str,
    name: str,
    options: Sequence[Option],
    default: Option | None = None,
    title: Callable[[Option], str] = str,
    resets: Collection[str] = (),
) -> Option:
    """A select box. If the URL names no option, the box shows the default, or else the first."""
    value = next((one for one in options if str(one) == st.query_params.get(name)), None)
    if value is None:
        put(name, "")
        value = default if default is not None and default in options else options[0]
    select(label, name, {one: title(one) for one in options}, value, resets)
    return value


def text(
    label: str, name: str, placeholder: str, hint: str | None = None, resets: Collection[str] = ()
) -> str:
    value = st.query_params.get(name, "")
    st.text_input(label, placeholder=placeholder, help=hint, **bound(name, value, resets=resets))
    return value.strip()


def switch(label: str, name: str, hint: str | None = None) -> bool:
    value = st.query_params.get(name) == "1"
    st.toggle(label, help=hint, wrap=True, **bound(name, value, spell=lambda on: "1" if on else ""))
    return value


def number_range(name: str) -> tuple[float, float] | None:
    """A setting such as `80_95.5`; None if it is absent or has another form."""
    try:
        low, high = map(float, st.query_params.get(name, "").split("_"))
    except ValueError:
        return None
    return (low, high) if math.isfinite(low + high) else None
