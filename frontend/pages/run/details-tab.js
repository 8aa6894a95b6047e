// The run's config, environment, notes and history.

/** @import { RunDetail, Timeline } from "../../data/types.js" */
/** @import { RunModel } from "./model.js" */
import { query } from "../../lib/address.js";
import { flatten, matcher } from "../../lib/collections.js";
import { h } from "../../lib/dom.js";
import { formatCount, formatTime, humanize, naturalOrder, plural } from "../../lib/format.js";
import { copyButton, searchBox } from "../../ui/controls.js";
import { card, note, row, table } from "../../ui/layout.js";
import { whenLoaded } from "../../ui/states.js";

const MOST_EVENTS = 100;

/** @param {RunDetail} run @param {RunModel} model @param {() => void} render */
export function detailsTab(run, model, render) {
  const search = searchBox("Search config", query.get("config"), (config) => {
    query.set({ config });
    render();
  });
  const about = {
    id: run.id,
    source: run.source,
    created: formatTime(run.created),
    ...(run.ended && { ended: formatTime(run.ended) }),
    ...run.environment,
  };
  return h(
    "div",
    { class: "columns", "data-key": "details" },
    card(
      "Config",
      [search, copyButton(JSON.stringify(run.config, null, 2), "Copy the config as JSON")],
      settings(
        [...flatten(run.config)].sort(([a], [b]) => naturalOrder(a, b)),
        query.get("config"),
      ),
    ),
    h(
      "div",
      { class: "stack" },
      run.notes && card("Notes", null, h("p", { class: "notes" }, run.notes)),
      card("Environment", null, settings([...flatten(about)], "")),
      card("Timeline", null, whenLoaded(model.timeline, "the timeline", history)),
    ),
  );
}

/** @param {[string, string][]} entries @param {string} search */
function settings(entries, search) {
  const matches = matcher(search);
  const shown = entries.filter((entry) => matches(entry.join(" ")));
  if (!shown.length) return note(entries.length ? "No key matches." : "This run sent no config.");
  return h(
    "dl",
    { class: "settings" },
    shown.map(([key, value]) => h("div", {}, h("dt", {}, key), h("dd", {}, value))),
  );
}

/** @param {Timeline} timeline */
function history({ events, attempts }) {
  const entries = [
    ...attempts.map(({ number, started, first_step, ranks }) => ({
      time: started,
      step: first_step,
      what: `Attempt ${number}`,
      text: ranks.length > 1 ? plural(ranks.length, "rank") : "",
    })),
    ...events.map(({ kind, time, step, text, by }) => ({
      time,
      step,
      what: humanize(kind),
      text: [text, by && `by ${by}`].filter(Boolean).join(", "),
    })),
  ].sort((a, b) => b.time - a.time);
  if (!entries.length) return note("Nothing has happened yet.");
  const rows = entries
    .slice(0, MOST_EVENTS)
    .map(({ time, step, what, text }, i) =>
      row(
        i,
        h("span", { class: "nowrap" }, formatTime(time)),
        step !== null && formatCount(step),
        what,
        text,
      ),
    );
  return [
    table("Events", ["Time", "Step", "Event", "Detail"], rows),
    entries.length > MOST_EVENTS &&
      note(`The latest ${MOST_EVENTS} of ${formatCount(entries.length)} events.`),
  ];
}
