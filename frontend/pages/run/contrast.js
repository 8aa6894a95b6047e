// In an incident: what the model wrote before the onset, beside what it has written since.

/** @import { ColumnRoles, Contrast, SampleRow, Side } from "../../data/media-types.js" */
/** @import { Incident } from "../../data/types.js" */
/** @import { RunModel } from "./model.js" */
/** @import { RunState } from "./state.js" */
import { media } from "../../data/media.js";
import { Query } from "../../data/query.js";
import { h } from "../../lib/dom.js";
import { formatCount } from "../../lib/format.js";
import { button } from "../../ui/controls.js";
import { brief, ending } from "./sample-view.js";

const OUTPUT_LENGTH = 200;
const PROMPT_LENGTH = 70;

/** @param {string} id @param {RunModel} model @param {RunState} state @param {() => void} render @param {AbortSignal} signal */
export function contrasts(id, model, state, render, signal) {
  const query = new Query(
    async ({ incident, ...span }) => ({ incident, found: await media.contrast(id, span) }),
    { staleWhen: (change) => change.touches(id, "samples"), onSettled: render, interval: 5000, signal },
  );

  /** @param {Incident} incident */
  return (incident) => {
    if (!model.media.value?.samples.length) return null;
    const [{ attempt, step, resolved_step: resolved }] = incident.alerts;
    const until = resolved === null ? null : Math.max(step, resolved - 1);
    const { value } = query.of({ incident: incident.id, onset: incident.onset_step, until, attempt });
    return value?.incident === incident.id && value.found && sideBySide(value.found, state);
  };
}

/** @param {Contrast} contrast @param {RunState} state */
function sideBySide({ name, roles, before, after }, state) {
  /** @param {string} title @param {Side} side */
  const column = (title, { step, total, rows }) => {
    const open = () => state.set({ tab: "samples", table: name, step, find: "", offset: 0 });
    return h(
      "section",
      { "aria-label": title },
      h(
        "header",
        {},
        h("h3", {}, `${title}, step ${formatCount(step)}`),
        button(`See all ${formatCount(total)}`, open, { class: "link" }),
      ),
      h(
        "ul",
        {},
        rows.map((row) => item(row, roles)),
      ),
    );
  };
  return h(
    "div",
    { class: "contrast" },
    before && column("Before the onset", before),
    column("After the onset", after),
  );
}

/** @param {SampleRow} row @param {ColumnRoles} roles */
const item = (row, { prompt, output, reward }) =>
  h(
    "li",
    {},
    h(
      "div",
      { class: "detail" },
      h("span", { class: "clipped" }, prompt && ending(row[prompt], PROMPT_LENGTH)),
      reward && h("span", { class: "number" }, `${reward} `, brief(row[reward], "", 20)),
    ),
    // The end, where a model gives its answer or is caught in a loop.
    h(
      "div",
      { class: "written" },
      output && (ending(row[output], OUTPUT_LENGTH) || brief(row[output], "", 0)),
    ),
  );
