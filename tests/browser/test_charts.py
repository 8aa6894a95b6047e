import math
import struct
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from tests.browser.charts import Chart
from tests.browser.runs import add_run, button, healthy_rows, overflow_rows, wobble
from tests.support.server import new_id
from tests.support.waiting import wait_for


def record_series_requests(page):
    """The query of each request for series, as they are made."""
    queries = []
    page.on("request", lambda r: "/series/" in r.url and queries.append(parse_qs(urlsplit(r.url).query)))
    return queries


def test_live_points_extend_a_long_chart_without_fetching_it_again(page, server):
    run_id = add_run(server, [(step, {"depth": wobble(step)}) for step in range(20_000)])
    page.goto(f"{server.url}/runs/{run_id}")
    chart = Chart(page, "depth")
    chart.wait_for_step("depth", 19_999)
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
    queries = record_series_requests(page)

    for first in range(20_000, 20_300, 100):
        server.log(run_id, [(step, {"depth": wobble(step)}) for step in range(first, first + 100)])
        chart.wait_for_step("depth", first + 99)

    assert queries
    assert all(int(query["from_step"][0]) > 19_800 for query in queries)
    whole = server.series(run_id, "depth", bucket_width=queries[0]["bucket_width"][0])
    assert set(whole["steps"]) <= set(chart.steps("depth"))
    assert chart.steps("depth") == sorted(set(chart.steps("depth")))


WATCH_TAIL = """tail => {
    window.tails = [];
    new MutationObserver(() => tail.firstChild && tails.push({
        step: Number(tail.dataset.step),
        points: [...tail.firstChild.points].map(({x, y}) => [x, y]),
    })).observe(tail, {childList: true, attributes: true});
}"""


def test_a_new_point_is_drawn_at_once_in_its_place_unless_it_needs_new_axes(page, server):
    run_id = add_run(server, [(step, {"depth": step % 3}) for step in range(201)])
    page.goto(f"{server.url}/runs/{run_id}")
    chart = Chart(page, "depth")
    chart.wait_for_step("depth", 200)
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
    chart.card.locator(".tail").evaluate(WATCH_TAIL)

    server.log(run_id, [(202, {"depth": 1})])
    chart.wait_for_step("depth", 202)
    tail = page.evaluate("tails[0]")
    area, plot = chart.area.bounding_box(), chart.card.locator(".nsewdrag").bounding_box()
    place = [plot["x"] - area["x"] + 1.01 * plot["width"], plot["y"] - area["y"] + plot["height"] / 2]
    assert (tail["step"], tail["points"][-1]) == (202, pytest.approx(place, abs=1))
    expect(chart.card.locator(".tail polyline")).to_have_count(0)

    for step, value in [(203, 50), (204, math.nan), (300, 1)]:
        server.log(run_id, [(step, {"depth": value})])
        chart.wait_for_step("depth", step)
    assert {tail["step"] for tail in page.evaluate("tails")} == {202}


def test_zoom_is_shared_fetches_detail_and_outlasts_live_data(page, server):
    rows = [(step, {"a": 1e6 if step == 7001 else 1 + wobble(step), "b": step}) for step in range(10_000)]
    run_id = add_run(server, rows)
    page.goto(f"{server.url}/runs/{run_id}")
    a, b = Chart(page, "a"), Chart(page, "b")
    assert 7001 in a.steps("a")
    expect(a.scale).to_have_value("log")
    assert a.drawn()["yRange"][1] > 6

    page.get_by_label("Clip outliers").check()
    wait_for(lambda: a.drawn()["yRange"][1] < 1, "the spike to be clipped")

    a.drag(0.2, 0.25)
    expect(button(page, "Reset zoom")).to_be_visible()
    address = parse_qs(urlsplit(page.url).query)
    first, last = int(address["from"][0]), int(address["to"][0])
    assert abs(first - 2000) < 100
    b.wait_for_range(first, last)
    assert b.steps("b") == list(range(first, last + 1))

    server.log(run_id, [(10_000, {"a": 1, "b": 10_000})])
    expect(page.get_by_text("Step 10,000")).to_be_visible()
    assert b.drawn()["xRange"] == [first, last]

    page.mouse.move(*a.point_at(0.5))
    expect(a.tooltip).to_contain_text("Step 2,2")
    step = a.tooltip.locator("div").first.inner_text().removeprefix("Step ")
    expect(b.legend).to_have_text(f"b{step}")

    page.mouse.dblclick(*a.point_at(0.5))
    b.wait_for_range(0, 10_000)


