// The top of the run page: name, state, progress and actions.

/** @import { Run, Timeline } from "../../data/types.js" */
import { runs } from "../../data/api.js";
import { canEdit, canOperate } from "../../data/session.js";
import { link } from "../../lib/address.js";
import { h } from "../../lib/dom.js";
import { formatCount, formatDuration, formatPace } from "../../lib/format.js";
import { healthBadge, statusLabel, tag, timeAgo } from "../../ui/badges.js";
import { button, menu } from "../../ui/controls.js";
import { savedViews } from "../../ui/saved-views.js";
import { annotateRun, askRun, deleteRun, editRun } from "./actions.js";
import { longText } from "./long-text.js";

/** @type {Record<string, string>} */
const REQUESTS = { stop_request: "Asked to stop", checkpoint_request: "Asked to checkpoint" };

/** @param {Run} run @param {Timeline | undefined} timeline @param {() => unknown} onChanged */
export function runHeading(run, timeline, onChanged) {
  const title = h(
    "div",
    { class: "title-line" },
    h("h1", {}, run.name),
    healthBadge(run),
    run.archived && tag("Archived"),
    run.tags.map(tag),
  );
  const reason = run.status_reason && h("div", { class: "status-reason" }, longText(run.status_reason));
  return h(
    "div",
    { class: "page-heading" },
    h("div", {}, title, h("p", { class: "facts" }, facts(run))),
    h("div", { class: "actions" }, actions(run, onChanged)),
    reason,
    timeline?.events
      .filter(({ kind, state }) => kind in REQUESTS && (state === "asked" || state === "seen"))
      .map(request),
  );
}

/** One that has yet to be carried out. @param {Timeline["events"][number]} event */
function request({ kind, state, by, time }) {
  const fate = state === "seen" ? "seen by the job, and not done yet" : "not seen by the job yet";
  return h("p", { class: "status-reason" }, `${REQUESTS[kind]} by ${by} `, timeAgo(time), `: ${fate}.`);
}

/** @param {Run} run */
function facts(run) {
  const { step, total_steps: total, project } = run;
  const pace = run.status === "running" && run.pace;
  const texts = [
    step !== null && `Step ${formatCount(step)}${total ? ` of ${formatCount(total)}` : ""}`,
    pace && formatPace(pace),
    pace && total && step !== null && step < total && `about ${formatDuration((total - step) / pace)} left`,
    run.host,
    run.group && `group ${run.group}`,
    run.owner && `owner ${run.owner}`,
  ];
  return [
    h("a", { href: link("./", { project }) }, project),
    statusLabel(run),
    texts.filter(Boolean).map((text) => h("span", {}, text)),
    h("span", {}, "last seen ", timeAgo(run.last_seen)),
  ];
}

/** @param {Run} run @param {() => unknown} onChanged */
function actions(run, onChanged) {
  const item = { class: "menu-item" };
  const exports = [
    h("a", { ...item, href: runs.exportUrl(run.id, "csv"), download: `${run.id}.csv` }, "Export CSV"),
    h(
      "a",
      { ...item, href: runs.exportUrl(run.id, "jsonl"), download: `${run.id}.jsonl` },
      "Export JSON Lines",
    ),
  ];
  const compare = h("a", { class: "button", href: link("compare", { run: run.id }) }, "Compare");
  const archive = () => runs.edit(run.id, { archived: !run.archived }).then(onChanged);
  return [
    savedViews(),
    compare,
    canEdit() && button("Edit", () => editRun(run, onChanged)),
    menu("More actions", [
      canOperate() && button("Annotate", () => annotateRun(run), item),
      canOperate() &&
        run.status === "running" && [
          button("Ask to checkpoint", () => askRun(run, "checkpoint"), item),
          button("Ask to stop", () => askRun(run, "stop"), item),
        ],
      exports,
      canEdit() && [
        button(run.archived ? "Unarchive" : "Archive", archive, item),
        button("Delete", () => deleteRun(run), { class: "menu-item fault" }),
      ],
    ]),
  ];
}
