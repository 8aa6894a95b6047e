import csv
import re
import statistics
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.browser.runs import add_run, button, healthy_rows, overflow_rows
from tests.support.client import run_script
from tests.support.server import new_id


def run_names(page):
    return page.locator(".runs td.name a")


def test_the_first_run_replaces_the_guide_and_its_trouble_reaches_the_tab(page, start_server, tmp_path):
    server = start_server()
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(server.url)
    expect(page.get_by_role("heading", name="Send your first run")).to_be_visible()
    expect(page.get_by_text(f"curl {server.url}/api/v1/runs/first/points")).to_be_visible()
    calm_icon = page.locator("link[rel=icon]").get_attribute("href")

    expect(page.get_by_text("pip install")).to_be_visible()
    run_script(
        tmp_path,
        page.get_by_role("region", name="Log from Python").locator("pre").inner_text(),
        STEPWATCH_URL=server.url,
    )
    expect(page.locator(".runs tbody tr")).to_contain_text(["Finished"])
    expect(page.get_by_role("cell", name="Healthy")).to_be_visible()
    server.api.delete(f"/runs/{server.get('/runs')['runs'][0]['id']}").raise_for_status()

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
    assert not [url for url in requested if "plotly.min" in url]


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


# The last reward of each learning rate's seeds.
FINALS = {0.0001: [300, 320, 340], 0.0003: [950, 910, 880], 0.001: [600, 640, 500]}


@pytest.fixture(scope="module")
def sweep(server):
    project = new_id()
    for rate, finals in FINALS.items():
        for seed, final in enumerate(finals):
            rows = [(0, {"reward": 1000 + seed, "mystery": 1}), (1, {"reward": final})]
            config = {"optim": {"lr": rate}, "seed": seed, "gamma": 0.99, "output_dir": f"/runs/{final}"}
            name = f"a-very-long-name-that-every-run-of-the-sweep-shares-{final}"
            add_run(server, rows, project=project, name=name, config=config, group="sweep")
    return SimpleNamespace(project=project, url=f"{server.url}/?project={project}")


def column(page, field):
    return page.locator(f'.runs td[data-key="{field}"]')


