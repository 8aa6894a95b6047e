// Several runs side by side: overlaid charts, the config keys that differ, and gains by arm.

/** @import { Plan } from "../../charts/key-charts.js" */
/** @import { Metric, Run } from "../../data/types.js" */
/** @import { PageContext } from "../../shell/router.js" */
/** @import { Arm } from "./arms.js" */
import { Board } from "../../charts/board.js";
import { chosenCharts } from "../../charts/chosen.js";
import { Gallery, sectionsByPrefix } from "../../charts/gallery.js";
import { keyCharts, singleChart } from "../../charts/key-charts.js";
import { linePanel } from "../../charts/line-chart.js";
import { lineStyle, swatch } from "../../charts/palette.js";
import { viewControls } from "../../charts/view-controls.js";
import { runs } from "../../data/api.js";
import { isNotFound } from "../../data/http.js";
import { Resource } from "../../data/resource.js";
import { runLink } from "../../lib/address.js";
import { matcher, toggled } from "../../lib/collections.js";
import { arrange, h, morph } from "../../lib/dom.js";
import { plural } from "../../lib/format.js";
import { ViewState } from "../../lib/view-state.js";
import { bothEnds, severityBadge } from "../../ui/badges.js";
import { button, iconButton, inline, picker, tabs } from "../../ui/controls.js";
import { icon } from "../../ui/icons.js";
import { card, pageHeading, row, table } from "../../ui/layout.js";
import { pickRuns } from "../../ui/run-picker.js";
import { savedViews } from "../../ui/saved-views.js";
import { emptyState, whenLoaded } from "../../ui/states.js";
import { armsOf, differences, RUN_GROUP, runLabel } from "./arms.js";
import { GainsTab } from "./gains.js";
import { overlay } from "./overlay.js";
import { COMPARE_FIELDS } from "./state.js";

/** @typedef {{runs: Run[], missing: string[], metrics: Metric[], logs: (run: string, metric: string) => boolean}} Compared */

