// What the run page, the inbox and the overview share about incidents.

/** @import { Finding, Incident } from "../data/types.js" */
import { incidents, silences } from "../data/api.js";
import { canEdit } from "../data/session.js";
import { runLink } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";
import { severityBadge, tag, timeAgo } from "./badges.js";
import { button, field, select } from "./controls.js";
import { openDialog } from "./dialog.js";
import { icon } from "./icons.js";
import { toast } from "./toast.js";

/** @type {[string, string][]} */
const DURATIONS = [
  ["3600", "1 hour"],
  ["14400", "4 hours"],
  ["43200", "12 hours"],
  ["86400", "1 day"],
  ["604800", "1 week"],
];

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
export const incidentTags = ({ state, acknowledged_at, acknowledged_by, silenced }) => [
  state === "resolved" && tag("Resolved"),
  acknowledged_at !== null && tag(acknowledged_by ? `Acknowledged by ${acknowledged_by}` : "Acknowledged"),
  silenced && tag("Silenced"),
];

/** @param {Incident} incident @param {() => unknown} onChanged */
export function incidentActions(incident, onChanged) {
  if (!canEdit() || incident.state !== "firing") return [];
  const acknowledge = () => incidents.acknowledge(incident.id).then(onChanged);
  const silence = () => openSilenceDialog({ run: incident.run, rule: incident.alerts[0].rule }, onChanged);
  return [
    incident.acknowledged_at === null && button([icon("finished"), "Acknowledge"], acknowledge),
    !incident.silenced && button([icon("silence"), "Silence"], silence),
  ];
}

/** @param {Incident[]} list @param {() => unknown} onChanged */
export function incidentList(list, onChanged) {
  const items = list.map((incident) => {
    const [leading, ...others] = incident.alerts;
    const facts = [
      h("a", { href: runLink(incident.run) }, incident.run_name),
      h("span", {}, incident.project),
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
        h("p", {}, leading.message),
        h("p", { class: "facts" }, facts),
      ),
      h("div", { class: "actions" }, incidentActions(incident, onChanged)),
    );
  });
  return h("ul", { class: "card incident-list", "aria-label": "Incidents" }, items);
}

/** @param {{run?: string, rule?: string}} scope what the form starts with @param {() => unknown} onChanged */
export function openSilenceDialog({ run, rule }, onChanged) {
  openDialog({
    title: "Silence notifications",
    submit: "Silence",
    fields: [
      h("p", { class: "muted" }, "Matching alerts still show here, but notify nobody."),
      field("Run id", h("input", { name: "run", value: run, placeholder: "Any run" })),
      !run && field("Project", h("input", { name: "project", placeholder: "Any project" })),
      field("Rule", h("input", { name: "rule", value: rule, placeholder: "Any rule" })),
      field("Duration", select(DURATIONS, "14400", { name: "duration" })),
      field("Reason", h("input", { name: "reason" })),
    ],
    async onSubmit({ duration, ...rest }) {
      const filled = Object.entries(rest).filter(([, value]) => value.trim());
      await silences.add({ ...Object.fromEntries(filled), duration: Number(duration) });
      toast("Silenced");
      onChanged();
    },
  });
}
