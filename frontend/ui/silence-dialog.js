// The form for a new silence.

import { rules, silences } from "../data/alerting.js";
import { h } from "../lib/dom.js";
import { field, select } from "./controls.js";
import { openDialog } from "./dialog.js";
import { toast } from "./toast.js";

/** @type {[string, string][]} */
const DURATIONS = [
  ["3600", "1 hour"],
  ["14400", "4 hours"],
  ["43200", "12 hours"],
  ["86400", "1 day"],
  ["604800", "1 week"],
];

/**
 * For an incident it starts as the whole run, since one failure sets off many rules.
 * @param {string | null} run @param {() => unknown} onChanged
 */
export async function openSilenceDialog(run, onChanged) {
  const names = (await rules.list()).map(({ name }) => h("option", { value: name }));
  openDialog({
    title: "Silence notifications",
    submit: "Silence",
    fields: [
      h(
        "p",
        { class: "muted" },
        "Matching alerts still show here. What is firing when the silence ends is sent then.",
      ),
      field("Run id", h("input", { name: "run", value: run, placeholder: "Any run" })),
      !run && field("Project", h("input", { name: "project", placeholder: "Any project" })),
      field("Rule", h("input", { name: "rule", list: "rule-names", placeholder: "Any rule" })),
      h("datalist", { id: "rule-names" }, names),
      field("Duration", select(DURATIONS, "14400", { name: "duration" })),
      field("Reason", h("input", { name: "reason" })),
    ],
    async onSubmit({ duration, ...rest }) {
      const filled = Object.entries(rest).filter(([, value]) => value.trim());
      const made = await silences.add({ ...Object.fromEntries(filled), duration: Number(duration) });
      if (made.project_has_runs) toast(made.rule ? `Silenced ${made.rule} only` : "Silenced");
      else
        toast(
          `No run is in the project “${made.project}” yet, so this silence covers nothing so far.`,
          "critical",
        );
      onChanged();
    },
  });
}
