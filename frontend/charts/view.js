// The part of a page's view state that its charts share.

/** @import { ViewState } from "../lib/view-state.js" */
/** @import { View } from "./types.js" */
import { NO_ITEMS, NO_NUMBER } from "../lib/view-state.js";

/** `linear`, `log`, `symlog` and `wide` list the keys of charts, and `chart` those made of chosen metrics. */
export const CHART_FIELDS = {
  search: "",
  from: NO_NUMBER,
  to: NO_NUMBER,
  x: "",
  xfrom: NO_NUMBER,
  xto: NO_NUMBER,
  smooth: 0.6,
  clip: false,
  linear: NO_ITEMS,
  log: NO_ITEMS,
  symlog: NO_ITEMS,
  wide: NO_ITEMS,
  hide: NO_ITEMS,
  chart: NO_ITEMS,
};

/** @typedef {Pick<ViewState<typeof CHART_FIELDS>, "now" | "set">} ChartState */

/** A last step before the first is still being typed, and counts as none. @param {ChartState["now"]} state @returns {View} */
export function viewOf({ from, to, x, xfrom, xto, smooth, clip }) {
  const first = Math.floor(from ?? 0);
  const last = to === null || to < first ? Infinity : Math.max(first + 1, Math.ceil(to));
  return {
    range: from === null && to === null ? null : [first, last],
    x: x === "step" ? "" : x,
    window: xfrom !== null && xto !== null && xfrom < xto ? [xfrom, xto] : null,
    smoothing: Math.max(0, Math.min(0.99, smooth)),
    clipOutliers: clip,
  };
}

/** The changes that zoom every chart. @param {View["range"]} range @param {View["window"]} [window] */
export const zoomed = (range, window) => ({
  from: range && Math.max(0, Math.floor(range[0])),
  to: range && Math.ceil(range[1]),
  xfrom: window?.[0] ?? null,
  xto: window?.[1] ?? null,
});
