// What became of a run that was rolled back: each attempt as a lane, with what it cost.

/** @import { Incident, Recovery, RecoveryState, Run, Story } from "../../data/types.js" */
import { h } from "../../lib/dom.js";
import { formatCount, formatDuration, plural } from "../../lib/format.js";
import { severityBadge, tag, timeAgo } from "../../ui/badges.js";
import { onsetLink, RECOVERY_LABELS } from "../../ui/incidents.js";

/** @type {Partial<Record<RecoveryState, "ok" | "critical">>} */
const TONES = { worked: "ok", gave_up: "critical", expired: "critical", relapsed: "critical" };

/** @typedef {{kind: "kept" | "redone" | "broken", from: number, to: number}} Stretch */

/** @param {Story[]} stories @param {Run} run @param {Incident[]} incidents */
export function recoveryCard(stories, run, incidents) {
  const story = stories.at(-1);
  if (!story) return null;
  const [first, last] = [story.recoveries[0], story.recoveries[story.recoveries.length - 1]];
  const alert = incidents.find(({ id }) => id === first.incident)?.alerts.findLast(isOf(first));
  const tone = TONES[last.state] ?? "info";
  return h(
    "section",
    { class: `card recovery ${tone}`, "aria-label": "Recovery", "data-key": "recovery" },
    h(
      "header",
      {},
      h(
        "div",
        { class: "title-line" },
        severityBadge(tone, RECOVERY_LABELS[last.state]),
        h("h2", {}, first.title),
        h("p", { class: "facts" }, cost(story), timeAgo(first.asked_at)),
      ),
      alert && h("a", { class: "button", href: onsetLink(run.id, alert) }, "Show what broke"),
    ),
    lanes(story, run),
    stories.length > 1 && earlier(stories.slice(0, -1)),
  );
}

/** @param {Recovery} recovery @returns {(alert: Incident["alerts"][number]) => boolean} */
const isOf = (recovery) => (alert) => alert.attempt === recovery.attempt && alert.title === recovery.title;

/** @param {Story} story */
function cost({ steps_lost: steps, seconds_lost: seconds }) {
  const losses = [steps !== null && plural(steps, "step"), seconds !== null && formatDuration(seconds)];
  return (
    losses.some(Boolean) && h("span", { class: "strong" }, `Lost ${losses.filter(Boolean).join(" and ")}`)
  );
}

/** @param {Story[]} stories */
function earlier(stories) {
  const items = stories.toReversed().map((story) => {
    const { title, asked_at } = story.recoveries[0];
    const outcome = RECOVERY_LABELS[story.recoveries[story.recoveries.length - 1].state];
    return h("li", { class: "facts" }, h("span", {}, `${outcome}: ${title}`), cost(story), timeAgo(asked_at));
  });
  return h("details", {}, h("summary", {}, `${formatCount(stories.length)} before this`), h("ul", {}, items));
}

/** @param {Story} story @param {Run} run */
function lanes({ recoveries, goal_step: goal }, run) {
  const last = recoveries[recoveries.length - 1];
  const place = scaleFor(recoveries, goal);
  /** @param {number} attempt @param {Stretch[]} stretches @param {import("../../lib/dom.js").Child} words */
  const lane = (attempt, stretches, words) =>
    h(
      "li",
      {},
      h("span", { class: "muted nowrap" }, `Attempt ${attempt}`),
      h("span", { class: "lane", "aria-hidden": true }, stretches.map(place)),
      h("span", {}, words),
    );
  const failed = recoveries.map((one, i) => {
    const began = recoveries[i - 1]?.checkpoint?.step ?? 0;
    const backTo = Math.min(...recoveries.slice(i).map(({ checkpoint }) => checkpoint?.step ?? Infinity));
    return lane(one.attempt, stretchesOf(one, began, backTo, run), [
      i > 0 && `${resumption(recoveries[i - 1])} `,
      failure(one),
      one === last && !one.resumed_at && [` ${standstill(one)} `, tag(`Request ${one.request}`)],
    ]);
  });
  /** @type {Stretch[]} */
  const since = [{ kind: "kept", from: last.checkpoint?.step ?? 0, to: run.step ?? 0 }];
  const hasMoved = last.state !== "expired" && (last.state !== "on_trial" || run.step !== last.reached_step);
  return h(
    "ol",
    { class: "lanes" },
    failed,
    !!last.resumed_at &&
      lane(last.attempt + 1, hasMoved ? since : [], `${resumption(last)} ${outcome(last, goal)}`),
  );
}

/** Draws stretches on an axis that spans the trouble, and half as much again before it. @param {Recovery[]} recoveries @param {number | null} goal */
function scaleFor(recoveries, goal) {
  const earliest = Math.min(...recoveries.map((one) => one.checkpoint?.step ?? one.onset_step ?? 0));
  const end = Math.max(goal ?? 0, earliest + 10);
  const start = Math.max(0, earliest - (end - earliest) / 2);
  /** @param {number} step */
  const percent = (step) => 100 * Math.min(1, Math.max(0, (step - start) / (end - start)));
  return (/** @type {Stretch} */ { kind, from, to }) =>
    to >= from && h("span", { class: kind, style: `left: ${percent(from)}%; right: ${100 - percent(to)}%` });
}

/** @param {Recovery} recovery @param {number} began @param {number} backTo the step that the run went back to in the end @param {Run} run @returns {Stretch[]} */
function stretchesOf({ onset_step, reached_step, state }, began, backTo, run) {
  const reached = reached_step ?? (state === "stopping" ? run.step : null) ?? began;
  const onset = Math.min(onset_step ?? reached, reached);
  const kept = Math.min(backTo, onset);
  return [
    { kind: "kept", from: began, to: kept },
    { kind: "redone", from: Math.max(began, kept), to: onset },
    { kind: "broken", from: onset, to: reached },
  ];
}

/** @param {Recovery} recovery */
function failure({ title, onset_step: onset, reached_step: reached, by }) {
  const at = reached === null ? "" : ` at step ${formatCount(reached)}`;
  const asked = by ? ` ${by} asked for the roll-back.` : "";
  if (onset === null) return `${title}${at}.${asked}`;
  return `${title} from step ${formatCount(onset)}${at && `; stopped${at}`}.${asked}`;
}

/** @param {Recovery} recovery */
function resumption({ checkpoint, notes }) {
  const from = checkpoint ? `Resumed from step ${formatCount(checkpoint.step)}` : "Launched again";
  return `${from}${notes.length ? ` (${notes.join("; ")})` : ""}.`;
}

/** For one that has not been launched again. @param {Recovery} recovery */
function standstill({ state, reason }) {
  if (reason) return `Not launched again: ${reason}.`;
  return state === "stopping" ? "Waiting for the job to stop." : "Launching it again.";
}

/** @param {Recovery} recovery @param {number | null} goal */
function outcome({ state, reason }, goal) {
  if (state === "worked") return "It got past the failure.";
  if (state === "on_trial")
    return goal === null ? "" : `It has recovered once it reaches step ${formatCount(goal)}.`;
  return reason ? `Then ${reason}.` : "The failure came back.";
}
