// Each seed's gain, and whether each arm meets a bar such as "+100 on 2 of 3 seeds".

/** @import { Gain } from "../../data/types.js" */
/** @import { Params } from "../../lib/address.js" */
/** @import { Arm } from "./arms.js" */
import { lineStyle, swatch } from "../../charts/palette.js";
import { runs } from "../../data/api.js";
import { Resource } from "../../data/resource.js";
import { query } from "../../lib/address.js";
import { h } from "../../lib/dom.js";
import { formatNumber, formatSigned, plural } from "../../lib/format.js";
import { severityBadge } from "../../ui/badges.js";
import { inline, picker } from "../../ui/controls.js";
import { icon } from "../../ui/icons.js";
import { card, listTable, note, row } from "../../ui/layout.js";
import { whenLoaded } from "../../ui/states.js";

const DEFAULT_LAST = 10;
const MOST_METRICS = 500;

export class GainsTab {
  /** @type {{question: string, gains: Resource<Map<string, Gain>>, stop: AbortController} | undefined} */
  #current;
  #update;

  /** @param {(changes?: Params) => void} update changes the address and renders the page */
  constructor(update) {
    this.#update = update;
  }

  /** Stops following the runs. */
  close() {
    this.#current?.stop.abort();
    this.#current = undefined;
  }

  /** @param {Arm[]} arms @param {string[]} metrics the likeliest first @param {(run: string, metric: string) => boolean} logs */
  view(arms, metrics, logs) {
    const metric = query.get("metric") || metrics[0] || "";
    const last = Math.max(1, Math.round(query.number("last") ?? DEFAULT_LAST));
    const ids = arms.flatMap((arm) => arm.runs.map((run) => run.id)).filter((id) => logs(id, metric));
    /** @param {string} name @param {string} placeholder @param {number} [min] */
    const number = (name, placeholder, min) =>
      h("input", {
        type: "number",
        class: "short",
        value: query.get(name),
        step: min ? 1 : "any",
        min,
        placeholder,
        oninput: (event) => this.#update({ [name]: event.target.value }),
      });
    const controls = h(
      "div",
      { class: "toolbar" },
      inline(
        "Metric",
        picker("Metric", metrics.slice(0, MOST_METRICS), metric, (name) => this.#update({ metric: name })),
      ),
      inline("Last points", number("last", `${DEFAULT_LAST}`, 1)),
      inline("Bar", number("bar", "none")),
      inline("Seeds needed", number("need", "most", 1)),
    );
    const explanation = `Gain is the mean of the last ${plural(last, "point")} minus the first. A negative bar asks for a fall.`;
    const results = whenLoaded(this.#gains(ids, metric, last), "the gains", (gains) =>
      gainTable(arms, gains),
    );
    return h(
      "div",
      { class: "gains", "data-key": "gains" },
      card("Gain by seed", null, controls, note(explanation), results),
    );
  }

  /** @param {string[]} ids @param {string} metric @param {number} last */
  #gains(ids, metric, last) {
    const question = JSON.stringify([ids.toSorted(), metric, last]);
    if (this.#current?.question === question) return this.#current.gains;
    this.close();
    const stop = new AbortController();
    /** @param {string} id @returns {Promise<[string, Gain]>} */
    const gainOf = async (id) => [id, await runs.gain(id, metric, last)];
    const gains = new Resource({
      load: async () => new Map(await Promise.all(ids.map(gainOf))),
      staleWhen: (change) => ids.some((id) => change.touches(id, "points", "rewind")),
      onSettled: () => this.#update(),
      interval: 5000,
      signal: stop.signal,
    });
    this.#current = { question, gains, stop };
    return gains;
  }
}

/** @param {Arm[]} arms @param {Map<string, Gain>} gains */
function gainTable(arms, gains) {
  const bar = query.number("bar");
  const rows = arms.map(({ label, runs }, index) => {
    const seeds = runs.map((run) => ({ run, gain: Number(gains.get(run.id)?.gain ?? Number.NaN) }));
    const known = seeds.map(({ gain }) => gain).filter(Number.isFinite);
    const cells = seeds.map(({ run, gain }) =>
      h(
        "li",
        { title: workingOf(gains.get(run.id)) },
        h(
          "span",
          { class: "number" },
          Number.isNaN(gain) ? "no data" : formatSigned(gain),
          reaches(gain, bar) && icon("finished"),
        ),
        runs.length > 1 && h("span", { class: "detail clipped" }, run.name),
      ),
    );
    return row(
      label,
      h("span", { class: "inline strong" }, swatch(lineStyle(index)), label),
      bar === null
        ? h("span", { class: "muted" }, "No bar set")
        : verdict(
            seeds.map(({ gain }) => gain),
            bar,
          ),
      h("ul", { class: "seeds" }, cells),
      h(
        "span",
        { class: "number" },
        known.length ? formatSigned(known.reduce((a, b) => a + b) / known.length) : "–",
      ),
    );
  });
  return listTable("Gains", ["Arm", "Verdict", "Gain of each seed", "Mean gain"], rows);
}

/** @param {number} gain @param {number | null} bar */
const reaches = (gain, bar) => bar !== null && (bar < 0 ? gain <= bar : gain >= bar);

/** @param {number[]} gains @param {number} bar */
function verdict(gains, bar) {
  const needed = query.number("need") ?? Math.floor(gains.length / 2) + 1;
  const passed = gains.filter((gain) => reaches(gain, bar)).length;
  return [
    passed >= needed
      ? severityBadge("ok", "Met")
      : h("span", { class: "badge info" }, icon("close"), "Not met"),
    h(
      "div",
      { class: "detail nowrap" },
      `${formatSigned(bar)} on ${passed} of ${plural(gains.length, "seed")}, needs ${needed}`,
    ),
  ];
}

/** @param {Gain | undefined} gain */
const workingOf = (gain) =>
  !!gain?.count && `From ${formatNumber(Number(gain.first))} to ${formatNumber(Number(gain.last_mean))}`;