def test_the_keyboard_reads_and_zooms_a_chart_and_the_view_is_shareable(page, server):
    run_id = new_id()
    rows = [
        {
            "step": step,
            "time": 1_700_000_000 + 60 * step,
            "metrics": {"depth": step - 3, "tokens": 1000 * step},
        }
        for step in range(101)
    ]
    server.api.post(f"/runs/{run_id}/points", json={"rows": rows}).raise_for_status()
    page.goto(f"{server.url}/runs/{run_id}")
    chart = Chart(page, "depth")
    assert len(chart.drawn()["traces"]) == 2  # raw and smoothed

    chart.area.press("End")
    chart.area.press("ArrowLeft")
    expect(chart.tooltip).to_have_text("Step 99depth96")
    chart.area.press("End")
    chart.area.press("+")
    chart.wait_for_range(50, 100)
    page.get_by_label("X axis").select_option("metric:tokens")
    chart.wait_for_range(50_000, 100_000)
    page.get_by_label("X axis").select_option("time")
    chart.wait_for_range(1_700_003_000, 1_700_006_000)

    chart.area.press("0")
    chart.scale.select_option("log")
    page.get_by_label("Smoothing").fill("0")
    page.reload()
    expect(chart.card).to_contain_text("A log scale hides 4 points at or below 0")
    chart.wait_for_range(1_700_000_000, 1_700_006_000)
    assert len(chart.drawn()["traces"]) == 1


def test_values_that_are_not_finite_are_marked_and_the_rest_stay_visible(page, server):
    odd = [math.inf, -math.inf, math.nan, 1e308]
    rows = [(step, {"patchy": math.nan if step % 5 else step}) for step in range(50)]
    run_id = add_run(server, rows + [(step, {"odd": value}) for step, value in enumerate(odd)])
    page.goto(f"{server.url}/runs/{run_id}")

    patchy = Chart(page, "patchy")
    assert patchy.steps("NaN") == [step for step in range(50) if step % 5]
    dots = [
        trace["x"]
        for trace in patchy.drawn()["traces"]
        if (trace["name"], trace["mode"]) == ("patchy", "markers")
    ]
    assert dots == [list(range(0, 50, 5))]

    chart = Chart(page, "odd")
    assert [chart.steps(name) for name in ("+inf", "-inf", "NaN")] == [[0], [1], [2]]
    expect(chart.legend).to_contain_text("1e308")
    expect(chart.card.locator(".point")).to_have_count(4)


def test_restarts_events_superseded_attempts_and_ranks_are_drawn(page, server):
    run_id = new_id()
    first, second = {"launch": "a", "launch_time": 1000}, {"launch": "b", "launch_time": 2000}
    server.log(run_id, [(step, {"depth": 1}) for step in range(100)], **first)
    for event in [
        {"kind": "checkpoint", "step": 40, "text": "/ckpt/40"},
        {"kind": "annotation", "step": 20, "text": "warm"},
    ]:
        server.api.post(f"/runs/{run_id}/events", json={**event, **first}).raise_for_status()
    page.goto(f"{server.url}/runs/{run_id}")
    chart = Chart(page, "depth")
    chart.wait_for_step("depth", 99)

    server.log(run_id, [(step, {"depth": 2}) for step in range(50, 60)], **second)
    server.log(run_id, [(step, {"depth": 7}) for step in range(50, 60)], rank=3, **second)
    chart.wait_for_step("depth", 59)
    assert chart.trace("depth")["y"] == [1] * 50 + [2] * 10
    assert wait_for(lambda: chart.shapes("restart"))[0]["x0"] == 50
    assert chart.shapes("annotation")[0]["x0"] == 20
    page.mouse.move(*chart.point_at(40 / 59))
    expect(chart.tooltip).to_contain_text("Checkpoint /ckpt/40")

    page.get_by_label("Superseded attempts").check()
    chart.wait_for_step("depth, attempt 1", 99)
    page.get_by_label("Rank", exact=True).select_option("3")
    wait_for(lambda: chart.trace("depth")["y"] == [7] * 10)


def test_a_rank_that_turns_nan_is_named_and_drawn_beside_the_lowest(page, server):
    run_id = add_run(server, healthy_rows(range(200)))
    server.log(run_id, overflow_rows(), rank=3)
    page.goto(f"{server.url}/runs/{run_id}?from=140")
    expect(page.get_by_role("region", name="Incident")).to_contain_text("rank 3")
    chart = Chart(page, "Gradient norm")
    expect(chart.legend).to_contain_text("grad_norm, rank 3NaN")

    # A range with no end follows the run.
    server.log(run_id, healthy_rows([200]))
    chart.wait_for_range(140, 200)