/** @param {PageContext} page */
export function mount({ outlet, signal, setTitle }) {
  const state = new ViewState(COMPARE_FIELDS, render);
  const compared = new Resource({
    load: () => loadCompared(state.now.run),
    staleWhen: (change) =>
      state.now.run.some((id) => change.touches(id, "metrics", "run", "alerts", "deleted")),
    onSettled: render,
    interval: 2000,
    signal,
  });
  const gallery = new Gallery(new Board(state, signal));
  const gains = new GainsTab(state, render);
  const [top, toolbar, otherTab] = [h("div"), h("div", { class: "toolbar sticky" }), h("div")];
  signal.addEventListener("abort", () => gains.close());
  setTitle("Compare");
  render();

  /** @param {string[]} ids */
  function choose(ids) {
    state.set({ run: ids });
    return compared.reload();
  }

  function render() {
    morph(top, whenLoaded(compared, "the runs", heading));
    const { value } = compared;
    const { tab, group } = state.now;
    if (tab !== "gains") gains.close();
    if (!value?.runs.length) return arrange(outlet, [top]);

    const arms = armsOf(value.runs, group);
    const key = keyCharts(value.metrics, {}).flatMap((plan) => plan.lines);
    const others = value.metrics.map(({ name }) => name).filter((name) => !key.includes(name));
    if (tab === "config") morph(otherTab, configTab(value.runs));
    else if (tab === "gains") morph(otherTab, gains.view(arms, [...key, ...others], value.logs));
    else showCharts(arms, key, others, value.logs);
    arrange(outlet, tab === "config" || tab === "gains" ? [top, otherTab] : [top, toolbar, gallery.element]);
  }

  /** @param {Compared} compared */
  function heading({ runs, missing }) {
    const pick = button([icon("plus"), "Choose runs"], () => pickRuns(state.now.run, choose));
    const lacking = missing.length ? `Not found: ${missing.join(", ")}.` : "";
    if (!runs.length) {
      return [
        pageHeading("Compare", lacking),
        emptyState(
          "Choose runs to compare",
          "Overlay their charts, see how their configs differ, and judge an experiment's arms over its seeds.",
          pick,
        ),
      ];
    }
    const keys = differences(runs).map(({ key }) => key);
    const count = h("span", { class: "counter" }, keys.length);
    return [
      pageHeading(
        "Compare",
        [plural(runs.length, "run"), lacking && `. ${lacking}`],
        groupPickers(runs.some((run) => run.group) ? [RUN_GROUP, ...keys] : keys),
        savedViews(),
        pick,
      ),
      chips(armsOf(runs, state.now.group)),
      tabs(
        "Sections of the comparison",
        [
          ["", "Charts"],
          ["config", ["Config", count]],
          ["gains", "Gains"],
        ],
        state.now.tab,
        (tab) => state.set({ tab }),
      ),
    ];
  }

  /** One for each key in use, and one to add the next. @param {string[]} keys */
  function groupPickers(keys) {
    const { group } = state.now;
    const unused = keys.filter((key) => !group.includes(key));
    const slots = unused.length || !group.length ? [...group, ""] : group;
    return slots.map((chosen, i) => {
      const label = i ? "Then by" : "Group by";
      /** @type {[string, string][]} */
      const choices = keys
        .filter((key) => key === chosen || unused.includes(key))
        .map((key) => [key, key === RUN_GROUP ? "Run group" : key]);
      /** @param {string} key */
      const regroup = (key) => state.set({ group: slots.with(i, key), off: [] });
      return inline(label, picker(label, [["", "Nothing"], ...choices], chosen, regroup));
    });
  }

  /** The legend for all of the page's charts. @param {Arm[]} arms */
  function chips(arms) {
    const { group, off } = state.now;
    const items = arms.map(({ label, runs, index }) => {
      const without = () => choose(state.now.run.filter((id) => !runs.some((run) => run.id === id)));
      const [run] = runs;
      return h(
        "li",
        { "data-key": label },
        button(swatch(lineStyle(index)), () => state.set({ off: toggled(off, label) }), {
          class: "icon-button",
          "aria-label": `Show ${label}`,
          "aria-pressed": !off.includes(label),
          title: "Show or hide in the charts",
        }),
        group.length
          ? [bothEnds(label), h("span", { class: "muted nowrap" }, plural(runs.length, "seed"))]
          : [
              h("a", { href: runLink(run.id) }, bothEnds(label)),
              run.health !== "ok" && severityBadge(run.health),
            ],
        iconButton("close", `Remove ${label}`, without),
      );
    });
    return h("ul", { class: "chips", "aria-label": "Compared runs" }, items);
  }

  /** @param {Arm[]} arms @param {string[]} key @param {string[]} others @param {Compared["logs"]} logs */
  function showCharts(arms, key, others, logs) {
    const matches = matcher(state.now.search);
    const shown = arms.filter(({ label }) => !state.now.off.includes(label));
    /** @param {Plan | string} item */
    const toPanel = (item) => {
      const { key, title, lines, actions } = typeof item === "string" ? singleChart(item) : item;
      return linePanel({ key, title, actions }, (read, view) => overlay(lines, shown, logs, read, view));
    };
    morph(toolbar, viewControls(state, [...key, ...others]));
    gallery.show(
      [
        chosenCharts(state, [...key, ...others]),
        { key: "key", title: "Key metrics", items: key.filter(matches) },
        ...sectionsByPrefix(others.filter(matches)),
      ],
      toPanel,
      emptyState("No metric matches", "None of these runs has logged a metric of that name."),
    );
  }
}

/** @param {string[]} ids @returns {Promise<Compared>} */
async function loadCompared(ids) {
  /** @param {string} id */
  async function load(id) {
    try {
      return [{ run: await runs.get(id), metrics: await runs.metrics(id) }];
    } catch (error) {
      if (isNotFound(error)) return [];
      throw error;
    }
  }
  const found = (await Promise.all(ids.map(load))).flat();
  const names = new Map(found.map(({ run, metrics }) => [run.id, new Set(metrics.map(({ name }) => name))]));
  const metrics = new Map(found.flatMap(({ metrics }) => metrics.map((metric) => [metric.name, metric])));
  return {
    runs: found.map(({ run }) => run),
    missing: ids.filter((id) => !names.has(id)),
    metrics: [...metrics.values()],
    logs: (run, metric) => names.get(run)?.has(metric) ?? false,
  };
}

/** @param {Run[]} runs */
function configTab(runs) {
  const rows = differences(runs).map(({ key, values }) =>
    row(
      key,
      h("code", { class: "muted" }, key),
      ...values.map((value) =>
        value === undefined ? h("span", { class: "muted" }, "not set") : h("code", {}, value),
      ),
    ),
  );
  if (!rows.length) return emptyState("No differences", "These runs have the same config.");
  const headings = ["Key", ...runs.map((run) => runLabel(run, runs))];
  return card("Config keys that differ", null, table("Config differences", headings, rows));
}
