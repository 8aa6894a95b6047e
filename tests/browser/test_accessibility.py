import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.charts import Chart
from tests.browser.runs import add_run, button, healthy_rows, overflow_rows
from tests.support.media import bins, lines, post, table
from tests.support.waiting import wait_for

AXE = Path(__file__).parents[2] / "node_modules" / "axe-core" / "axe.min.js"
SERIOUS = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .filter(({impact}) => impact === "serious" || impact === "critical")
    .map(({id, nodes}) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`)"""
NAVIGATE = """async (path) => {
    const { navigate } = await import(new URL("static/lib/address.js", document.baseURI));
    navigate(path);
}"""
PHONE = {"viewport": {"width": 375, "height": 800}, "has_touch": True}


@pytest.fixture(scope="module")
def axe():
    if not AXE.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("axe-core is not installed: run `npm ci`")
    return AXE.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "options", [{"color_scheme": "light"}, {"color_scheme": "dark", **PHONE}], ids=["light", "dark phone"]
)
def test_no_page_has_a_serious_fault_or_scrolls_sideways(new_page, start_server, axe, options):
    server = start_server()
    page = new_page(**options)
    page.add_init_script(axe)
    page.goto(server.url)

    def check():
        expect(page.locator(".skeleton")).to_have_count(0)
        assert page.evaluate(SERIOUS) == [], page.url
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url

    def scroll_to_drawn_chart():
        """On a phone the incident, once it has loaded, pushes the charts out of view, where none is drawn."""
        page.evaluate("document.querySelector('.chart')?.scrollIntoView({block: 'center'})")
        return page.locator(".main-svg").count()

    expect(page.get_by_text("Send your first run")).to_be_visible()
    check()

    broken = add_run(
        server, overflow_rows(), name="a long name " * 8, config={"seed": 1}, tags=["a"], total_steps=300
    )
    rows = [{"prompt": "Why?", "completion": "because " * 200, "reward": 1}]
    post(server, broken, table(100, rows), table(190, rows), bins(1, [0, 1], [2]), lines(["x" * 300]))
    fine = add_run(server, healthy_rows(range(50)), config={"seed": 2})
    server.api.post("/silences", json={"run": fine, "duration": 3600}).raise_for_status()
    comparison = f"compare?run={broken}&run={fine}"
    pages = {
        "./": ".sparkline",
        f"runs/{broken}": ".main-svg",
        f"runs/{broken}?tab=samples&row=0": "dialog .written",
        f"runs/{broken}?tab=samples": ".step-slider",
        f"runs/{broken}?tab=console&grep=xx": "samp",
        f"runs/{broken}?tab=details": ".settings",
        f"runs/{broken}?tab=watching": "td select",
        comparison: ".main-svg",
        f"{comparison}&tab=config": "td",
        f"{comparison}&tab=gains&bar=1": ".seeds",
        "alerts": ".incident-list",
        "alerts?tab=silences": "td",
        "rules": "td",
        "rules?new=true": ".field",
        "settings": ".state",
    }
    for path, sign_of_life in pages.items():
        page.evaluate(NAVIGATE, path)
        if sign_of_life == ".main-svg":
            wait_for(scroll_to_drawn_chart)
        page.locator(sign_of_life).first.wait_for()
        check()
    button(page, "Add a channel").click()
    check()


def test_the_theme_follows_the_system_until_it_is_switched_and_charts_follow_it(new_page, server):
    page = new_page(color_scheme="dark")
    page.goto(f"{server.url}/runs/{add_run(server, healthy_rows(range(5)))}")
    line = Chart(page, "Reward").card.locator(".js-line")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    dark = line.evaluate("path => path.style.stroke")

    button(page, "Switch theme").press("Enter")
    expect(line).not_to_have_css("stroke", dark)
    page.goto(server.url)
    expect(page.locator("html")).to_have_attribute("data-theme", "light")
