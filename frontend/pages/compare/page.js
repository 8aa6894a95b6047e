// Several runs side by side: overlaid charts, the config keys that differ, and gains by arm.

/** @import { Panel } from "../../charts/types.js" */
/** @import { Metric, Run } from "../../data/types.js" */
/** @import { Params } from "../../lib/address.js" */
/** @import { PageContext } from "../../shell/router.js" */
/** @import { Arm } from "./arms.js" */
import { Board } from "../../charts/board.js";
import { Gallery, sectionsByPrefix } from "../../charts/gallery.js";
import { keyCharts } from "../../charts/key-charts.js";
import { lineStyle, swatch } from "../../charts/palette.js";
import { viewControls } from "../../charts/view-controls.js";
import { runs } from "../../data/api.js";
import { isNotFound } from "../../data/http.js";
import { Resource } from "../../data/resource.js";
import { query, runLink } from "../../lib/address.js";
import { matcher } from "../../lib/collections.js";
import { arrange, h, morph } from "../../lib/dom.js";
import { plural } from "../../lib/format.js";
import { severityBadge } from "../../ui/badges.js";
import { button, iconButton, inline, picker, searchBox, tabs } from "../../ui/controls.js";
import { icon } from "../../ui/icons.js";
import { card, pageHeading, row, table } from "../../ui/layout.js";
import { pickRuns } from "../../ui/run-picker.js";
import { emptyState, whenLoaded } from "../../ui/states.js";
import { armsOf, differences, runLabel } from "./arms.js";
import { GainsTab } from "./gains.js";
import { overlay } from "./overlay.js";

/** @typedef {{runs: Run[], missing: string[], metrics: Metric[], logs: (run: string, metric: string) => boolean}} Compared */

const chosenIds = () => [...new Set(query.all("run"))];

/** @param {PageContext} page */
export function mount({ outlet, signal, setTitle }) {
  const compared = new Resource({
    load: () => loadCompared(chosenIds()),
    staleWhen: (change) =>
      chosenIds().some((id) => change.touches(id, "metrics", "run", "alerts", "deleted")),
    onSettled: render,
    interval: 2000,
    signal,
  });
  const board = new Board(signal);
  const gallery = new Gallery(board);
  const gains = new GainsTab(update);
  const [top, toolbar, otherTab] = [h("div"), h("div", { class: "toolbar sticky" }), h("div")];
  // Runs share steps, but not clocks or counters.
  board.setView({ x: "" });
  board.addEventListener("view", render);
  signal.addEventListener("abort", () => gains.close());
  setTitle("Compare");
  render();

  /** @param {Params} [changes] */
  function update(changes = {}) {
    query.set(changes);
    render();
  }

  /** @param {string[]} ids */
  function choose(ids) {
    query.set({ run: ids });
    return compared.reload();
  }

  function render() {
    morph(top, whenLoaded(compared, "the runs", heading));
    const { value } = compared;
    const tab = query.get("tab");
    if (tab !== "gains") gains.close();
    if (!value?.runs.length) return arrange(outlet, [top]);

    const arms = armsOf(value.runs, query.get("group"));
    const key = keyCharts(value.metrics, {}).flatMap((plan) => plan.lines);
    const others = value.metrics.map(({ name }) => name).filter((name) => !key.includes(name));
    if (tab === "config") morph(otherTab, configTab(value.runs));
    else if (tab === "gains") morph(otherTab, gains.view(arms, [...key, ...others], value.logs));
    else showCharts(arms, key, others, value.logs);
    arrange(outlet, tab === "config" || tab === "gains" ? [top, otherTab] : [top, toolbar, gallery.element]);
  }

  /** @param {Compared} compared */
  function heading({ runs, missing }) {
    const pick = button([icon("plus"), "Choose runs"], () => pickRuns(chosenIds(), choose));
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
    const group = picker("Group by", [["", "Nothing"], ...keys], query.get("group"), (key) =>
      update({ group: key }),
    );
    const count = h("span", { class: "counter" }, keys.length);
    return [
      pageHeading(
        "Compare",
        [plural(runs.length, "run"), lacking && `. ${lacking}`],
        inline("Group by", group),
        pick,
      ),
      chips(armsOf(runs, query.get("group"))),
      tabs(
        "Sections of the comparison",
        [
          ["", "Charts"],
          ["config", ["Config", count]],
          ["gains", "Gains"],
        ],
        query.get("tab"),
        (tab) => update({ tab }),
      ),
    ];
  }

  /** The legend for all of the page's charts. @param {Arm[]} arms */
  function chips(arms) {
    const grouped = query.get("group");
    const items = arms.map(({ label, runs }, index) => {
      const without = () => choose(chosenIds().filter((id) => !runs.some((run) => run.id === id)));
      const [run] = runs;
      return h(
        "li",
        { "data-key": label },
        swatch(lineStyle(index)),
        grouped
          ? [
              h("span", { class: "clipped" }, label),
              h("span", { class: "muted nowrap" }, plural(runs.length, "seed")),
            ]
          : [
              h("a", { class: "clipped", href: runLink(run.id), title: label }, label),
              run.health !== "ok" && severityBadge(run.health),
            ],
        iconButton("close", `Remove ${label}`, without),
      );
    });
    return h("ul", { class: "chips", "aria-label": "Compared runs" }, items);
  }

  /** @param {Arm[]} arms @param {string[]} key @param {string[]} others @param {Compared["logs"]} logs */
  function showCharts(arms, key, others, logs) {
    const matches = matcher(query.get("search"));
    /** @param {string} metric @returns {Panel} */
    const toPanel = (metric) => ({
      key: `metric:${metric}`,
      title: metric,
      bare: true,
      figure: (read) => overlay(metric, arms, (run) => logs(run, metric), read),
    });
    morph(
      toolbar,
      searchBox("Search metrics", query.get("search"), (search) => update({ search })),
      viewControls(board),
    );
    gallery.show(
      [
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
