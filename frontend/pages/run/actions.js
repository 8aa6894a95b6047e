// What can be done to a run, each with its dialog.

/** @import { Incident, Run, Timeline } from "../../data/types.js" */
import { incidents, runs } from "../../data/api.js";
import { navigate } from "../../lib/address.js";
import { h } from "../../lib/dom.js";
import { formatCount } from "../../lib/format.js";
import { field } from "../../ui/controls.js";
import { confirmDanger, openDialog } from "../../ui/dialog.js";
import { toast } from "../../ui/toast.js";

/** Only what was changed is sent, since the trainer or another person may be changing the rest. @param {Run} run @param {() => unknown} onChanged */
export function editRun(run, onChanged) {
  const inputs = {
    Name: h("input", { name: "name", value: run.name, required: true }),
    Project: h("input", { name: "project", value: run.project, required: true }),
    Group: h("input", { name: "group", value: run.group }),
    Owner: h("input", { name: "owner", value: run.owner }),
    Tags: h("textarea", { name: "tags", rows: 3, placeholder: "One on each line" }, run.tags.join("\n")),
    Notes: h("textarea", { name: "notes", rows: 4 }, run.notes),
  };
  const atFirst = new Map(Object.values(inputs).map(({ name, value }) => [name, value]));
  openDialog({
    title: "Edit run",
    submit: "Save",
    fields: Object.entries(inputs).map(([label, input]) => field(label, input)),
    async onSubmit(values) {
      const touched = Object.entries(values).filter(([name, value]) => value !== atFirst.get(name));
      const { tags, ...changes } = Object.fromEntries(touched);
      await runs.edit(run.id, tags === undefined ? changes : { ...changes, tags: await retagged(run, tags) });
      await onChanged();
    },
  });
}

/** The run's present tags, with what was added to and removed from those that the dialog showed. @param {Run} run @param {string} text */
async function retagged(run, text) {
  /** @param {string} lines */
  const tagsIn = (lines) =>
    lines
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
  const [shown, typed] = [tagsIn(run.tags.join("\n")), tagsIn(text)];
  const { tags } = await runs.get(run.id);
  const kept = tags.filter((tag) =>
    tagsIn(tag).every((line) => typed.includes(line) || !shown.includes(line)),
  );
  return [...new Set([...kept, ...typed.filter((tag) => !shown.includes(tag))])];
}

/** @param {Run} run */
export function annotateRun(run) {
  openDialog({
    title: "Annotate the charts",
    submit: "Annotate",
    fields: annotationFields("", run.step),
    onSubmit: ({ text, step }) => runs.annotate(run.id, text, Number(step)),
  });
}

/** @param {Run} run @param {Timeline["events"][number]} annotation */
export function editAnnotation(run, annotation) {
  openDialog({
    title: "Edit the annotation",
    submit: "Save",
    fields: annotationFields(annotation.text, annotation.step),
    onSubmit: ({ text, step }) => runs.editAnnotation(run.id, annotation.id, { text, step: Number(step) }),
  });
}

/** @param {Run} run @param {Timeline["events"][number]} annotation */
export const removeAnnotation = (run, { id, text }) =>
  confirmDanger("Delete this annotation?", `“${text}”`, "Delete", () => runs.removeAnnotation(run.id, id));

/** @param {string | null} text @param {number | null} step */
const annotationFields = (text, step) => [
  field(
    "Text",
    h("textarea", { name: "text", rows: 2, required: true, placeholder: "Halved the learning rate" }, text),
  ),
  field("At step", h("input", { name: "step", type: "number", min: 0, value: step, required: true })),
];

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

/** @param {Incident} incident @param {string | null} obstacle @param {() => unknown} onChanged */
export function rollBack({ id, checkpoint }, obstacle, onChanged) {
  if (obstacle) return toast(`It cannot be rolled back: ${obstacle}.`, "critical");
  const from = checkpoint
    ? ` from its checkpoint of step ${formatCount(checkpoint.step)}, or an earlier one`
    : "";
  return confirmDanger("Roll this job back?", `It is stopped, and launched again${from}.`, "Roll back", () =>
    incidents.rollBack(id).then(onChanged),
  );
}

/** @param {Run} run */
export function deleteRun(run) {
  const loss = `“${run.name}” and all its points and alerts will be gone for good.`;
  const mayBeLive = run.status === "running" || run.status === "lost";
  confirmDanger(
    mayBeLive ? "Delete this live run?" : "Delete this run?",
    mayBeLive
      ? `${loss} Deleting does not stop the job: all that it logs from now on is discarded, and nobody is alerted. To end the job, ask it to stop first.`
      : `${loss} Archiving hides a run and keeps its data.`,
    "Delete run",
    async () => {
      await runs.remove(run.id);
      navigate("./");
      toast("Run deleted");
    },
  );
}
