"""What charts draw and say, against calculations from the points that were logged."""

import math
import re

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from stepwatch.client.transport import Transport
from stepwatch.wire import Batch, Frame
from tests.browser.charts import Chart
from tests.browser.runs import OVERFLOW_STEP, add_run, button, healthy_rows, overflow_rows
from tests.browser.test_compare import compare_url
from tests.support.server import new_id
from tests.support.waiting import wait_for

BUCKET = re.compile(r"[Mm]ean of steps ([\d,]+)\u2013([\d,]+)")


def add_columns(server, columns, **fields):
    """A run with these metrics, each a value for every step from 0."""
    run_id = add_run(server, **fields)
    values = np.column_stack(list(columns.values())).astype(float)
    for start in range(0, len(values), 200_000):
        block = values[start : start + 200_000]
        steps = np.arange(start, start + len(block))
        Transport(server.url).send_batch(
            run_id, Batch([Frame(tuple(columns), steps.tobytes(), block.tobytes())])
        )
    return run_id


def bucket_means(values, width):
    """By the step midway through each bucket."""
    return {
        start + (len(bucket) - 1) // 2: bucket.mean()
        for start in range(0, len(values), width)
        for bucket in [values[start : start + width]]
    }


def trailing_mean(values, step, window, width=1):
    """Over the raw points, with weights that fall evenly to zero. A point's age is its bucket's middle."""
    ages = step - (np.arange(len(values)) // width * width + (width - 1) // 2)
    return np.average(values, weights=np.clip(1 - ages / window, 0, None) * (ages >= 0))


def steps_named(text):
    return [int(number.replace(",", "")) for number in BUCKET.search(text).groups()]


@pytest.mark.parametrize(
    ("steps", "width"), [(60_000, 256), pytest.param(10**6, 4096, marks=pytest.mark.long)]
)
def test_a_rare_reward_and_a_skewed_metric_are_drawn_at_their_true_means(page, server, steps, width):
    rng = np.random.default_rng(0)
    solved, skewed = rng.random(steps) < np.linspace(0.02, 0.2, steps), rng.lognormal(0, 2, steps)
    project = new_id()
    run_id = add_columns(server, {"solved": solved, "skewed": skewed}, project=project)
    page.goto(f"{server.url}/runs/{run_id}?log=metric:skewed")
    chart = Chart(page, "solved")
    assert set(chart.trace("solved")["y"]) == {0, 1}
    smoothed = list(chart.bold("solved").items())[20::20]
    assert dict(smoothed) == pytest.approx(
        {step: trailing_mean(solved, step, (steps - 1) / 50, width) for step, _ in smoothed}
    )

    text = chart.hover(0.5)
    first, last = steps_named(text)
    assert first - width <= steps / 2 <= last + width
    assert text.endswith(f"solved{solved[first : last + 1].mean():.4g}0 to 1")

    page.get_by_label("Smoothing").fill("0")
    wait_for(lambda: chart.bold("solved") == pytest.approx(bucket_means(solved, width)), "the bucket means")
    on_log_scale = {step: math.log10(mean) for step, mean in bucket_means(skewed, width).items()}
    wait_for(lambda: Chart(page, "skewed").bold("skewed") == pytest.approx(on_log_scale), "arithmetic means")

    page.goto(str(httpx.URL(server.url, params={"project": project})))
    path = page.locator('.sparkline[title="solved"] path.means').get_attribute("d")
    # The extremes, 0 and 1, lie at heights 19 and 3.
    drawn = [(19 - float(y)) / 16 for y in re.findall(r" ([\d.]+)h0", path)]
    assert drawn == pytest.approx(list(bucket_means(solved, 8 * width).values()), abs=0.004)


def test_arms_have_true_means_bands_and_seed_counts_beside_a_longer_run(page, server):
    rng = np.random.default_rng(1)
    seeds = {rate: [rng.random(steps) < rate for steps in (20_000, 20_000, 5120)] for rate in (0.1, 0.9)}
    run_ids = [
        add_columns(server, {"solved": values}, config={"rate": rate})
        for rate, own in seeds.items()
        for values in own
    ]
    run_ids.append(add_columns(server, {"solved": rng.random(60_000) < 0.5}, config={"rate": 0.5}))
    page.goto(compare_url(server, run_ids) + "&group=rate&smooth=0")
    chart = Chart(page, "solved")
    for index, (rate, own) in enumerate(seeds.items()):
        means = [bucket_means(values, 64) for values in own]
        present = {step: [seed[step] for seed in means if step in seed] for step in means[0]}
        assert chart.bold(f"rate = {rate}") == pytest.approx({s: np.mean(v) for s, v in present.items()})
        assert chart.bands()[index] == {s: pytest.approx((min(v), max(v))) for s, v in present.items()}
    expect(chart.legend).to_contain_text("lowest to highest seed")
    assert chart.drawn()["labels"] == ["2 of 3 seeds"] * 2
    assert chart.hover(0.04).count("3 seeds") == 2
    chart.hover(0.2)
    expect(chart.tooltip).to_contain_text("2 of 3 seeds")

    page.get_by_label("Smoothing").fill("0.9")

    def smoothed_seeds():
        each = [trailing_mean(values, 15_007, 59_999 * 9 / 75, 64) for values in seeds[0.1][:2]]
        return chart.bands()[0][15_007] == pytest.approx((min(each), max(each)))

    wait_for(smoothed_seeds, "the band to follow the smoothed seeds")


def test_smoothing_goes_by_step_and_a_sparse_value_names_its_own_step(page, server):
    def rows(every):
        return [(step, {"depth": math.sin(step / 1000)}) for step in range(0, 7001, every)]

    run_ids = [add_run(server, rows(every), name=f"every {every}") for every in (10, 100)]
    page.goto(compare_url(server, run_ids) + "&smooth=0.95")
    chart = Chart(page, "depth")
    dense, sparse = chart.bold("every 10"), chart.bold("every 100")
    curve = np.sin(np.arange(7001) / 1000)
    truth = {step: trailing_mean(curve, step, window=7000 * 19 / 75) for step in sparse}
    assert {step: dense[step] for step in sparse} == pytest.approx(truth, abs=0.005)
    assert sparse == pytest.approx(truth, abs=0.04)

    for key in ("End", "ArrowLeft", "ArrowLeft"):
        chart.area.press(key)
    said = f"Step 6,980every 10{math.sin(6.98):.6g}every 100{math.sin(7):.6g}step 7,000"
    expect(chart.tooltip).to_have_text(said)


def test_a_late_point_appears_in_a_raw_and_in_a_thinned_series(page, server):
    run_id = add_columns(server, {"long": np.ones(5000)})
    server.log(run_id, [(step, {"short": 1}) for step in (0, 4000)])
    page.goto(f"{server.url}/runs/{run_id}?smooth=0")
    long, short = Chart(page, "long"), Chart(page, "short")
    short.wait_for_step("short", 4000)
    long.wait_for_step("long", 4999)

    server.log(run_id, [(100, {"long": 18, "short": 2})])
    wait_for(lambda: short.bold("short") == {0: 1, 100: 2, 4000: 1}, "the late point")
    expected = {**bucket_means(np.ones(5000), 16), 103: 2}
    wait_for(lambda: long.bold("long") == pytest.approx(expected), "the late point's bucket")
    assert 18 in long.trace("long")["y"]


@pytest.mark.long
def test_an_axis_that_falls_or_turns_works_and_one_that_cannot_says_why(page, server):
    rows = [
        (step, {"depth": step, "fall": 200 - step, "arch": min(step, 200 - step), "flat": 1})
        for step in range(201)
    ]
    address = f"{server.url}/runs/{add_run(server, rows)}?smooth=0&search=depth&x="
    chart = Chart(page, "depth")
    page.goto(address + "metric:fall")
    chart.drawn()
    assert chart.hover(0.25) == "Step 150 · fall 50depth150"
    chart.drag(0.1, 0.3)
    wait_for(lambda: len(chart.steps("depth")) < 50, "the zoom")
    assert chart.drawn()["xRange"] == pytest.approx([20, 60], abs=1)
    assert set(range(141, 180)) <= set(chart.trace("depth")["y"])

    page.get_by_label("X axis").select_option("metric:arch")
    button(page, "Reset zoom").click()
    chart.wait_for_range(0, 100)
    x, y = chart.point_at(0.2)
    for offset, steps in [(-70, range(170, 191)), (70, range(10, 31))]:
        page.mouse.move(x, y + offset)
        step, arch = map(int, re.match(r"Step (\d+) · arch (\d+)", chart.tooltip.text_content()).groups())
        assert (step in steps, arch) == (True, min(step, 200 - step))

    for axis, reason in [("time", "no times of their own"), ("metric:flat", "flat does not change")]:
        page.get_by_label("X axis").select_option(axis)
        expect(chart.legend).to_contain_text(re.compile(f"Drawn by step: .*{reason}"))
        chart.wait_for_range(0, 200)


def test_a_superseded_attempts_alert_is_drawn_with_its_own_points_only(page, server):
    run_id = new_id()
    server.log(run_id, overflow_rows(), launch="a", launch_time=1000)
    alert = wait_for(lambda: server.alerts(run_id))[0]
    server.api.put(f"/runs/{run_id}", json={"status": "failed", "launch": "a"}).raise_for_status()
    server.log(run_id, healthy_rows(range(100, 300)), launch="b", launch_time=2000)
    page.goto(f"{server.url}/runs/{run_id}")
    chart = Chart(page, "Gradient norm")
    chart.wait_for_step("grad_norm", 299)
    assert chart.shapes("critical") == chart.shapes("onset") == Chart(page, "Reward").shapes("onset") == []
    page.get_by_label("Superseded attempts").check()
    assert wait_for(lambda: chart.steps("critical"))[0] == OVERFLOW_STEP
    assert chart.shapes("critical") == []

    page.goto(f"{server.url}/runs/{run_id}?from=120&to=180&alert={alert['id']}")
    expect(page.get_by_role("note")).to_contain_text("attempt 1")
    assert wait_for(lambda: chart.steps("NaN"))[0] == chart.shapes("critical")[0]["x0"] == OVERFLOW_STEP
    button(page, "Show the run as it is now").click()
    chart.wait_for_step("grad_norm", 299)


def test_another_ranks_alert_is_drawn_with_its_own_points_only(page, server):
    run_id = add_run(server, healthy_rows(range(200)))
    server.log(run_id, overflow_rows(), rank=3)
    page.goto(f"{server.url}/runs/{run_id}")
    chart = Chart(page, "Gradient norm")
    assert wait_for(lambda: chart.steps("critical"))[0] == chart.steps("NaN")[0] == OVERFLOW_STEP
    assert chart.shapes("critical") == []

    page.get_by_label("Rank", exact=True).select_option("3")
    assert wait_for(lambda: chart.shapes("critical"))[0]["x0"] == OVERFLOW_STEP
    page.get_by_label("Rank", exact=True).select_option("0")
    wait_for(lambda: not chart.steps("NaN"), "rank 0 alone")
    assert chart.shapes("critical") == chart.shapes("onset") == chart.steps("critical") == []