def test_roles_put_related_metrics_on_one_chart(page, server):
    shaping = {
        "reward_before_mean": 0.6,
        "reward_before_std": 0.1,
        "reward_after_mean": 0.36,
        "reward_after_std": 0.2,
    }
    values = {"q_mean": 0.2, "q_min": -0.5, "q_max": 0.9}
    rows = [(step, shaping | values) for step in range(10)]
    page.goto(f"{server.url}/runs/{add_run(server, rows, config={'v_min': -10, 'v_max': 10})}")

    reward = Chart(page, "Reward shaping")
    assert reward.trace("reward_before_mean")["y"] == [0.6] * 10
    assert reward.trace("reward_after_mean")["y"] == [0.36] * 10
    bands = [trace["y"] for trace in reward.drawn()["traces"] if trace.get("fill")]
    assert [(round(min(band), 2), round(max(band), 2)) for band in bands] == [(0.5, 0.7), (0.16, 0.56)]

    q = Chart(page, "Q values")
    assert set(q.trace("min to max")["y"]) == {-0.5, 0.9}
    assert {"v_min: -10", "v_max: 10"} <= set(q.drawn()["labels"])


def test_of_thousands_of_metrics_only_those_in_view_load_and_any_can_be_found_and_pinned(page, server):
    many = {f"layer{i // 50}/unit{i}": i for i in range(5000)}
    run_id = add_run(server, [(step, many | metrics) for step, metrics in healthy_rows(range(3))])
    queries = record_series_requests(page)
    page.goto(f"{server.url}/runs/{run_id}")
    Chart(page, "Reward").drawn()
    expect(page.locator(".chart h3").first).to_have_text("Reward")
    assert len({name for query in queries for name in query["metric"]}) <= 12

    # Charts that are left far behind give up their plots, and are drawn again on return.
    for layer in range(4):
        for unit in (50 * layer, 50 * layer + 11):
            chart = Chart(page, f"layer{layer}/unit{unit}")
            chart.card.scroll_into_view_if_needed()
            chart.drawn()
    expect(Chart(page, "Reward").card.locator(".main-svg")).to_have_count(0)
    Chart(page, "Reward").card.scroll_into_view_if_needed()
    Chart(page, "Reward").wait_for_step("reward", 2)

    page.get_by_label("Search metrics").fill("unit4321")
    assert Chart(page, "layer86/unit4321").trace("layer86/unit4321")["y"] == [4321] * 3
    button(page, "Pin layer86/unit4321").click()
    page.goto(f"{server.url}/runs/{run_id}")
    expect(page.locator(".chart h3").first).to_have_text("layer86/unit4321")


@pytest.mark.long
def test_a_chosen_chart_can_be_shared_as_it_looks_and_saved_as_an_image(new_page, server):
    rows = [(step, {"a": 1e6 if step == 5 else 1 + wobble(step), "b": 2, "c": 3}) for step in range(100)]
    page = new_page()
    page.goto(f"{server.url}/runs/{add_run(server, rows)}")
    button(page, "Add a chart").click()
    dialog = page.get_by_role("dialog")
    for name in "abc":
        dialog.get_by_label(name, exact=True).check()
    button(dialog, "Add").click()
    chart = Chart(page, "a, b, c")
    expect(chart.scale).to_have_value("log")
    chart.legend.get_by_role("button").nth(1).click()
    Chart(page, "c").scale.select_option("symlog")

    # Each field keeps what was typed, though the first is for a while beyond the second.
    first, last = page.get_by_label("From step"), page.get_by_label("To step")
    for field, text in [(last, "20"), (first, "50")]:
        field.fill(text)
        field.press("Tab")
    expect(last).to_have_attribute("aria-invalid", "true")
    assert (first.input_value(), last.input_value()) == ("50", "20")
    last.fill("80")
    last.press("Enter")
    chart.wait_for_range(50, 80)

    other = new_page()
    other.goto(page.url)
    assert Chart(other, "a, b, c").drawn() == chart.drawn()
    assert {trace["name"] for trace in chart.drawn()["traces"]} == {"a", "c"}
    expect(Chart(other, "c").scale).to_have_value("symlog")

    with page.expect_download() as download:
        button(page, "Save a, b, c as an image").click()
    image = download.value.path().read_bytes()
    assert (download.value.suggested_filename, image[1:4]) == ("a, b, c.png", b"PNG")
    assert struct.unpack(">II", image[16:24]) == (2000, 1080)
    button(page, "Remove the chart of a, b, c").click()
    expect(chart.card).to_have_count(0)
