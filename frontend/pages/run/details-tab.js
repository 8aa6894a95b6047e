// The run's config, environment, notes and history.

/** @import { RunDetail, Timeline } from "../../data/types.js" */
/** @import { RunModel } from "./model.js" */
/** @import { RunState } from "./state.js" */
import { canOperate } from "../../data/session.js";
import { flatten, matcher } from "../../lib/collections.js";
import { h } from "../../lib/dom.js";
import { formatCount, formatTime, humanize, naturalOrder, plural } from "../../lib/format.js";
import { copyButton, iconButton, searchBox } from "../../ui/controls.js";
import { card, note } from "../../ui/layout.js";
import { whenLoaded } from "../../ui/states.js";
import { editAnnotation, removeAnnotation } from "./actions.js";
import { longText } from "./long-text.js";

const MOST_EVENTS = 100;

/** @param {RunDetail} run @param {RunModel} model @param {RunState} state */
export function detailsTab(run, model, state) {
  const search = searchBox("Search config", state.now.config, (config) => state.set({ config }));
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
        state.now.config,
      ),
    ),
    h(
      "div",
      { class: "stack" },
      run.notes && card("Notes", null, h("p", { class: "notes" }, run.notes)),
      card("Environment", null, settings([...flatten(about)], "")),
      card(
        "Timeline",
        null,
        whenLoaded(model.timeline, "the timeline", (timeline) => history(timeline, run)),
      ),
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

/** @param {Timeline} timeline @param {RunDetail} run */
function history({ events, attempts }, run) {
  const entries = [
    ...attempts.map(({ number, started, first_step, ranks }) => ({
      key: `attempt ${number}`,
      time: started,
      step: first_step,
      what: `Attempt ${number}`,
      text: ranks.length > 1 ? plural(ranks.length, "rank") : "",
      by: null,
      state: null,
      actions: null,
    })),
    ...events.map((event) => ({
      ...event,
      key: `event ${event.id}`,
      what: humanize(event.kind),
      actions: event.kind === "annotation" &&
        canOperate() && [
          iconButton("edit", "Edit the annotation", () => editAnnotation(run, event)),
          iconButton("close", "Delete the annotation", () => removeAnnotation(run, event)),
        ],
    })),
  ].sort((a, b) => b.time - a.time);
  if (!entries.length) return note("Nothing has happened yet.");
  const items = entries.slice(0, MOST_EVENTS).map(({ key, time, step, what, text, by, state, actions }) => {
    const facts = [step !== null && `step ${formatCount(step)}`, formatTime(time), by && `by ${by}`, state];
    return h(
      "li",
      { "data-key": key },
      h(
        "div",
        {},
        h("span", { class: "strong" }, what),
        h("span", { class: "detail" }, facts.filter(Boolean).join(" · ")),
        actions,
      ),
      text && longText(text),
    );
  });
  return [
    h("ol", { class: "timeline" }, items),
    entries.length > MOST_EVENTS &&
      note(`The latest ${MOST_EVENTS} of ${formatCount(entries.length)} events.`),
  ];
}
