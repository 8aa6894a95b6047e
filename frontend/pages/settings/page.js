// Settings: the channels that incidents are sent to, and the owners whom they mention.

/** @import { Channel } from "../../data/types.js" */
/** @import { PageContext } from "../../shell/router.js" */
import { channels, owners } from "../../data/alerting.js";
import { Resource } from "../../data/resource.js";
import { canEdit } from "../../data/session.js";
import { h, morph } from "../../lib/dom.js";
import { formatDuration, plural } from "../../lib/format.js";
import { every } from "../../lib/timing.js";
import { severityBadge, tag, timeAgo } from "../../ui/badges.js";
import { button } from "../../ui/controls.js";
import { confirmDanger } from "../../ui/dialog.js";
import { icon } from "../../ui/icons.js";
import { card, listTable, pageHeading, row, unseen } from "../../ui/layout.js";
import { emptyState, whenLoaded } from "../../ui/states.js";
import { KINDS, openChannelDialog, SEVERITIES } from "./channel-dialog.js";
import { mentionTable, openMentionDialog } from "./mentions.js";

/** @param {PageContext} page */
export function mount({ outlet, signal, setTitle }) {
  setTitle("Settings");
  const heading = () =>
    pageHeading("Settings", [
      "Everything here can also be done through the ",
      h("a", { href: "docs" }, "REST API"),
      ".",
    ]);
  if (!canEdit()) {
    morph(
      outlet,
      heading(),
      emptyState("For admins only", "Sign in with an admin token to see and change channels."),
    );
    return;
  }

  const common = { onSettled: render, signal };
  const list = new Resource({
    ...common,
    load: channels.list,
    staleWhen: (change) => change.settings || change.touchesAny("alerts", "deleted"),
    interval: 1000,
  });
  const mentions = new Resource({ ...common, load: owners.list, staleWhen: (change) => change.settings });
  const reload = () => Promise.all([list.reload(), mentions.reload()]);
  every(10_000, list.refresh, signal);
  render();

  function render() {
    const add = button([icon("plus"), "Add a channel"], () => openChannelDialog(null, reload), {
      class: "button primary",
    });
    morph(
      outlet,
      heading(),
      h(
        "div",
        { class: "stack" },
        card(
          "Channels",
          add,
          whenLoaded(list, "the channels", (all) => channelTable(all, reload)),
        ),
        card(
          "Mentions",
          button([icon("plus"), "Add an owner"], () => openMentionDialog(null, reload)),
          whenLoaded(mentions, "the mentions", (all) => mentionTable(all, reload)),
        ),
      ),
    );
  }
}

/** @param {Channel[]} all @param {() => unknown} onChanged */
function channelTable(all, onChanged) {
  if (!all.length) {
    return emptyState(
      "Nobody gets paged yet",
      "Add a Slack incoming webhook, and critical incidents will be sent to it with a link to the run.",
    );
  }
  const rows = all.map((channel) =>
    row(
      channel.id,
      [
        h(
          "div",
          { class: "title-line strong" },
          channel.name,
          channel.managed && tag("From the environment"),
        ),
        h("div", { class: "detail" }, new Map(KINDS).get(channel.kind)),
      ],
      [
        new Map(SEVERITIES).get(channel.min_severity),
        channel.escalate_after !== null &&
          `, if unacknowledged for ${formatDuration(channel.escalate_after)}`,
        channel.include_samples && ", with samples",
        channel.notify_finished && ", and finished runs",
        h("div", { class: "detail" }, routing(channel)),
      ],
      delivery(channel),
      h("div", { class: "actions" }, actions(channel, onChanged)),
    ),
  );
  return listTable("Channel list", ["Channel", "Sends", "Last delivery", unseen("Actions")], rows);
}

/** @param {Channel} channel */
function routing({ projects, owners, tags }) {
  const parts = [
    projects.join(", ") || "All projects",
    owners.length && `owned by ${owners.join(" or ")}`,
    tags.length && `tagged ${tags.join(" or ")}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

/** @param {Channel} channel */
function delivery({ last_delivery: last, waiting, owed }) {
  const details = [
    last && !last.ok && last.detail,
    !owed && waiting > 0 && `${plural(waiting, "message")} waiting`,
  ];
  return [
    last
      ? h(
          "div",
          { class: "inline" },
          last.ok
            ? severityBadge(owed ? "warning" : "ok", owed ? "Behind" : "Delivered")
            : severityBadge("critical", "Failed"),
          timeAgo(last.time),
        )
      : h("span", { class: "muted" }, "Nothing sent yet"),
    h("div", { class: "detail" }, details.filter(Boolean).join(" · ")),
    owed > 0 && h("a", { class: "fault", href: "alerts?tab=owed" }, `${plural(owed, "page")} owed`),
  ];
}

/** @param {Channel} channel @param {() => unknown} onChanged */
function actions(channel, onChanged) {
  const remove = () =>
    confirmDanger(
      "Remove this channel?",
      `“${channel.name}” will get no more messages.${channel.owed ? " The pages that it owes stay owed, for another channel to take." : ""}`,
      "Remove channel",
      () => channels.remove(channel.id).then(onChanged),
    );
  return [
    button("Send a test", () => channels.test(channel.id).then(onChanged)),
    button("Edit", () => openChannelDialog(channel, onChanged)),
    !channel.managed && button("Remove", remove),
  ];
}
