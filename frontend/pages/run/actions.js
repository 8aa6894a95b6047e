// What can be done to a run, each with its dialog.

/** @import { Run } from "../../data/types.js" */
import { runs } from "../../data/api.js";
import { navigate } from "../../lib/address.js";
import { h } from "../../lib/dom.js";
import { field } from "../../ui/controls.js";
import { confirmDanger, openDialog, splitList } from "../../ui/dialog.js";
import { toast } from "../../ui/toast.js";

/** @param {Run} run @param {() => unknown} onChanged */
export function editRun(run, onChanged) {
  openDialog({
    title: "Edit run",
    submit: "Save",
    fields: [
      field("Name", h("input", { name: "name", value: run.name, required: true })),
      field("Project", h("input", { name: "project", value: run.project, required: true })),
      field("Tags", h("input", { name: "tags", value: run.tags.join(", ") }), "Separate tags with commas."),
      field("Notes", h("textarea", { name: "notes", rows: 4 }, run.notes)),
    ],
    onSubmit: (values) => runs.edit(run.id, { ...values, tags: splitList(values.tags) }).then(onChanged),
  });
}

/** @param {Run} run */
export function annotateRun(run) {
  openDialog({
    title: "Annotate the charts",
    submit: "Annotate",
    fields: [
      field("Text", h("input", { name: "text", required: true, placeholder: "Halved the learning rate" })),
      field("At step", h("input", { name: "step", type: "number", min: 0, value: run.step, required: true })),
    ],
    onSubmit: ({ text, step }) => runs.annotate(run.id, text, Number(step)),
  });
}

/** @param {Run} run @param {"stop" | "checkpoint"} action */
export function askRun(run, action) {
  openDialog({
    title: `Ask the run to ${action}`,
    submit: `Ask to ${action}`,
    danger: action === "stop",
    fields: [
      h(
        "p",
        {},
        "The trainer hears this within seconds. It acts only if its loop checks ",
        h("code", {}, `run.should_${action}`),
        ".",
      ),
      field("Reason", h("input", { name: "reason" })),
    ],
    onSubmit: ({ reason }) =>
      runs.ask(run.id, action, reason).then(() => toast(`Asked the run to ${action}`)),
  });
}

/** @param {Run} run */
export function deleteRun(run) {
  confirmDanger(
    "Delete this run?",
    `“${run.name}” and all its points and alerts will be gone for good. Archiving hides a run and keeps its data.`,
    "Delete run",
    async () => {
      await runs.remove(run.id);
      navigate("./");
      toast("Run deleted");
    },
  );
}
