// Loads plotly.js when a chart first needs it. The bundle is large, and the overview does without.

import { h } from "../lib/dom.js";

/**
 * @typedef {object} Plotly
 * @property {(element: HTMLElement, data: object[], layout: object, config: object) => Promise<unknown>} react
 * @property {(element: HTMLElement) => void} purge
 * @property {(plot: {data: object[], layout: object}, options: object) => Promise<string>} toImage
 */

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

/** Plotly reads tags and entities in its labels. @param {string} text */
export const escapeLabel = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
