// Who has been paged about an incident, and what is still owed.

/** @import { Incident, Page } from "../data/types.js" */
import { pages } from "../data/alerting.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { timeAgo } from "./badges.js";
import { confirmDanger } from "./dialog.js";

/** @type {Record<Page["state"], (page: Page) => string>} */
const SENTENCES = {
  accepted: ({ channel_name }) => `Paged ${channel_name}`,
  dismissed: ({ channel_name, by }) => `Page to ${channel_name} dismissed by ${by}`,
  waiting: ({ channel_name }) => `Page on its way to ${channel_name}`,
  refused: ({ channel_name, detail }) => `Page owed to ${channel_name}: ${detail}`,
  silenced: () => "Page held until the silence ends",
  no_channel: () => "Page owed, and no channel takes this run any more",
};

/** @param {Page} page */
const isStuck = ({ state }) => state === "refused" || state === "no_channel";

/** @param {Incident} incident */
export function pageFacts({ pages, severity, recovery }) {
  const lines = pages.map((page) =>
    h(
      "span",
      { class: isStuck(page) && "fault" },
      SENTENCES[page.state](page),
      page.state === "accepted" && [" ", timeAgo(page.time)],
    ),
  );
  if (lines.length) return h("p", { class: "facts" }, lines);
  const isHeld = recovery === "stopping" || recovery === "relaunching" || recovery === "on_trial";
  const why = isHeld ? "The page is held back while the job recovers" : "No channel was paged";
  return severity === "critical" && h("p", { class: "facts" }, why);
}

/** A page that is on its way needs nobody. @param {Incident} incident */
export const isDismissible = ({ pages }) => pages.some((page) => isStuck(page) || page.state === "silenced");

/** @param {Incident[]} owing @param {() => unknown} onChanged */
export function confirmDismissal(owing, onChanged) {
  const ids = owing.map(({ id }) => id);
  confirmDanger(
    `Dismiss ${ids.length > 1 ? `the pages of ${plural(ids.length, "incident")}` : "this page"}?`,
    "What has not been sent never will be. The incident itself stays as it is.",
    "Dismiss",
    () => pages.dismiss(ids).then(onChanged),
  );
}
