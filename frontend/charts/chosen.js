// Charts of metrics that the reader has chosen. The view state holds each as a JSON list of names.

/** @import { Section } from "./gallery.js" */
/** @import { Plan } from "./key-charts.js" */
/** @import { ChartState } from "./view.js" */
import { distinct, matcher, toggled } from "../lib/collections.js";
import { h, morph } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";
import { button, iconButton, searchBox } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { icon } from "../ui/icons.js";

const MOST_LINES = 10;
const MOST_LISTED = 100;

/** @param {ChartState} state @param {string[]} metrics all that can be chosen @returns {Section<Plan>} */
export const chosenCharts = (state, metrics) => ({
  key: "chosen",
  title: "Your charts",
  whole: true,
  items: state.now.chart.map((entry) => {
    const lines = namesIn(entry).slice(0, MOST_LINES);
    const title = lines.join(", ");
    const remove = () => state.set({ chart: toggled(state.now.chart, entry) });
    const actions = [
      iconButton("edit", `Change the metrics of ${title}`, () => choose(state, metrics, entry)),
      iconButton("close", `Remove the chart of ${title}`, remove),
    ];
    return { key: `chart:${entry}`, title, lines, actions };
  }),
});

/** @param {ChartState} state @param {string[]} metrics */
export const addChartButton = (state, metrics) =>
  button([icon("plus"), "Chart"], () => choose(state, metrics), {
    "aria-label": "Add a chart",
    title: "Add a chart of chosen metrics",
  });

/** Text that is no list is one metric's name, as in a link written by hand. @param {string} entry */
function namesIn(entry) {
  try {
    return [JSON.parse(entry)].flat().map(String);
  } catch {
    return [entry];
  }
}

/** @param {ChartState} state @param {string[]} metrics @param {string} [replaced] */
function choose(state, metrics, replaced) {
  let chosen = replaced ? namesIn(replaced) : [];
  const names = [...new Set([...chosen, ...distinct(metrics)])];
  const list = h("div", { class: "metric-choices" });

  /** @param {string} search */
  function show(search) {
    const matching = names.filter(matcher(search));
    const choices = matching.slice(0, MOST_LISTED).map((name) => {
      const onchange = () => {
        chosen = toggled(chosen, name);
      };
      const box = h("input", { type: "checkbox", checked: chosen.includes(name), onchange });
      return h("label", { "data-key": name }, box, h("span", { class: "clipped" }, name));
    });
    const rest = matching.length - choices.length;
    morph(
      list,
      choices,
      rest > 0 && h("p", { class: "more" }, `Search to reach the other ${formatCount(rest)}.`),
      !choices.length && h("p", { class: "more" }, "No metric matches."),
    );
  }

  async function onSubmit() {
    if (!chosen.length || chosen.length > MOST_LINES) throw new Error(`Choose 1 to ${MOST_LINES} metrics.`);
    const [entry, entries] = [JSON.stringify(chosen), state.now.chart];
    state.set({
      chart: replaced ? entries.map((old) => (old === replaced ? entry : old)) : [...entries, entry],
    });
  }

  show("");
  openDialog({
    title: "Chart of chosen metrics",
    fields: [searchBox("Find metrics", "", show), list],
    submit: replaced ? "Save" : "Add",
    onSubmit,
  });
}
