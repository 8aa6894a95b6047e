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
const MINUTES_IN_A_WEEK = 7 * 24 * 60;

/** @param {Channel | null} channel null for a new one @param {() => unknown} onChanged */
export function openChannelDialog(channel, onChanged) {
  const url = h("input", {
    name: "url",
    type: "url",
    required: !channel,
    autocomplete: "off",
    placeholder: channel ? "Unchanged" : "https://hooks.slack.com/services/…",
  });
  /** @param {string} label @param {"projects" | "owners" | "tags"} name @param {string} placeholder */
  const list = (label, name, placeholder) =>
    field(label, h("input", { name, value: channel?.[name].join(", "), placeholder }));
  /** @param {string} label @param {"notify_finished" | "include_samples"} name */
  const option = (label, name) =>
    h("label", { class: "inline" }, h("input", { type: "checkbox", name, checked: channel?.[name] }), label);
  const wait = h("input", {
    name: "escalate_after",
    type: "number",
    min: 0.01,
    max: MINUTES_IN_A_WEEK,
    step: "any",
    value: channel?.escalate_after && channel.escalate_after / 60,
    placeholder: "At once",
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
      channel?.managed
        ? h("p", { class: "muted" }, "Its URL comes from STEPWATCH_SLACK_WEBHOOK.")
        : field("Webhook URL", url, "Kept on the server, and never shown again."),
      field("Sends", select(SEVERITIES, channel?.min_severity ?? "critical", { name: "min_severity" })),
      option("Also say when a run finishes", "notify_finished"),
      option("Quote what the model wrote", "include_samples"),
      list("Projects", "projects", "All projects"),
      h("div", { class: "field-row" }, list("Owners", "owners", "Anybody"), list("Tags", "tags", "Any")),
      h("small", { class: "muted" }, "Separate names with commas. A run must match one of each list."),
      field(
        "Minutes without acknowledgement",
        wait,
        "For a second channel, which hears only what goes unanswered.",
      ),
    ],
    async onSubmit(values) {
      const body = {
        ...values,
        ...Object.fromEntries(["projects", "owners", "tags"].map((name) => [name, splitList(values[name])])),
        escalate_after: Number(values.escalate_after) * 60 || null,
        notify_finished: "notify_finished" in values,
        include_samples: "include_samples" in values,
      };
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
