// The silences in force.

/** @import { Silence } from "../../data/types.js" */
import { silences } from "../../data/api.js";
import { canOperate } from "../../data/session.js";
import { runLink } from "../../lib/address.js";
import { h } from "../../lib/dom.js";
import { formatDuration, formatTime } from "../../lib/format.js";
import { button } from "../../ui/controls.js";
import { listTable, row, unseen } from "../../ui/layout.js";
import { emptyState } from "../../ui/states.js";

/** @param {Silence[]} list @param {() => unknown} onChanged */
export function silenceTable(list, onChanged) {
  if (!list.length) {
    return emptyState(
      "Nothing is silenced",
      "A silence holds back notifications for a run, a project or a rule, for a while.",
    );
  }
  const rows = list.map((silence) =>
    row(
      silence.id,
      covers(silence),
      [silence.reason, silence.by && h("div", { class: "detail" }, `by ${silence.by}`)],
      h(
        "span",
        { class: "nowrap", title: formatTime(silence.expires) },
        `ends in ${formatDuration(silence.expires - Date.now() / 1000)}`,
      ),
      canOperate() &&
        h(
          "div",
          { class: "actions" },
          button("End now", () => silences.remove(silence.id).then(onChanged)),
        ),
    ),
  );
  const headings = ["Covers", "Reason", "Ends", unseen("Actions")];
  return h("div", { class: "card", "data-key": "silences" }, listTable("Silences", headings, rows));
}

/** @param {Silence} silence */
const covers = ({ run, project, rule, project_has_runs }) => [
  rule ? h("code", {}, rule) : "Every rule",
  run ? [" on the run ", h("a", { href: runLink(run) }, run)] : !project && " on every run",
  project && [" in the project ", h("span", { class: "strong" }, project)],
  !project_has_runs && h("div", { class: "fault" }, "No run is in this project yet"),
];
