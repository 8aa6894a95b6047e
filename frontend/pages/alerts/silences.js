// The silences in force.

/** @import { Silence } from "../../data/types.js" */
import { silences } from "../../data/api.js";
import { canEdit } from "../../data/session.js";
import { runLink } from "../../lib/address.js";
import { h } from "../../lib/dom.js";
import { formatDuration, formatTime } from "../../lib/format.js";
import { button } from "../../ui/controls.js";
import { row, table, unseen } from "../../ui/layout.js";
import { emptyState } from "../../ui/states.js";

/** @param {Silence[]} list @param {() => unknown} onChanged */
export function silenceTable(list, onChanged) {
  if (!list.length) {
    return emptyState(
      "Nothing is silenced",
      "A silence holds back notifications for a run, a project or a rule, for a while.",
    );
  }
  const any = () => h("span", { class: "muted" }, "Any");
  const rows = list.map(({ id, run, project, rule, reason, by, expires }) =>
    row(
      id,
      run ? h("a", { href: runLink(run) }, run) : any(),
      project || any(),
      rule ? h("code", {}, rule) : any(),
      [reason, by && h("div", { class: "detail" }, `by ${by}`)],
      h(
        "span",
        { class: "nowrap", title: formatTime(expires) },
        `in ${formatDuration(expires - Date.now() / 1000)}`,
      ),
      canEdit() &&
        h(
          "div",
          { class: "actions" },
          button("End now", () => silences.remove(id).then(onChanged)),
        ),
    ),
  );
  const headings = ["Run", "Project", "Rule", "Reason", "Ends", unseen("Actions")];
  return h("div", { class: "card", "data-key": "silences" }, table("Silences", headings, rows));
}
