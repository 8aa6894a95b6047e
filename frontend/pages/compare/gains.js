// The Gains tab: each seed's gain, and each arm's verdict.

/** @import { Gain } from "../../data/types.js" */
/** @import { Arm } from "./arms.js" */
/** @import { CompareState } from "./state.js" */
/** @import { Seed } from "./verdict.js" */
import { lineStyle, swatch } from "../../charts/palette.js";
import { runs } from "../../data/api.js";
import { Resource } from "../../data/resource.js";
import { runLink } from "../../lib/address.js";
import { h } from "../../lib/dom.js";
import { formatNumber, formatSigned, plural } from "../../lib/format.js";
import { bothEnds, severityBadge } from "../../ui/badges.js";
import { inline, picker } from "../../ui/controls.js";
import { icon } from "../../ui/icons.js";
import { card, listTable, note, row } from "../../ui/layout.js";
import { whenLoaded } from "../../ui/states.js";
import { meanOf } from "./seeds.js";
import { reaches, seedOf, verdictOf } from "./verdict.js";

const DEFAULT_LAST = 10;
const MOST_METRICS = 500;

export class GainsTab {
  /** @type {{question: string, gains: Resource<Map<string, Gain>>, stop: AbortController} | undefined} */
  #current;
  #state;
  #render;

  /** @param {CompareState} state @param {() => void} render */
  constructor(state, render) {
    this.#state = state;
    this.#render = render;
  }

  /** Stops following the runs. */
  close() {
    this.#current?.stop.abort();
    this.#current = undefined;
  }

  /** @param {Arm[]} arms @param {string[]} metrics the likeliest first @param {(run: string, metric: string) => boolean} logs */
  view(arms, metrics, logs) {
    const state = this.#state;
    const metric = state.now.metric || metrics[0] || "";
    const last = Math.max(1, Math.min(Number.MAX_SAFE_INTEGER, Math.round(state.now.last ?? DEFAULT_LAST)));
    const ids = arms.flatMap((arm) => arm.runs.map((run) => run.id)).filter((id) => logs(id, metric));
    /** @param {"last" | "bar" | "need"} name @param {string} placeholder @param {number} [min] */
    const number = (name, placeholder, min) =>
      h("input", {
        type: "number",
        class: "short",
        value: state.now[name],
        step: min ? 1 : "any",
        min,
        placeholder,
        oninput: (event) => state.set({ [name]: event.target.value }),
      });
    const controls = h(
      "div",
      { class: "toolbar" },
      inline(
        "Metric",
        picker("Metric", metrics.slice(0, MOST_METRICS), metric, (name) => state.set({ metric: name })),
      ),
      inline("Last points", number("last", `${DEFAULT_LAST}`, 1)),
      inline("Bar", number("bar", "none")),
      inline("Seeds needed", number("need", "most", 1)),
    );
    const explanation = `Gain is the mean of the last ${plural(last, "point")} minus the first. A negative bar asks for a fall. A seed that broke, crashed or is too short does not count.`;
    const results = whenLoaded(this.#gains(ids, metric, last), "the gains", (gains) =>
      listTable(
        "Gains",
        ["Arm", "Verdict", "Gain of each seed", "Mean gain"],
        arms.map((arm) =>
          armRow(
            arm,
            arm.runs.map((run) => seedOf(run, gains.get(run.id), last)),
            state.now,
          ),
        ),
      ),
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
      onSettled: this.#render,
      interval: 5000,
      signal: stop.signal,
    });
    this.#current = { question, gains, stop };
    return gains;
  }
}

/** @param {Arm} arm @param {Seed[]} seeds @param {{bar: number | null, need: number | null}} question */
function armRow({ label, index }, seeds, { bar, need }) {
  const counted = seeds.filter(({ flaw }) => !flaw).map(({ gain }) => gain);
  return row(
    label,
    h("span", { class: "inline strong" }, swatch(lineStyle(index)), label),
    bar === null ? h("span", { class: "muted" }, "No bar set") : verdictCell(verdictOf(seeds, bar, need)),
    h(
      "ul",
      { class: "seeds" },
      seeds.map((seed) => seedItem(seed, bar)),
    ),
    [
      h("span", { class: "number" }, counted.length ? formatSigned(meanOf(counted)) : "–"),
      counted.length > 0 &&
        counted.length < seeds.length &&
        h("div", { class: "detail nowrap" }, `of ${plural(counted.length, "seed")}`),
    ],
  );
}

/** @param {Seed} seed @param {number | null} bar */
const seedItem = ({ run, reply, gain, flaw }, bar) =>
  h(
    "li",
    {
      class: flaw && "flawed",
      title:
        !Number.isNaN(gain) &&
        `From ${formatNumber(Number(reply?.first))} to ${formatNumber(Number(reply?.last_mean))}`,
    },
    h(
      "span",
      { class: "number" },
      Number.isNaN(gain) ? "–" : formatSigned(gain),
      !flaw && reaches(gain, bar) && icon("finished"),
    ),
    h("a", { class: "detail", href: runLink(run.id), "aria-label": run.name }, bothEnds(run.name)),
    flaw
      ? h("p", { class: "flaw" }, flaw)
      : run.status === "running" && h("p", { class: "detail" }, "so far"),
  );

/** @param {ReturnType<typeof verdictOf>} verdict */
const verdictCell = ({ met, tally, reasons }) => [
  met ? severityBadge("ok", "Met") : h("span", { class: "badge info" }, icon("close"), "Not met"),
  h("div", { class: "detail nowrap" }, tally),
  ...reasons.map((reason) => h("p", { class: "flaw" }, reason)),
];
