// Adding and editing a channel. Its URL and secret are write-only, so the form never shows them.

/** @import { Channel } from "../../data/types.js" */
import { channels } from "../../data/api.js";
import { h } from "../../lib/dom.js";
import { field, select } from "../../ui/controls.js";
import { openDialog, splitList } from "../../ui/dialog.js";

/** @type {[string, string][]} */
export const KINDS = [
  ["slack", "Slack"],
  ["webhook", "Webhook"],
];
/** @type {[string, string][]} */
export const SEVERITIES = [
  ["critical", "Critical only"],
  ["warning", "Warning and critical"],
  ["info", "Everything"],
];

/** @param {Channel | null} channel null for a new one @param {() => unknown} onChanged */
export function openChannelDialog(channel, onChanged) {
  const url = h("input", {
    name: "url",
    type: "url",
    required: !channel,
    autocomplete: "off",
    placeholder: channel ? "Unchanged" : "https://hooks.slack.com/services/…",
  });
  const projects = h("input", {
    name: "projects",
    value: channel?.projects.join(", "),
    placeholder: "All projects",
  });
  openDialog({
    title: channel ? "Edit channel" : "Add a channel",
    submit: channel ? "Save" : "Add",
    fields: [
      field(
        "Name",
        h("input", { name: "name", value: channel?.name, required: true, placeholder: "#training-alerts" }),
      ),
      !channel && field("Kind", select(KINDS, "slack", { name: "kind" })),
      field("Webhook URL", url, "Kept on the server, and never shown again."),
      field("Sends", select(SEVERITIES, channel?.min_severity ?? "critical", { name: "min_severity" })),
      field("Projects", projects, "Separate projects with commas."),
    ],
    async onSubmit(values) {
      const body = { ...values, projects: splitList(values.projects) };
      if (channel) return channels.edit(channel.id, body).then(onChanged);
      const { generated_secret: secret } = await channels.add(body);
      await onChanged();
      if (secret) showSecret(secret);
    },
  });
}

/** @param {string} secret */
function showSecret(secret) {
  const text = h("input", { value: secret, readonly: true, onfocus: (event) => event.target.select() });
  openDialog({
    title: "Copy the signing secret",
    fields: [
      field(
        "Secret",
        text,
        "The receiver checks each request's signature with it. It is shown only this once.",
      ),
    ],
    submit: "Done",
    onSubmit: async () => {},
  });
}
