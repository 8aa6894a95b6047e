import math

import pytest
from playwright.sync_api import expect

from tests.browser.charts import Chart
from tests.browser.runs import add_run, button, wobble
from tests.support.server import new_id
from tests.support.waiting import wait_for

GAINS = {"control": [10.6, 4.5, 9.7], "lifted": [7.0, 3.0, 7.8], "noisy": [73.6, 84.6, 106.2]}


def compare_url(server, run_ids):
    return f"{server.url}/compare?" + "&".join(f"run={run_id}" for run_id in run_ids)


def returns(gain):
    """Starts at 500, and its last ten points average 500 + gain without any one of them being that."""
    values = [500 + gain * step / 90 for step in range(90)] + [
        500 + gain + (-1) ** step for step in range(10)
    ]
    return [(step, {"episode_return": value}) for step, value in enumerate(values)]


def test_seeds_group_into_arms_whose_gains_are_judged_against_a_bar(page, server):
    run_ids = [
        add_run(server, returns(gain), config={"arm": arm, "seed": seed, "shared": 1})
        for arm, gains in GAINS.items()
        for seed, gain in enumerate(gains)
    ]
    page.goto(compare_url(server, run_ids) + "&smooth=0")
    chart = Chart(page, "episode_return")
    chart.drawn()
    colours = chart.card.locator(".plot").evaluate("plot => plot.data.map((trace) => trace.line.color)")
    assert len(set(colours)) == 9

    page.get_by_label("Group by").select_option("arm")
    mean = wait_for(lambda: chart.trace("arm = noisy"))
    assert math.isclose(mean["y"][45], 500 + sum(GAINS["noisy"]) / 3 / 2)
    band = [trace for trace in chart.drawn()["traces"] if trace.get("fill")][2]
    assert [round(y, 1) for x, y in zip(band["x"], band["y"], strict=True) if x == 45] == [553.1, 536.8]

    page.get_by_role("button", name="Config").click()
    expect(page.locator("tbody td:first-child")).to_have_text(["arm", "seed"])

    button(page, "Gains").click()
    page.get_by_label("Bar", exact=True).fill("100")
    page.get_by_label("Seeds needed").fill("2")
    page.reload()
    expect(page.locator(".seeds .number")).to_have_text(
        [f"+{gain:g}" for arm in GAINS.values() for gain in arm]
    )
    verdicts = page.locator("tbody td:nth-child(2)")
    expect(verdicts).to_have_text([f"Not met+100 on {passed} of 3 seeds, needs 2" for passed in (0, 0, 1)])
    page.get_by_label("Bar", exact=True).fill("80")
    expect(verdicts.last).to_have_text("Met+80 on 2 of 3 seeds, needs 2")


def test_arms_go_by_size_and_a_tooltip_shows_where_their_long_labels_differ(new_page, server):
    key, rates = "actor_rollout_ref.optim.learning_rate", [0.00002, 0.0003, 0.001, 0.01]
    run_ids = [add_run(server, returns(1), config={key: rate}) for rate in reversed(rates)]
    page = new_page(viewport={"width": 375, "height": 1200})
    page.goto(compare_url(server, run_ids) + f"&group={key}")
    chart = Chart(page, "episode_return")
    chart.drawn()
    chart.area.press("End")
    labels = chart.tooltip.locator(".both-ends")
    expect(labels).to_have_text([f"{key} = {rate:.5f}".rstrip("0") for rate in rates])
    shows_its_end = """label => {
        const text = document.createRange();
        text.selectNodeContents(label.lastChild.firstChild);
        return text.getBoundingClientRect().right <= label.getBoundingClientRect().right + 1;
    }"""
    assert all(label.evaluate(shows_its_end) for label in labels.all())


