// A metric's shape at a glance, drawn without Plotly.

/** @import { Sparkline } from "../data/types.js" */
import { h, svg } from "../lib/dom.js";
import { formatNumber, spellOut } from "../lib/format.js";
import { chooseScale, makeScale } from "./scale.js";

const WIDTH = 96;
const HEIGHT = 22;
const PAD = 3;

/** @param {Sparkline} sparkline */
export function sparkline({ metric, role, values: raw }) {
  const values = raw.map(Number);
  const heights = values.map(makeScale(chooseScale(values), values).forward);
  const finite = heights.filter(Number.isFinite);
  const low = Math.min(...finite);
  const span = Math.max(...finite) - low;

  let line = "";
  let faults = "";
  heights.forEach((height, i) => {
    const x = (PAD + ((WIDTH - 2 * PAD) * i) / Math.max(1, values.length - 1)).toFixed(1);
    if (Number.isFinite(height)) {
      const y = HEIGHT - PAD - (HEIGHT - 2 * PAD) * (span ? (height - low) / span : 0.5);
      line += `${Number.isFinite(heights[i - 1]) ? "L" : "M"}${x} ${y.toFixed(1)}h0`;
    } else {
      faults += `M${x} 1v5`;
    }
  });

  const last = values.at(-1);
  return h(
    "div",
    { class: "sparkline", title: metric },
    h(
      "div",
      {},
      h("span", { class: "clipped muted" }, role ? roleName(role) : metric),
      last !== undefined &&
        h("span", { class: Number.isFinite(last) ? "number" : "fault" }, formatNumber(last, 3)),
    ),
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true },
      svg("path", { d: line }),
      svg("path", { d: faults, class: "fault" }),
    ),
  );
}

/** Shorter than most metrics' names, and the same from run to run. @param {string} role */
const roleName = (role) => spellOut(role.replace("reference_kl", "kl"));
