// The tab's title and icon, which show firing alerts even while the tab is hidden.

/** @import { Attention } from "../data/types.js" */
import { iconUrl } from "../ui/icons.js";
import { onAttention } from "./attention.js";

const ICON_COLORS = { critical: "#d92d20", warning: "#c26a00", logo: "#1c2430", lost: "#7a8494" };

/** @typedef {{severity: "critical" | "warning", count: number} | null} Firing */

let pageTitle = "";
/** @type {Firing} */
let firing = null;
let undelivered = 0;
let reachable = true;

/** @param {string} title */
export function setPageTitle(title) {
  if (title === pageTitle) return;
  pageTitle = title;
  show();
}

/** @param {(firing: Firing) => void} onUpdate */
export function watchFiring(onUpdate) {
  onAttention((needs, isReachable) => {
    firing = worstOf(needs);
    undelivered = needs?.stuck ?? 0;
    reachable = isReachable;
    show();
    onUpdate(firing);
  });
}

/** @param {Attention | undefined} needs @returns {Firing} */
function worstOf(needs) {
  const severity = needs?.critical ? "critical" : "warning";
  return needs?.[severity] ? { severity, count: needs[severity] } : null;
}

function show() {
  const counts = [
    firing && `${firing.count} ${firing.severity}`,
    undelivered && `${undelivered} undelivered`,
  ];
  const state = reachable ? counts.filter(Boolean).join(", ") : "offline";
  document.title = `${state ? `(${state}) ` : ""}${pageTitle} · Stepwatch`;
  const name = reachable ? (undelivered ? "critical" : (firing?.severity ?? "logo")) : "lost";
  document.querySelector("link[rel=icon]")?.setAttribute("href", iconUrl(name, ICON_COLORS[name]));
}
