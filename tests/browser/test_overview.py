import re

from playwright.sync_api import expect

from tests.browser.runs import add_run, button, healthy_rows, overflow_rows
from tests.support.server import new_id


def run_names(page):
    return page.locator(".runs td.name a")


def test_the_first_run_replaces_the_guide_and_its_trouble_reaches_the_tab(page, start_server):
    server = start_server()
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(server.url)
    expect(page.get_by_role("heading", name="Send your first run")).to_be_visible()
    expect(page.get_by_text(f"curl {server.url}/api/v1/runs/first/points")).to_be_visible()
    calm_icon = page.locator("link[rel=icon]").get_attribute("href")

    broken = add_run(server, overflow_rows()[:100], name="will break", total_steps=400)
    add_run(server, healthy_rows(range(50)), name="fine")
    expect(run_names(page)).to_have_text(["fine", "will break"])
    expect(page).to_have_title("Runs · Stepwatch")

    server.log(broken, overflow_rows()[100:])
    expect(run_names(page)).to_have_text(["will break", "fine"])
    worst = page.locator(".runs tbody tr").first
    expect(worst).to_contain_text("Critical")
    expect(worst).to_contain_text(server.get(f"/runs/{broken}")["worst_alert"]["title"])
    expect(worst).to_contain_text("199 / 400")
    expect(worst.locator(".sparkline").first).to_be_visible()
    expect(page).to_have_title("(1 critical) Runs · Stepwatch")
    assert page.locator("link[rel=icon]").get_attribute("href") != calm_icon

    server.api.delete(f"/runs/{broken}").raise_for_status()
    expect(run_names(page)).to_have_text(["fine"])
    expect(page).to_have_title("Runs · Stepwatch")
    assert not [url for url in requested if "plotly" in url]


def test_filters_and_order_survive_a_reload_and_a_selection_opens_a_comparison(page, server):
    project = new_id()
    for name, rate, tags, status in [
        ("seed 10", 0.001, ["long"], "running"),
        ("seed 2", 0.001, [], "finished"),
        ("baseline", 0.01, ["long"], "running"),
    ]:
        add_run(server, name=name, project=project, config={"optim": {"lr": rate}}, tags=tags, status=status)
    page.goto(server.url)
    page.get_by_label("Project", exact=True).select_option(project)
    button(page, "Run").click()
    expect(run_names(page)).to_have_text(["baseline", "seed 2", "seed 10"])

    page.keyboard.press("/")
    page.keyboard.type("optim.lr=1e-3")
    expect(run_names(page)).to_have_text(["seed 2", "seed 10"])
    page.reload()
    expect(run_names(page)).to_have_text(["seed 2", "seed 10"])
    page.get_by_label("Status", exact=True).select_option("running")
    expect(run_names(page)).to_have_text(["seed 10"])
    page.get_by_label("Search runs").fill("optim.lr>1")
    expect(page.get_by_text("No runs match")).to_be_visible()

    page.get_by_label("Search runs").fill("")
    page.get_by_label("Tag", exact=True).select_option("long")
    page.get_by_label("Select all runs shown").check()
    page.get_by_role("link", name="Compare 2 runs").click()
    expect(page).to_have_url(re.compile(r"/compare\?run=.+&run="))
    expect(page.get_by_role("list", name="Compared runs").get_by_role("link")).to_have_text(
        ["baseline", "seed 10"]
    )
    page.go_back()
    expect(run_names(page)).to_have_text(["baseline", "seed 10"])