def test_a_sweep_is_ranked_filtered_and_exported_by_its_columns(page, sweep):
    page.goto(sweep.url)
    expect(page.locator(".runs th.chosen")).to_have_text(["optim.lr", "seed", "reward"])
    button(page, "reward").click()
    ranked = sorted((final for finals in FINALS.values() for final in finals), reverse=True)
    expect(column(page, "metric:reward")).to_have_text(list(map(str, ranked)))
    tail = run_names(page).first.locator(".both-ends > span").last
    assert tail.inner_text().endswith("950")
    assert tail.evaluate("tail => tail.scrollWidth <= tail.clientWidth"), "the end of the name is not clipped"

    button(page, "Columns").click()
    page.get_by_label("reward max").check()
    page.get_by_role("dialog").get_by_label("gamma").check()
    button(page, "Done").click()
    page.get_by_label("Search runs").fill("reward>900 LR = 3e-4")
    expect(column(page, "max:reward")).to_have_text(["1,000", "1,001"])
    expect(column(page, "config:gamma")).to_have_text(["0.99", "0.99"])
    expect(button(page, "2 healthy")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    assert [(row["metric:reward"], row["max:reward"]) for row in rows] == [
        ("950.0", "1000.0"),
        ("910.0", "1001.0"),
    ]

    page.get_by_label("Search runs").fill("rewrad>1")
    expect(page.get_by_text("No run has a config key or a metric called rewrad")).to_be_visible()


def test_groups_and_the_plot_show_true_means_and_a_saved_view_brings_them_back(new_page, sweep):
    page = new_page()
    page.goto(sweep.url)
    button(page, "Group").click()
    page.get_by_role("dialog").get_by_label("Group", exact=True).check()
    page.get_by_role("dialog").get_by_label("optim.lr").check()
    button(page, "Done").click()
    button(page, "Plot").click()
    button(page, "Views").click()
    page.get_by_label("Save this view as").fill(f"<b>{sweep.project}")
    button(page, "Save").click()
    shared = page.get_by_role("link", name=f"<b>{sweep.project}").get_attribute("href")

    page = new_page()
    page.goto(shared)
    means = list(map(statistics.mean, FINALS.values()))
    spreads = [
        f"{mean:.4g} ± {statistics.stdev(finals):.2g}"
        for mean, finals in zip(means, FINALS.values(), strict=True)
    ]
    expect(page.locator(".groups td.figure")).to_contain_text(spreads)
    expect(page.get_by_text("A bar is the mean")).to_be_visible()
    dots, bars = page.locator(".sweep-canvas").evaluate(
        "plot => plot.data.map(({x, y}) => x.map((x, i) => [x, y[i]]))"
    )
    assert sorted(dots) == sorted([rate, final] for rate, finals in FINALS.items() for final in finals)
    assert dict(bars) == pytest.approx(dict(zip(FINALS, means, strict=True)))

    page.get_by_role("link", name="3 runs").nth(1).click()
    expect(column(page, "metric:reward")).to_have_text(["880", "910", "950"])


def test_a_long_live_list_is_paged_keeps_its_place_and_fetches_only_what_it_shows(new_page, server):
    project, page = new_id(), new_page(viewport={"width": 1440, "height": 1900})
    ids = [add_run(server, [(0, {"reward": n})], project=project, name=f"n{n}") for n in range(54)]
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(f"{server.url}/?project={project}&sort=name")
    expect(run_names(page)).to_have_count(50)
    expect(page.locator(".runs tbody tr").nth(29).locator(".sparkline")).to_be_visible()
    server.log(ids[0], [(1, {"reward": 77})])
    expect(column(page, "metric:reward").first).to_have_text("77")
    assert all("limit=50" in url for url in fetched if "/api/v1/runs?" in url)
    assert not [url for url in fetched if ids[-1] in url]

    page.get_by_label("Select n1", exact=True).check()
    run_names(page).last.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    run_names(page).last.click()
    expect(page.get_by_role("heading", name="n49")).to_be_visible()
    page.go_back()
    page.wait_for_function("place => place > 0 && Math.abs(scrollY - place) < 2", arg=place)

    button(page, "Next").click()
    expect(run_names(page)).to_have_text(["n50", "n51", "n52", "n53"])
    expect(page.get_by_text("51 to 54 of 54")).to_be_visible()
    page.get_by_label("Select all runs shown").check()
    expect(page.get_by_role("link", name="Compare 5 runs")).to_be_visible()
    button(page, "Previous").click()
    expect(run_names(page)).to_have_count(50)


def test_archived_runs_are_listed_alone_and_can_be_compared(page, server):
    project = new_id()
    live, shelved = (
        add_run(server, [(0, {"x": 1})], project=project, name=name) for name in ("live", "shelved")
    )
    server.api.patch(f"/runs/{shelved}", json={"archived": True}).raise_for_status()
    page.goto(f"{server.url}/?project={project}")
    expect(page.get_by_role("cell", name="No rule can judge")).to_be_visible()
    expect(page.locator(".tally")).to_have_text(["0 critical", "0 warning", "0 healthy", "1 not judged"])

    page.get_by_label("Archived").check()
    expect(run_names(page)).to_have_text(["shelved"])
    server.log(live, [(1, {"x": 1})])
    server.api.patch(f"/runs/{shelved}", json={"name": "still shelved"}).raise_for_status()
    expect(run_names(page)).to_have_text(["still shelved"])

    page.goto(f"{server.url}/compare")
    button(page, "Choose runs").click()
    page.get_by_label("Which runs").select_option("Archived runs")
    page.get_by_role("dialog").get_by_label("still shelved").check()
    button(page, "Done").click()
    expect(page.get_by_role("list", name="Compared runs")).to_contain_text("still shelved")


def test_mine_leaves_only_the_runs_of_whoever_is_looking(page, server):
    project, me = new_id(), server.get("/session")["owner"]
    add_run(server, project=project, name="my run", owner=me)
    add_run(server, project=project, name="their run", owner="team-b")
    page.goto(f"{server.url}/?project={project}&sort=name")
    expect(column(page, "owner")).to_have_text([me, "team-b"])
    page.get_by_label("Mine").check()
    expect(run_names(page)).to_have_text(["my run"])


def test_on_a_phone_the_table_fits_and_the_compare_button_is_in_view(new_page, sweep):
    page = new_page(viewport={"width": 360, "height": 700}, has_touch=True, is_mobile=True)
    page.goto(sweep.url)
    page.locator(".runs td.pick input").nth(4).check()
    expect(page.get_by_role("link", name="Compare 1 run")).to_be_in_viewport(ratio=1)
    expect(column(page, "metric:reward").nth(4)).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_rows_are_shown_as_stale_while_the_database_is_down(page, start_server, own_postgres, problems):
    problems.allow("503")
    server = start_server(db=own_postgres.new_database())
    add_run(server, name="kept")
    page.goto(server.url)
    expect(run_names(page)).to_have_text(["kept"])
    expect(page.locator(".connection")).to_have_text("Live")

    own_postgres.stop()
    expect(page.locator(".connection")).to_have_text("Stale")
    expect(page.locator(".banner")).to_contain_text("the database is unavailable")
    expect(page.locator(".stale .runs td.name a")).to_have_text(["kept"])
    own_postgres.start()
    expect(page.locator(".connection")).to_have_text("Live")
    expect(page.locator(".stale")).to_have_count(0)
