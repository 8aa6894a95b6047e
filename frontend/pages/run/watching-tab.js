// Which rules watch the run, and which metric plays which role for them.

/** @import { Metric, RunDetail, Watcher } from "../../data/types.js" */
/** @import { IconName } from "../../ui/icons.js" */
/** @import { RunModel } from "./model.js" */
/** @import { RunState } from "./state.js" */
import { runs } from "../../data/api.js";
import { describeError } from "../../data/http.js";
import { canEdit } from "../../data/session.js";
import { matcher } from "../../lib/collections.js";
import { h } from "../../lib/dom.js";
import { formatCount, naturalOrder } from "../../lib/format.js";
import { button, searchBox, select } from "../../ui/controls.js";
import { icon } from "../../ui/icons.js";
import { card, listTable, note, row, table } from "../../ui/layout.js";
import { whenLoaded } from "../../ui/states.js";
import { toast } from "../../ui/toast.js";

const MOST_METRICS = 60;
/** In the order shown. @type {Record<Watcher["state"], [IconName, string]>} */
const STATES = {
  firing: ["critical", "Firing"],
  error: ["failed", "Error"],
  pending: ["warning", "Pending"],
  watching: ["ok", "Watching"],
  missing_inputs: ["info", "Lacks inputs"],
  off: ["lost", "Off"],
};

const PROFILE_TAG = "profile=";
const PROFILES = {
  supervised: "Supervised training",
  on_policy: "On-policy RL",
  value_based: "Value-based RL",
  llm_rl: "RL on a language model",
};

/** @param {RunDetail} run @param {RunModel} model @param {RunState} state */
export function watchingTab(run, model, state) {
  const labels = model.roleLabels.value ?? {};
  const search = searchBox("Find a metric", state.now.metric, (metric) => state.set({ metric }));

  /** @param {string} metric @param {string | null} role null for the automatic one */
  const assign = (metric, role) => save(() => runs.edit(run.id, { role_changes: { [metric]: role } }));

  /** @param {string | null} profile null for the automatic one */
  const readAs = (profile) =>
    save(async () => {
      const tags = (await runs.get(run.id)).tags.filter((tag) => !tag.startsWith(PROFILE_TAG));
      await runs.edit(run.id, { tags: profile ? [...tags, PROFILE_TAG + profile] : tags });
    });

  /** @param {() => Promise<unknown>} change */
  async function save(change) {
    try {
      await change();
    } catch (error) {
      toast(describeError(error), "critical");
    }
    await Promise.all([model.run, model.metrics, model.watchers].map((part) => part.reload()));
  }

  return h(
    "div",
    { class: "columns", "data-key": "watching" },
    card(
      "Rules",
      null,
      whenLoaded(model.watchers, "the rules", ({ watchers, profile }) => [
        profileChoice(profile, run, readAs),
        watcherTable(watchers, labels),
      ]),
    ),
    card(
      "Roles",
      search,
      note("Rules and key charts follow a metric's role. Changing one judges the run afresh."),
      whenLoaded(model.metrics, "the metrics", (metrics) =>
        roleTable(metrics, state.now.metric, run, labels, assign),
      ),
    ),
  );
}

/** @param {string} profile @param {RunDetail} run @param {(profile: string | null) => Promise<void>} readAs */
function profileChoice(profile, run, readAs) {
  const choice = select(Object.entries(PROFILES), profile, {
    disabled: !canEdit(),
    onchange: (event) => readAs(event.target.value),
  });
  const reset =
    canEdit() &&
    run.tags.includes(PROFILE_TAG + profile) &&
    button("Reset", () => readAs(null), { "aria-label": "Reset the kind of run" });
  return h("div", { class: "inline profile" }, h("label", { class: "inline" }, "Judged as", choice), reset);
}

/** @param {Watcher[]} watchers @param {Record<string, string>} labels */
function watcherTable(watchers, labels) {
  const order = Object.keys(STATES);
  const rows = watchers
    .toSorted((a, b) => order.indexOf(a.state) - order.indexOf(b.state))
    .map(({ rule, description, state, metrics, missing, hint }) =>
      row(
        rule,
        [h("code", {}, rule), h("div", { class: "detail" }, description)],
        h("span", { class: `status ${state}` }, icon(STATES[state][0]), STATES[state][1]),
        state === "missing_inputs"
          ? h("span", { class: "muted", title: missing.map((role) => labels[role] ?? role).join(", ") }, hint)
          : metrics.slice(0, 4).join(", ") + (metrics.length > 4 ? ` and ${metrics.length - 4} more` : ""),
      ),
    );
  return listTable("Rules on this run", ["Rule", "State", "Inputs"], rows);
}

/**
 * @param {Metric[]} metrics @param {string} search @param {RunDetail} run @param {Record<string, string>} labels
 * @param {(metric: string, role: string | null) => Promise<void>} assign
 */
function roleTable(metrics, search, run, labels, assign) {
  const matches = matcher(search);
  const matching = metrics
    .filter(({ name }) => matches(name))
    .sort((a, b) => Number(!a.role) - Number(!b.role) || naturalOrder(a.name, b.name));
  if (!matching.length) return note(metrics.length ? "No metric matches." : "No metrics yet.");
  const rows = matching.slice(0, MOST_METRICS).map(({ name, role }) => {
    const choice = select([["none", "No role"], ...Object.entries(labels)], role ?? "none", {
      "aria-label": `Role of ${name}`,
      disabled: !canEdit(),
      onchange: (event) => assign(name, event.target.value),
    });
    const reset =
      canEdit() &&
      Object.hasOwn(run.role_overrides, name) &&
      button("Reset", () => assign(name, null), { "aria-label": `Reset the role of ${name}` });
    return row(name, h("code", {}, name), h("div", { class: "inline" }, choice, reset));
  });
  return [
    table("Roles of metrics", ["Metric", "Role"], rows),
    matching.length > MOST_METRICS &&
      note(`Search to reach the other ${formatCount(matching.length - MOST_METRICS)}.`),
  ];
}