def test_chosen_runs_keep_their_detail_and_a_run_of_nans_leaves_the_axis_alone(page, server):
    project = new_id()
    lengths = {"short": 1000, "long": 30_000}
    run_ids = {
        name: add_run(
            server, [(step, {"depth": 5 + wobble(step)}) for step in range(steps)], name=name, project=project
        )
        for name, steps in lengths.items()
    }
    add_run(server, [(step, {"depth": math.nan}) for step in range(100)], name="broken", project=project)
    page.goto(f"{server.url}/compare")
    button(page, "Choose runs").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Search runs").fill(project)
    expect(dialog.get_by_role("checkbox")).to_have_count(3)
    for box in dialog.get_by_role("checkbox").all():
        box.check()
    button(dialog, "Done").click()

    chart = Chart(page, "depth")
    low, high = chart.drawn()["yRange"]
    assert 4.9 < low < high < 5.1
    assert chart.steps("NaN")
    assert list(chart.bold("short")) == list(range(1, 1000, 4))

    server.log(run_ids["long"], [(30_000, {"depth": 5})])
    chart.wait_for_step("long", 30_000)
    button(page, "Remove long").click()
    chart.wait_for_range(0, 999)


def test_a_seed_that_broke_crashed_or_is_too_short_does_not_meet_the_bar(page, server):
    good = returns(200)
    seeds = {
        "sound": (good, {}),
        "nan": ([*good, *((step, {"episode_return": math.nan}) for step in range(100, 130))], {}),
        "crash": (good, {"status": "failed"}),
        "brief": ([good[0], *good[-3:]], {}),
    }
    run_ids = [add_run(server, rows, name=name, config={"arm": 1}) for name, (rows, _) in seeds.items()]
    for run_id, (_, ending) in zip(run_ids, seeds.values(), strict=True):
        server.api.put(f"/runs/{run_id}", json=ending).raise_for_status()
    page.goto(compare_url(server, run_ids) + "&group=arm&tab=gains&bar=100&need=2")
    verdict = page.locator("tbody td:nth-child(2)")
    expect(verdict).to_contain_text("Not met+100 on 1 of 4 seeds, needs 2")
    expect(verdict.locator("p")).to_have_text(
        ["nan went non-finite at step 100", "crash crashed at step 99", "brief has 4 points, and needs 11"]
    )
    expect(page.locator("tbody td:last-child")).to_have_text("+200of 1 seed")

    page.get_by_label("Bar", exact=True).fill("500")
    for typed, needed in [("0", "1"), ("1.5", "2"), ("-3", "1"), ("9", "9The arm has too few seeds")]:
        page.get_by_label("Seeds needed").fill(typed)
        expect(verdict).to_have_text(f"Not met+500 on 0 of 4 seeds, needs {needed}")


@pytest.mark.long
def test_arms_are_compared_by_tokens_and_by_time_and_grouped_by_several_keys(page, server):
    """Every run's loss is its own offset less its tokens, whatever its batch size and its clock."""
    run_ids = []
    for index, (group, batch, offset) in enumerate([("a", 10, 0), ("a", 25, 40), ("b", 20, 500)]):
        run_ids.append(add_run(server, group=group, config={"batch": batch, "lr": 1}))
        rows = [
            {
                "step": step,
                "time": 1e9 + 1e6 * index + 3 * step,
                "metrics": {"depth": offset - batch * step, "tokens": batch * step},
            }
            for step in range(1000 // batch + 1)
        ]
        server.api.post(f"/runs/{run_ids[-1]}/points", json={"rows": rows}).raise_for_status()
    page.goto(compare_url(server, run_ids) + "&smooth=0&search=depth")
    chart = Chart(page, "depth")
    page.get_by_label("X axis").select_option("elapsed")
    chart.wait_for_range(0, 300)

    page.get_by_label("X axis").select_option("metric:tokens")
    chart.wait_for_range(0, 1000)
    page.get_by_label("Group by").select_option(label="Run group")
    mean = chart.bold("a")
    assert mean == pytest.approx({tokens: 20 - tokens for tokens in mean})
    assert {10, 25, 1000} <= set(mean)
    assert chart.hover(0.5) == "tokens 500a-4802 seeds, -500 to -460b0"

    chart.drag(0.4, 0.6)
    wait_for(lambda: chart.drawn()["xRange"] == pytest.approx([400, 600], abs=5), "the zoom, in tokens")
    page.get_by_label("Then by").select_option("batch")
    button(page, "Show b, batch = 20").click()
    page.reload()
    expect(page.locator(".chips li")).to_have_count(3)
    assert [trace["name"] for trace in chart.drawn()["traces"]] == ["a, batch = 10", "a, batch = 25"]
    assert chart.drawn()["xRange"] == pytest.approx([400, 600], abs=5)
