// Line icons on a 16-unit grid. Each state has a shape of its own, so none depends on colour.

import { svg } from "../lib/dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";
const PATHS = {
  logo: "M1.5 12.5h4v-4h4v-5h5",
  critical: "M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65H5.4L1.75 10.6V5.4zM8 4.8v3.7M8 11v.1",
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  info: `${RING}M8 7.5V11M8 5v.1`,
  ok: `${RING}M5.3 8.2l1.9 1.9l3.5-3.9`,
  running: "M1.5 8h3l2-4.5l3 9l2-4.5h3",
  finished: "M3 8.5l3.2 3.2L13 4.5",
  failed: `${RING}M5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4`,
  stopped: "M4 4h8v8H4z",
  lost: `${RING}M3.6 12.4l8.8-8.8`,
  close: "M4 4l8 8M12 4l-8 8",
  plus: "M8 3v10M3 8h10",
  more: "M3 7.5v1M8 7.5v1M13 7.5v1",
  pin: "M5.5 2h5M6.5 2v4.5L4 10h8L9.5 6.5V2M8 10v4.5",
  expand: "M9.5 2.5h4v4M13.5 2.5L9 7M6.5 13.5h-4v-4M2.5 13.5L7 9",
  theme: "M13.5 9.5A5.8 5.8 0 0 1 6.5 2.5a5.8 5.8 0 1 0 7 7z",
  silence: "M4 11.5V7a4 4 0 0 1 8 0v4.5M2.5 11.5h11M7 14h2M2.5 2l11 12",
  zoom: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 1 0 0-9M10.5 10.5L14 14",
  copy: "M5.5 5.5h8v8h-8zM2.5 10.5v-8h8",
  unjudged: `${RING}M5.3 8h5.4`,
  download: "M8 2v8M4.5 7L8 10.5L11.5 7M2.5 13.5h11",
  edit: "M2.5 13.5l.7-3.2l7.8-7.8l2.5 2.5l-7.8 7.8zM9.5 4L12 6.5",
  image: "M2 3h12v10H2zM2 11l3.5-3.5l3 3l2-2L14 12M10.5 5.8v.1",
  bookmark: "M4 2h8v12l-4-3l-4 3z",
  columns: "M2 3h12v10H2zM6 3v10M10 3v10",
  group: "M2 3h12M5 6.3h9M2 9.7h12M5 13h9",
  plot: "M2 2v12h12M5.5 10.5v.1M8.5 7v.1M11 9v.1M12.5 4v.1",
  left: "M10 3L5 8l5 5",
  right: "M6 3l5 5l-5 5",
  up: "M8 13V3M4 7l4-4l4 4",
  down: "M8 3v10M4 9l4 4l4-4",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: PATHS[name] }));

/** An icon on a coloured tile, as a data URL. @param {IconName} name @param {string} color */
export function iconUrl(name, color) {
  const line = {
    d: PATHS[name],
    fill: "none",
    stroke: "#fff",
    "stroke-width": 1.9,
    "stroke-linecap": "round",
  };
  const tile = svg("rect", { x: -2, y: -2, width: 20, height: 20, rx: 4, fill: color });
  const image = svg("svg", { viewBox: "-2 -2 20 20" }, tile, svg("path", line));
  return `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(image))}`;
}
