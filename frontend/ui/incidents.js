// What the run page, the inbox and the overview share about incidents.

/** @import { Finding, Incident, RecoveryState } from "../data/types.js" */
import { incidents } from "../data/alerting.js";
import { canOperate } from "../data/session.js";
import { runLink } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { formatCount, plural } from "../lib/format.js";
import { severityBadge, tag, timeAgo } from "./badges.js";
import { button } from "./controls.js";
import { icon } from "./icons.js";
import { confirmDismissal, isDismissible, pageFacts } from "./incident-pages.js";
import { openSilenceDialog } from "./silence-dialog.js";
import { VERDICTS } from "./verdicts.js";

/** @type {Record<RecoveryState, string>} */
export const RECOVERY_LABELS = {
  stopping: "Rolling back",
  relaunching: "Rolling back",
  on_trial: "Recovering",
  worked: "Recovered",
  interrupted: "Rolled back",
  relapsed: "Failed again",
  cancelled: "Roll-back cancelled",
  gave_up: "Recovery gave up",
  expired: "Recovery gave up",
};

/** The steps around an onset, with enough before it to show what normal was. @param {Pick<Finding, "onset_step" | "step">} alert */
export function onsetRange({ onset_step: onset, step }) {
  const margin = Math.ceil(Math.max(step - onset, step / 10, 10));
  return /** @type {[number, number]} */ ([Math.max(0, onset - margin), step + Math.ceil(margin / 2)]);
}

/** @param {string} run @param {Pick<Finding, "onset_step" | "step"> & {id?: number}} alert */
export function onsetLink(run, alert) {
  const [from, to] = onsetRange(alert);
  return runLink(run, { from, to, alert: alert.id });
}

/** @param {Incident} incident */
export const incidentTags = ({
  state,
  alerts,
  attempts,
  verdict,
  acknowledged_at,
  acknowledged_by,
  silenced,
  recovery,
}) => [
  attempts > 1 && tag(`Failed in ${plural(attempts, "attempt")}`),
  state === "resolved" && tag(alerts[0].ending === "closed" ? "Closed" : "Resolved"),
  recovery && tag(RECOVERY_LABELS[recovery]),
  verdict && tag(VERDICTS[verdict]),
  acknowledged_at !== null && tag(acknowledged_by ? `Acknowledged by ${acknowledged_by}` : "Acknowledged"),
  silenced && tag("Silenced"),
];

/** @param {Incident} incident @param {() => unknown} onChanged */
export function incidentActions(incident, onChanged) {
  if (!canOperate()) return [];
  const { id, run, state, closable, silenced } = incident;
  const acknowledge = () => incidents.acknowledge(id).then(onChanged);
  return [
    isDismissible(incident) && button("Dismiss page", () => confirmDismissal([incident], onChanged)),
    state === "firing" &&
      incident.acknowledged_at === null &&
      button([icon("finished"), "Acknowledge"], acknowledge),
    state === "firing" &&
      !silenced &&
      button([icon("silence"), "Silence"], () => openSilenceDialog(run, onChanged)),
    closable && button([icon("close"), "Close"], () => incidents.close(id).then(onChanged)),
  ];
}

/** @param {Incident[]} list @param {() => unknown} onChanged */
export function incidentList(list, onChanged) {
  const items = list.map((incident) => {
    const [leading, ...others] = incident.alerts;
    const facts = [
      h("a", { href: runLink(incident.run) }, incident.run_name),
      h("span", {}, incident.project),
      incident.owner && h("span", {}, incident.owner),
      h("code", {}, [...new Set([leading, ...others].map(({ rule }) => rule))].join(", ")),
      h("span", {}, `from step ${formatCount(incident.onset_step)}`),
      timeAgo(incident.opened_at),
    ];
    return h(
      "li",
      { class: incident.state, "data-key": incident.id },
      severityBadge(incident.severity),
      h(
        "div",
        {},
        h(
          "div",
          { class: "title-line" },
          h("a", { class: "strong", href: onsetLink(incident.run, leading) }, incident.title),
          incidentTags(incident),
        ),
        h("p", { class: "message" }, leading.message),
        h("p", { class: "facts" }, facts),
        pageFacts(incident),
      ),
      h("div", { class: "actions" }, incidentActions(incident, onChanged)),
    );
  });
  return h("ul", { class: "card incident-list", "aria-label": "Incidents" }, items);
}
