// The Slack members whom pages mention, one for each owner of runs.

/** @import { Owner } from "../../data/types.js" */
import { owners } from "../../data/alerting.js";
import { h } from "../../lib/dom.js";
import { button, field } from "../../ui/controls.js";
import { openDialog } from "../../ui/dialog.js";
import { listTable, note, row, unseen } from "../../ui/layout.js";

/** @param {Owner[]} all @param {() => unknown} onChanged */
export function mentionTable(all, onChanged) {
  if (!all.length)
    return note("Give an owner's Slack member id, and pages for their runs will mention them.");
  const rows = all.map((owner) =>
    row(
      owner.name,
      h("span", { class: "strong" }, owner.name),
      h("code", {}, owner.slack_member),
      h(
        "div",
        { class: "actions" },
        button("Edit", () => openMentionDialog(owner, onChanged)),
        button("Remove", () => owners.remove(owner.name).then(onChanged)),
      ),
    ),
  );
  return listTable("Mention list", ["Owner", "Slack member", unseen("Actions")], rows);
}

/** @param {Owner | null} owner null for a new one @param {() => unknown} onChanged */
export function openMentionDialog(owner, onChanged) {
  const member = {
    name: "slack_member",
    value: owner?.slack_member,
    required: true,
    placeholder: "U024BE7LH",
  };
  openDialog({
    title: "Mention an owner",
    submit: "Save",
    fields: [
      field(
        "Owner",
        h("input", { name: "name", value: owner?.name, required: true, readonly: !!owner }),
        "As their runs show it.",
      ),
      field("Slack member id", h("input", member), "“Copy member ID”, in the menu of their Slack profile."),
    ],
    onSubmit: ({ name, slack_member }) => owners.save(name.trim(), slack_member).then(onChanged),
  });
}
