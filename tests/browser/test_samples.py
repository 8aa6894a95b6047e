"""Samples, histograms and the console on the run page."""

import math
import re

import pytest
from playwright.sync_api import expect

from tests.browser.charts import Chart
from tests.browser.runs import OVERFLOW_STEP, add_run, button, healthy_rows, overflow_rows
from tests.support.media import bins, lines, post, table

HOSTILE = '<img src="x" onerror="console.error(1)"> **bold** [a](https://example.com) </td>'


def answers(text, rewards):
    return [{"prompt": f"Q{n}", "completion": f"{text} {n}", "reward": r} for n, r in enumerate(rewards)]


def test_samples_follow_the_run_and_can_be_stepped_sorted_searched_and_read_in_full(page, server):
    run_id = add_run(server)
    chat = [{"role": "user", "content": HOSTILE}, {"role": "assistant", "content": "so " * 900 + "needle"}]
    early = [*answers("early", [0.5, math.nan, 2]), {"prompt": HOSTILE, "completion": chat, "reward": -1}]
    post(server, run_id, table(10, early), table(20, answers("middle", range(70))))
    page.goto(f"{server.url}/runs/{run_id}")
    button(page, "Samples").click()
    outputs, rewards = page.locator("td.output"), page.locator("td[data-label=reward]")
    expect(outputs).to_have_count(64)
    button(page, "Next").click()
    expect(outputs).to_have_text([f"middle {n}" for n in range(64, 70)])

    button(page, "Latest").click()
    post(server, run_id, table(30, answers("late", [1])))
    expect(outputs).to_have_text(["late 0"])
    page.get_by_role("slider", name="Step").press("Home")
    button(page, "reward").click()
    expect(rewards).to_have_text(["2", "0.5", "-1", "NaN"])
    page.get_by_label("Search this step").fill("NEEDLE")
    expect(outputs).to_have_count(1)
    expect(outputs.locator("mark")).to_have_text(["needle"])

    outputs.click()
    page.reload()
    dialog = page.get_by_role("dialog", name="Sample")
    expect(dialog.locator(".turn .written")).to_have_text([turn["content"] for turn in chat])
    expect(page.locator("main").locator("img, a[href*=example]")).to_have_count(0)
    page.keyboard.press("Escape")
    expect(dialog).to_be_hidden()
    expect(page).not_to_have_url(re.compile("row="))


def test_an_incident_shows_samples_from_before_and_after_its_onset(page, server):
    run_id = add_run(server, overflow_rows())
    post(server, run_id, table(OVERFLOW_STEP - 10, answers("fine", range(5))))
    page.goto(f"{server.url}/runs/{run_id}")
    post(server, run_id, table(OVERFLOW_STEP + 10, answers(HOSTILE, range(5))))
    before, after = (page.get_by_role("region", name=f"{side} the onset") for side in ("Before", "After"))
    expect(before.locator(".written")).to_have_text(["fine 4", "fine 2", "fine 0"])
    expect(after.locator(".written")).to_have_text([f"{HOSTILE} {n}" for n in (4, 2, 0)])
    assert before.bounding_box()["y"] == after.bounding_box()["y"]
    button(before, "See all 5").click()
    expect(page.locator("td.output")).to_have_text([f"fine {n}" for n in range(5)])


def test_a_histogram_is_a_heat_map_that_shares_the_cursor_and_the_zoom(page, server):
    run_id = add_run(server, healthy_rows(range(101)))
    post(server, run_id, *(bins(step, [0, 1, 2, 4], [8, 0, 4]) for step in range(0, 100, 10)))
    page.goto(f"{server.url}/runs/{run_id}?search=advantages")
    chart = Chart(page, "advantages")
    expect(chart.legend).to_have_text("Step 90: 12 values in 0 to 4")
    column = chart.card.locator(".plot").evaluate("plot => plot.data[0].z.map((row) => row[0])")
    assert (column[0], column[24], column[50]) == (1, None, pytest.approx(0.5)), (
        "the root of each bin's density"
    )

    post(server, run_id, bins(100, [0, 1], [1], non_finite=3))
    expect(chart.legend).to_contain_text("3 not finite")
    chart.area.press("ArrowLeft")
    expect(chart.legend).to_contain_text("Step 90")
    chart.drag(0.3, 0.6)
    expect(page).to_have_url(re.compile("from="))


def test_the_console_follows_the_run_and_a_match_opens_in_its_context(page, server):
    run_id = add_run(server)
    post(server, run_id, lines([HOSTILE if n == 20 else f"line {n}" for n in range(1500)]))
    page.goto(f"{server.url}/runs/{run_id}?tab=console")
    post(server, run_id, lines(["Traceback"], stream="stderr"))
    expect(page.locator("samp").last).to_have_text("Traceback")
    expect(page.locator("samp").last).to_be_in_viewport()

    page.get_by_label("Search the console").fill("ONERROR")
    expect(page.locator("samp")).to_have_text([HOSTILE])
    button(page, "21").click()
    expect(page.locator(".line[aria-current] samp")).to_have_text(HOSTILE)
    expect(page.get_by_text("line 21", exact=True)).to_be_in_viewport()
    button(page, "Go to the end").click()
    expect(page.locator("samp").last).to_have_text("Traceback")
