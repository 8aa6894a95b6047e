// A line chart as a picture that stands by itself, with its title, axis and legend.

/** @import { Plotly } from "./plotly.js" */
import { h } from "../lib/dom.js";
import { themeValue } from "./palette.js";
import { escapeLabel } from "./plotly.js";

export const IMAGE_SIZE = { width: 1000, height: 540 };

/**
 * @param {Plotly} plotly @param {ReturnType<typeof import("./plot.js").toPlot>} plot
 * @param {{title: string, xTitle: string}} words
 */
export async function saveImage(plotly, { data, layout }, { title, xTitle }) {
  const background = themeValue("surface");
  const framed = {
    ...layout,
    margin: { l: layout.margin.l + 24, r: 32, t: 56, b: 56, pad: 4 },
    font: { ...layout.font, size: 13 },
    title: { text: escapeLabel(title), x: 0, xref: "paper", font: { size: 17, color: themeValue("text") } },
    xaxis: { ...layout.xaxis, title: { text: escapeLabel(xTitle) } },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: -0.16, yanchor: "top" },
    paper_bgcolor: background,
    plot_bgcolor: background,
  };
  const href = await plotly.toImage({ data, layout: framed }, { format: "png", scale: 2, ...IMAGE_SIZE });
  h("a", { href, download: `${title}.png` }).click();
}
