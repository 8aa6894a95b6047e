// Loads plotly.js when a chart first needs it. The bundle is large, and the overview does without.

import { h } from "../lib/dom.js";

/**
 * @typedef {object} Plotly
 * @property {(element: HTMLElement, data: object[], layout: object, config: object) => Promise<unknown>} react
 * @property {(element: HTMLElement) => void} purge
 * @property {(plot: {data: object[], layout: object}, options: object) => Promise<string>} toImage
 */

export const PLOTLY_CONFIG = {
  displayModeBar: false,
  doubleClick: false,
  showTips: false,
  showAxisDragHandles: false,
};

/** @type {Promise<Plotly> | undefined} */
let loading;

export function loadPlotly() {
  loading ??= new Promise((resolve, reject) => {
    const script = h("script", {
      src: "static/plotly.min.js",
      onload: () => resolve(Reflect.get(window, "Plotly")),
      onerror() {
        script.remove();
        loading = undefined;
        reject(new Error("The charting library could not be loaded."));
      },
    });
    document.head.append(script);
  });
  return loading;
}

/** A drag gives the x axis's new ends, and a double click null. @param {HTMLElement} plot one that is drawn @param {(ends: [number, number] | null) => void} listener */
export function onZoom(plot, listener) {
  const events = /** @type {HTMLElement & {on: (name: string, listener: (event: any) => void) => void}} */ (
    plot
  );
  events.on("plotly_doubleclick", () => listener(null));
  events.on("plotly_relayout", (change) => {
    const ends = change["xaxis.range"] ?? [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    if (ends[0] !== undefined) listener(ends);
  });
}

/** Plotly reads tags and entities in its labels. @param {string} text */
export const escapeLabel = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
