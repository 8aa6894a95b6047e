// The incident, first on the page: what happened, since when, in what order, and what to do.

/** @import { Alert, Incident, Run } from "../../data/types.js" */
/** @import { Child } from "../../lib/dom.js" */
import { canOperate } from "../../data/session.js";
import { h } from "../../lib/dom.js";
import { formatCount, plural } from "../../lib/format.js";
import { severityBadge, timeAgo } from "../../ui/badges.js";
import { button, copyButton } from "../../ui/controls.js";
import { icon } from "../../ui/icons.js";
import { pageFacts } from "../../ui/incident-pages.js";
import { incidentActions, incidentTags, onsetRange } from "../../ui/incidents.js";
import { verdictButtons, verdictFacts } from "../../ui/verdicts.js";
import { askRun, rollBack } from "./actions.js";

const MOST_SIGNALS = 5;
const MOVEMENTS = /** @type {const} */ ({
  rose: ["up", "rose"],
  fell: ["down", "fell"],
  "non-finite": ["close", "turned non-finite"],
});

/** The incident that a link names, or else the worst one still firing or owed. @param {Incident[]} incidents @param {string} alertId */
export function leadingIncident(incidents, alertId) {
  const firing = incidents.filter(({ state }) => state === "firing");
  return (
    incidents.find(({ alerts }) => alerts.some(({ id }) => String(id) === alertId)) ??
    firing.find(({ severity }) => severity === "critical") ??
    firing.find(({ severity }) => severity === "warning") ??
    incidents.find(({ owed }) => owed)
  );
}

/**
 * @param {Incident} incident @param {Run} run
 * @param {{onZoom: (range: [number, number]) => void, onChanged: () => unknown, obstacle: string | null | undefined}} handlers
 *   `obstacle` is why it cannot be rolled back, and null if it can
 * @param {Child} samples from before and after the onset
 */
export function incidentCard(incident, run, { onZoom, onChanged, obstacle }, samples) {
  const [alert, ...others] = incident.alerts;
  const firing = incident.state === "firing";
  const range = onsetRange({ onset_step: incident.onset_step, step: alert.step });
  const header = h(
    "header",
    {},
    h(
      "div",
      { class: "title-line" },
      severityBadge(incident.severity),
      h("h2", {}, incident.title),
      incidentTags(incident),
    ),
    h(
      "div",
      { class: "actions" },
      button([icon("zoom"), "Zoom to onset"], () => onZoom(range)),
      incidentActions(incident, onChanged),
      canOperate() &&
        firing &&
        run.status === "running" &&
        obstacle !== undefined &&
        incident.recovery !== "stopping" &&
        button("Roll back", () => rollBack(incident, obstacle, onChanged)),
      canOperate() &&
        firing &&
        run.status === "running" &&
        button([icon("stopped"), "Ask to stop"], () => askRun(run, "stop"), { class: "button danger" }),
    ),
  );
  const story = h(
    "div",
    {},
    h("p", { class: "message" }, alert.message),
    h("p", { class: "facts" }, facts(incident, alert)),
    alert.causes.length > 0 && folded(plural(alert.causes.length, "likely cause"), alert.causes),
    others.length > 0 && folded(plural(others.length, "related alert"), others.map(relatedAlert)),
  );
  return h(
    "section",
    {
      class: `card incident ${firing ? incident.severity : ""}`,
      "aria-label": "Incident",
      "data-key": incident.id,
    },
    header,
    h("div", { class: "incident-body" }, story, signals(incident), remedies(incident, alert)),
    samples,
    incident.output !== null && output(incident.output),
    h(
      "footer",
      {},
      h("div", {}, pageFacts(incident), verdictFacts(incident)),
      canOperate() && verdictButtons(incident, onChanged),
    ),
  );
}

/** @param {Incident} incident @param {Alert} alert */
const facts = (incident, alert) => [
  h("span", { class: "strong" }, `Onset at step ${formatCount(incident.onset_step)}`),
  h("span", {}, `${alert.severity} at ${formatCount(alert.step)}`),
  h("span", {}, "opened ", timeAgo(incident.opened_at)),
  alert.resolved_step !== null && h("span", {}, `resolved at ${formatCount(alert.resolved_step)}`),
  alert.rank !== null && h("span", {}, `rank ${alert.rank}`),
  h("code", {}, alert.rule),
];

/** @param {string} text */
const output = (text) =>
  h(
    "div",
    { class: "output" },
    h("h3", {}, "The end of its output"),
    h("pre", { tabindex: 0, role: "group", "aria-label": "The end of its output" }, h("samp", {}, text)),
  );

/** @param {Alert} alert */
const relatedAlert = (alert) => [h("code", {}, alert.rule), ` ${alert.message}`];

/** @param {string} summary @param {Child[]} items */
const folded = (summary, items) => h("details", {}, h("summary", {}, summary), bullets(items));

/** @param {Child[]} items */
const bullets = (items) => h("ul", { class: "bullets" }, ...items.map((item) => h("li", {}, item)));

/** @param {Incident} incident */
function signals({ signals }) {
  const items = signals.slice(0, MOST_SIGNALS).map(({ metric, step, movement }) => {
    const [symbol, verb] = MOVEMENTS[movement];
    return h(
      "li",
      {},
      h("span", { class: "number muted" }, formatCount(step)),
      icon(symbol),
      h("span", {}, h("code", {}, metric), " ", h("span", { class: "nowrap" }, verb)),
    );
  });
  return (
    items.length > 0 && h("div", {}, h("h3", {}, "What moved, by step"), h("ol", { class: "signals" }, items))
  );
}

/** @param {Incident} incident @param {Alert} alert */
function remedies({ checkpoint }, { advice }) {
  const rollback = checkpoint && [
    `Last checkpoint before the onset, step ${formatCount(checkpoint.step)}: `,
    h("code", {}, checkpoint.path),
    copyButton(checkpoint.path, "Copy the checkpoint's path"),
  ];
  const items = rollback ? [...advice, rollback] : advice;
  return items.length > 0 && h("div", {}, h("h3", {}, "What to try"), bullets(items));
}
