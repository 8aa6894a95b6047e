"""Reading and driving the dashboard's charts."""

from collections import defaultdict

from tests.support.waiting import wait_for

_READ = """element => element.data && {
    traces: element.data.map(({name, mode, x, y, fill}) => ({name, mode, x, y, fill})),
    xRange: element.layout.xaxis.range,
    yRange: element.layout.yaxis.range,
    shapes: element.layout.shapes,
    labels: [...element.querySelectorAll(".annotation-text")].map((label) => label.textContent),
}"""


class Chart:
    """The chart card with this title. Each read waits until Plotly has drawn it."""

    def __init__(self, page, title):
        self.page = page
        self.card = page.get_by_role("region", name=title, exact=True)
        self.area = self.card.get_by_role("application")
        self.legend = self.card.locator(".legend")
        self.tooltip = self.card.locator(".tooltip")
        self.scale = self.card.get_by_role("combobox")

    def drawn(self):
        return wait_for(lambda: self.card.locator(".plot").evaluate(_READ), "the chart to be drawn")

    def trace(self, name):
        """The first trace of this name, which for a line is its raw points."""
        return next((trace for trace in self.drawn()["traces"] if trace["name"] == name), None)

    def bold(self, name):
        """The points of the last trace of this name, which for a line is its average."""

        def find():
            traces = self.drawn()["traces"]
            return [trace for trace in traces if (trace["name"], trace["mode"]) == (name, "lines")]

        trace = wait_for(find, f"a line called {name}")[-1]
        return dict(zip(trace["x"], trace["y"], strict=True))

    def bands(self):
        """Each band's lowest and highest value by position."""
        found = []
        for trace in self.drawn()["traces"]:
            if trace.get("fill"):
                edges = defaultdict(list)
                for x, y in zip(trace["x"], trace["y"], strict=True):
                    edges[x].append(y)
                found.append({x: (min(ys), max(ys)) for x, ys in edges.items() if x is not None})
        return found

    def hover(self, share):
        self.area.scroll_into_view_if_needed()
        self.page.mouse.move(*self.point_at(share))
        return wait_for(self.tooltip.text_content, "a tooltip")

    def steps(self, name):
        return (self.trace(name) or {"x": []})["x"]

    def shapes(self, name):
        return [shape for shape in self.drawn()["shapes"] if shape["name"] == name]

    def wait_for_step(self, name, step):
        wait_for(lambda: self.steps(name)[-1:] == [step], f"{name} to reach step {step}")

    def wait_for_range(self, first, last):
        wait_for(lambda: self.drawn()["xRange"] == [first, last], f"the range {first} to {last}")

    def point_at(self, share):
        box = self.card.locator(".nsewdrag").bounding_box()
        return box["x"] + share * box["width"], box["y"] + box["height"] / 2

    def drag(self, start, end):
        """Select between two shares of the plot's width."""
        self.page.mouse.move(*self.point_at(start))
        self.page.mouse.down()
        self.page.mouse.move(*self.point_at(end), steps=4)
        self.page.mouse.up()
