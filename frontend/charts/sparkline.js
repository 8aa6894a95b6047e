// A metric's shape at a glance, drawn without Plotly.

/** @import { Sparkline, WireStroke } from "../data/types.js" */
import { h, svg } from "../lib/dom.js";
import { formatNumber, spellOut } from "../lib/format.js";
import { extent, shareOf } from "./curves.js";
import { chooseScale, makeScale } from "./scale.js";

const WIDTH = 96;
const HEIGHT = 22;
const PAD = 3;

/** A long metric is its means, over its extremes. @param {Sparkline} sparkline */
export function sparkline({ metric, role, steps, values: raw, means }) {
  const values = raw.map(Number);
  const { forward } = makeScale(chooseScale(values), values);
  const heights = extent([values.map(forward)]) ?? [0, 0];
  const ends = [steps[0], steps[steps.length - 1]];
  /** @param {number} step */
  const xOf = (step) => (PAD + (WIDTH - 2 * PAD) * (shareOf(step, ends) || 0)).toFixed(1);
  /** @param {number} height */
  const yOf = (height) =>
    (HEIGHT - PAD - (HEIGHT - 2 * PAD) * (heights[0] < heights[1] ? shareOf(height, heights) : 0.5)).toFixed(
      1,
    );

  /** @param {WireStroke} stroke */
  function pathOf(stroke) {
    const own = stroke.values.map(Number).map(forward);
    const pieces = own.map((height, i) =>
      Number.isFinite(height)
        ? `${Number.isFinite(own[i - 1]) ? "L" : "M"}${xOf(stroke.steps[i])} ${yOf(height)}h0`
        : "",
    );
    return pieces.join("");
  }
  const faults = steps.filter((_, i) => !Number.isFinite(values[i])).map((step) => `M${xOf(step)} 1v5`);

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
      svg("path", { d: pathOf({ steps, values }), class: means && "extremes" }),
      means && svg("path", { d: pathOf(means), class: "means" }),
      svg("path", { d: faults.join(""), class: "fault" }),
    ),
  );
}

/** Shorter than most metrics' names, and the same from run to run. @param {string} role */
const roleName = (role) => spellOut(role.replace("reference_kl", "kl"));
