"""A browser tab on the dashboard, driven as a user would."""

import re
from contextlib import contextmanager
from itertools import count
from urllib.parse import parse_qsl, urlencode, urlsplit

from playwright.sync_api import expect
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg

from tests.support.processes import wait_for
from tracekit_app.loading import REFRESH_SECONDS

# A chart learns its width in one frame, and is drawn to it in the next.
_STAYS_DRAWN = """async () => {
    const isDrawn = () =>
        document.querySelector('[data-test-script-state=notRunning]')
        && !document.querySelector('[data-testid=stSkeleton], [data-testid=stSpinner], [data-stale=true]')
        && [...document.querySelectorAll('.stPlotlyChart')].every(one => one.querySelector('.main-svg'));
    for (let frame = 0; frame < 2 && isDrawn(); frame++) await new Promise(requestAnimationFrame);
    return Boolean(isDrawn());
}"""
# As the browser's own history does. Loading the page anew would cost several times as much.
_GO = "url => { history.pushState({}, '', url); dispatchEvent(new PopStateEvent('popstate')); }"
# The timers that refresh a page go off only when a test says so, and never amid its clicks.
_HOLD_TIMERS = """period => {
    const [set, clear] = [setInterval, clearInterval];
    window.heldTimers = new Map();
    window.setInterval = (action, ms, ...rest) => {
        const timer = set(ms == period ? () => {} : action, ms, ...rest);
        if (ms == period) heldTimers.set(timer, action);
        return timer;
    };
    window.clearInterval = timer => { heldTimers.delete(timer); clear(timer); };
}"""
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
        self._requests = self._answered = 0  # for a run of the dashboard's script
        page.on("websocket", self._listen)
        page.add_init_script(f"({_HOLD_TIMERS})({1000 * REFRESH_SECONDS})")

    def _listen(self, socket):
        """Until the server answers, the old page looks as complete as the new one will."""

        def sent(frame):
            self._requests += BackMsg.FromString(frame).HasField("rerun_script")

        def received(frame):
            message = ForwardMsg.FromString(frame)
            if (
                message.HasField("script_finished")
                and message.script_finished != message.FINISHED_EARLY_FOR_RERUN
            ):
                self._answered = self._requests

        self._socket = socket
        socket.on("framesent", sent)
        socket.on("framereceived", received)

    @contextmanager
    def redrawn(self):
        """Around an action that has the server draw the page again. Waits until it has."""
        earlier = self._requests
        yield
        self.drawn(after=earlier)

    def open(self, name, run="a_slow", **query):
        """Each URL is new, so that it is never taken for a link that an earlier test left."""
        query |= {"run": self.folder / run, "visit": next(self._visits)}
        with self.redrawn():
            self.page.evaluate(_GO, f"{self.address}/{name}?{urlencode(query)}")

    def drawn(self, after=0):
        def is_drawn():
            while not after < self._answered == self._requests:
                self._socket.wait_for_event("framereceived")
            return self.page.evaluate(_STAYS_DRAWN) and self._answered == self._requests

        wait_for(is_drawn)
        assert self.page.get_by_test_id("stException").all_inner_texts() == []

    def shows(self, text):
        expect(self.main).to_contain_text(text)
        self.drawn()

    def comes_to_show(self, text):
        """By the page's own timers alone."""

        def has_come():
            for index in range(self.page.evaluate("heldTimers.size")):
                with self.redrawn():
                    self.page.evaluate(
                        "index => [...heldTimers.values()].at(index % heldTimers.size)()", index
                    )
            return text in self.text

        wait_for(has_come)

    @property
    def text(self):
        return self.main.inner_text()

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.page.url).query))

    def box(self, label):
        return self.page.get_by_role("textbox", name=label, exact=True)

    def enter(self, label, text):
        with self.redrawn():
            self.box(label).fill(text)
            self.page.keyboard.press("Enter")

    def choose(self, label, typed):
        with self.redrawn():
            self.page.get_by_role("combobox", name=label).fill(typed)
            self.page.get_by_role("option", name=typed).first.click()

    def press(self, label):
        with self.redrawn():
            self.page.get_by_role("button", name=label, exact=True).click()

    def follow(self, label, to):
        """Clicks the first such link, which leads to the page with the title `to`."""
        with self.redrawn():
            self.page.get_by_role("link", name=label).first.click()
        expect(self.page.get_by_role("heading", name=f"{to}:")).to_be_visible()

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
