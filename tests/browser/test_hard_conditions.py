"""A proxy's prefix, a lost connection, a hidden tab, a token, and names that look like markup."""

import subprocess

from playwright.sync_api import expect

from tests.browser.charts import Chart
from tests.browser.proxy import prefix_proxy
from tests.browser.runs import add_run, button, healthy_rows, overflow_rows
from tests.support.server import STEPWATCH, clean_environment
from tests.support.waiting import wait_for

MARKUP = "<img src=x onerror=alert(1)><b>&amp;</b>"
SET_HIDDEN = """(hidden) => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""
TOKEN = "an-admin-token-for-this-test"


def test_pages_api_and_stream_work_under_a_path_prefix(page, server):
    run_id = add_run(server, healthy_rows(range(10)), name="behind a proxy")
    with prefix_proxy(server) as root:
        page.goto(f"{root}/runs/{run_id}")
        chart = Chart(page, "Reward")
        chart.wait_for_step("reward", 9)
        server.log(run_id, healthy_rows([10]))
        chart.wait_for_step("reward", 10)

        for name, path in [("Alerts", "alerts"), ("Rules", "rules"), ("Runs", "")]:
            page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()
            expect(page.get_by_role("heading", level=1)).to_have_text(name)
            assert page.url == f"{root}/{path}"
        page.get_by_label("Search runs").fill(run_id)
        page.get_by_role("link", name="behind a proxy").click()
        expect(page).to_have_url(f"{root}/runs/{run_id}")
        chart.wait_for_step("reward", 10)
        page.close()


def test_a_lost_connection_is_shown_and_the_page_catches_up(page, start_server, problems):
    problems.allow("net::ERR_")
    server = start_server()
    run_id = add_run(server, overflow_rows()[:100])
    page.goto(f"{server.url}/runs/{run_id}")
    chart = Chart(page, "Reward")
    chart.wait_for_step("reward", 99)

    server.kill()
    banner = page.get_by_text("Connection lost")
    expect(banner).to_be_visible()
    assert chart.steps("reward")[-1] == 99
    # Kept offline while the points arrive, so that no event about them can reach the page.
    page.context.set_offline(True)
    server.start()
    server.log(run_id, overflow_rows()[100:])
    page.context.set_offline(False)

    chart.wait_for_step("reward", 199)
    expect(page.get_by_role("region", name="Incident")).to_contain_text("Critical")
    expect(banner).to_have_count(0)


def test_a_hidden_tab_gives_up_its_stream_but_its_title_still_raises_the_alarm(page, start_server):
    server = start_server()
    run_id = add_run(server, overflow_rows()[:100], name="unwatched")
    page.clock.install()
    page.goto(server.url)
    expect(page.get_by_role("cell", name="Healthy")).to_be_visible()
    expect(page.get_by_text("Live", exact=True)).to_be_visible()

    page.evaluate(SET_HIDDEN, True)
    server.log(run_id, overflow_rows()[100:])
    page.clock.fast_forward("00:20")
    expect(page).to_have_title("(1 critical) Runs · Stepwatch")
    expect(page.get_by_role("cell", name="Healthy")).to_be_visible()

    page.evaluate(SET_HIDDEN, False)
    expect(page.get_by_role("cell", name="Critical")).to_be_visible()


def test_a_failed_load_says_why_and_recovers(page, server, problems):
    problems.allow("503")
    page.route(
        "**/api/v1/rules", lambda route: route.fulfill(status=503, json={"detail": "the disk is full"})
    )
    page.goto(f"{server.url}/rules")
    expect(page.get_by_role("main").get_by_role("alert")).to_contain_text("the disk is full")
    page.unroute("**/api/v1/rules")
    expect(page.get_by_role("heading", name="Built-in rules")).to_be_visible()


def test_a_link_survives_signing_in_and_a_reader_gets_no_controls(page, start_server, problems):
    problems.allow("401")
    server = start_server(STEPWATCH_TOKEN=TOKEN)
    run_id = add_run(server, overflow_rows(), name="guarded")
    create = [*STEPWATCH, "token", "create", "viewer", "--scope", "read", "--db", server.db]
    read_token = subprocess.run(
        create, env=clean_environment(), capture_output=True, text=True, check=True
    ).stdout

    def sign_in(token):
        page.get_by_label("Access token").fill(token)
        button(page, "Sign in").click()

    page.goto(f"{server.url}/runs/{run_id}?tab=details")
    sign_in("a-wrong-token")
    expect(page.get_by_role("alert")).to_contain_text("token")
    sign_in(TOKEN)
    button(page, "Edit").click()
    page.get_by_label("Name").fill("renamed")
    button(page, "Save").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("renamed")

    button(page, "Sign out").click()
    sign_in(read_token)
    expect(page.get_by_role("region", name="Incident")).to_be_visible()
    expect(page.get_by_role("region", name="Config")).to_be_visible()
    expect(button(page, "Edit").or_(button(page, "Acknowledge"))).to_have_count(0)


def test_names_stay_text_on_every_page(page, server):
    names = [MARKUP, "mean@1", "timing(s)/gen", "two words", "a//b", "x(%)", "损失", "__proto__", "a&b=c#d"]
    rows = [(step, metrics | dict.fromkeys(names, 1)) for step, metrics in overflow_rows()]
    texts = {
        "name": MARKUP,
        "project": MARKUP,
        "tags": [MARKUP],
        "notes": MARKUP,
        "environment": {"host": MARKUP},
    }
    run_id = add_run(server, rows, config={MARKUP: MARKUP}, **texts)
    other = add_run(server, healthy_rows(range(5)), config={MARKUP: 1})

    def expect_text_alone(path):
        page.goto(f"{server.url}/{path}")
        expect(page.get_by_role("main").get_by_text(MARKUP).locator("visible=true").first).to_be_visible()
        expect(page.locator("img, b")).to_have_count(0)

    comparison = f"compare?run={run_id}&run={other}&tab="
    for path in ["", "alerts", f"{comparison}config", f"{comparison}gains", f"runs/{run_id}?tab=details"]:
        expect_text_alone(path)

    button(page, "Charts").click()
    for name in names:
        chart = Chart(page, name)
        chart.card.scroll_into_view_if_needed()
        expect(chart.legend).to_have_text(f"{name}1")
    expect(page.locator("img, b")).to_have_count(0)

    # A level's label is the one text that Plotly itself draws.
    def relabel(route):
        watcher = {"rule": "r", "thresholds": [{"metric": "reward", "value": 0.5, "label": MARKUP}]}
        route.fulfill(json={"watchers": [watcher]})

    page.route("**/watchers", relabel)
    page.goto(f"{server.url}/runs/{run_id}?search=reward")
    assert wait_for(lambda: Chart(page, "Reward").drawn()["labels"]) == [f"{MARKUP}: 0.5"]
