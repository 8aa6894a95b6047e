// The tab's title and icon, which show firing alerts even while the tab is hidden.

/** @import { Incident } from "../data/types.js" */
import { incidents } from "../data/api.js";
import { Resource } from "../data/resource.js";
import { iconUrl } from "../ui/icons.js";

const HIDDEN_POLL_MS = 15_000;
const ICON_COLORS = { critical: "#d92d20", warning: "#c26a00", logo: "#1c2430", lost: "#7a8494" };

/** @typedef {{severity: "critical" | "warning", count: number} | null} Firing */

let pageTitle = "";
/** @type {Firing} */
let firing = null;
let reachable = true;

/** @param {string} title */
export function setPageTitle(title) {
  if (title === pageTitle) return;
  pageTitle = title;
  show();
}

/** @param {(firing: Firing) => void} onUpdate */
export function watchFiring(onUpdate) {
  const open = new Resource({
    load: () => incidents.list({ state: "firing", limit: 200 }),
    staleWhen: (change) => change.touchesAny("alerts", "deleted"),
    interval: 1000,
    onSettled() {
      firing = worstOf(open.value ?? []);
      reachable = !open.error;
      show();
      onUpdate(firing);
    },
  });
  // A hidden tab has no event stream.
  setInterval(() => document.hidden && open.reload(), HIDDEN_POLL_MS);
}

/** Acknowledged and silenced incidents no longer ask for attention. @param {Incident[]} open @returns {Firing} */
function worstOf(open) {
  const unhandled = open.filter((incident) => incident.acknowledged_at === null && !incident.silenced);
  for (const severity of /** @type {const} */ (["critical", "warning"])) {
    const count = unhandled.filter((incident) => incident.severity === severity).length;
    if (count) return { severity, count };
  }
  return null;
}

function show() {
  const state = reachable ? firing && `${firing.count} ${firing.severity}` : "offline";
  document.title = `${state ? `(${state}) ` : ""}${pageTitle} · Stepwatch`;
  const name = reachable ? (firing?.severity ?? "logo") : "lost";
  document.querySelector("link[rel=icon]")?.setAttribute("href", iconUrl(name, ICON_COLORS[name]));
}
