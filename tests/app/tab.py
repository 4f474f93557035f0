"""A browser tab on the dashboard, driven as a user would."""

import re
from itertools import count
from urllib.parse import parse_qsl, urlencode, urlsplit

from playwright.sync_api import expect

_DRAWN = """() =>
    document.querySelector('[data-test-script-state=notRunning]')
    && !document.querySelector('[data-testid=stSkeleton], [data-testid=stSpinner], [data-stale=true]')
    && [...document.querySelectorAll('.stPlotlyChart')].every(one => one.querySelector('.main-svg'))
"""
# As the browser's own history does. Loading the page anew would cost several times as much.
_GO = """url => new Promise(started => {
    const attributeFilter = ['data-test-script-state'];
    new MutationObserver(started).observe(document.body, {subtree: true, attributeFilter});
    history.pushState({}, '', url);
    dispatchEvent(new PopStateEvent('popstate'));
})"""
_CUT_OFF = """main => [...main.querySelectorAll('p, div, span, a')]
    .filter(one => !one.closest('.stPlotlyChart, .stDataFrame') && one.clientWidth > 1 && one.innerText)
    .filter(one => one.scrollWidth > one.clientWidth + 1 && getComputedStyle(one).overflowX != 'visible')
    .map(one => one.innerText)
"""


class Tab:
    def __init__(self, page, address, folder):
        self.page, self.address, self.folder = page, address, folder
        self.main, self.sidebar = page.get_by_test_id("stMain"), page.get_by_test_id("stSidebar")
        self._visits = count()

    def open(self, name, run="a_slow", **query):
        """Each URL is new, so that it is never taken for a link that an earlier test left."""
        query |= {"run": self.folder / run, "visit": next(self._visits)}
        self.page.evaluate(_GO, f"{self.address}/{name}?{urlencode(query)}")
        self.drawn()

    def drawn(self):
        self.page.wait_for_function(_DRAWN, polling=50)
        assert self.page.get_by_test_id("stException").all_inner_texts() == []

    def shows(self, text):
        expect(self.main).to_contain_text(text)
        self.drawn()

    @property
    def text(self):
        return self.main.inner_text()

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.page.url).query))

    def box(self, label):
        return self.page.get_by_role("textbox", name=label, exact=True)

    def enter(self, label, text):
        self.box(label).fill(text)
        self.page.keyboard.press("Enter")

    def choose(self, label, typed):
        self.page.get_by_role("combobox", name=label).fill(typed)
        self.page.get_by_role("option", name=typed).first.click()

    def press(self, label):
        self.page.get_by_role("button", name=label, exact=True).click()

    def follow(self, label, to):
        """Clicks the first such link, which leads to the page with the title `to`."""
        self.page.get_by_role("link", name=label).first.click()
        expect(self.page.get_by_role("heading", name=f"{to}:")).to_be_visible()
        self.drawn()

    def go_to(self, title):
        self.follow(title, to=title)

    def chart(self, index=0):
        return self.page.locator(".js-plotly-plot").nth(index)

    def x_range(self, index=0):
        return self.chart(index).evaluate("chart => chart._fullLayout.xaxis.range")

    def traces(self, index=0):
        """As drawn, with `None` for a gap in a line. `shares` are the densities that its hovers give."""
        plain = """chart => chart._fullData.map(one => ({
            name: one.name, type: one.type, hovertext: one.hovertext,
            x: [...(one.x ?? [])].map(x => isNaN(x) ? null : x), text: one.text}))"""
        traces = self.chart(index).evaluate(plain)
        for trace in traces:
            hovers = [
                text for one in traces if one["name"] == trace["name"] for text in one["hovertext"] or []
            ]
            trace["shares"] = [float(share) / 100 for share in re.findall(r"([\d.]+)% of the", str(hovers))]
        return traces

    def drag(self, start, end, handle=".nsewdrag"):
        """Across the first chart, between two shares of its width."""
        self.page.locator(".nsewdrag").first.scroll_into_view_if_needed()
        box = self.page.locator(handle).first.bounding_box()
        left, width, y = box["x"], box["width"], box["y"] + box["height"] / 2
        self.page.mouse.move(left + start * width, y)
        self.page.mouse.down()
        self.page.mouse.move(left + end * width, y, steps=3)
        self.page.mouse.up()

    def cut_off_texts(self):
        return self.main.evaluate(_CUT_OFF)
