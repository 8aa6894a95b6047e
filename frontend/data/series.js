// A chart's copy of one series. After the first load it fetches only the points that are new.

/** @import { Params } from "../lib/address.js" */
/** @import { SeriesReply } from "./types.js" */
import { chunks, groupBy } from "../lib/collections.js";
import { runs } from "./api.js";

/**
 * @typedef {object} SeriesQuery
 * @property {string} run
 * @property {string} metric
 * @property {number} maxPoints
 * @property {[number, number] | null} [range] in steps
 * @property {number | null} [rank]
 * @property {number} [attempt]
 * @property {string} [x] "time" or "metric:<name>"
 * @property {number} [bucketWidth] given to make several runs equally coarse
 */
/** @typedef {{steps: number[], values: number[], x: number[] | null, bucketWidth: number}} Series */
/** How often a run has gained points, and how often its stored points have changed. @typedef {{grown: number, rewritten: number}} Revision */

/** Keeps the request line well under the 8 kB that proxies allow. */
const METRICS_PER_REQUEST = 20;

export class SeriesFeed {
  /** @type {Series} */
  series = { steps: [], values: [], x: null, bucketWidth: 0 };
  /** @type {Revision | undefined} */
  #revision;
  #pointsAtLoad = 0;
  #query;

  /** @param {SeriesQuery} query */
  constructor(query) {
    this.#query = query;
  }

  /** Catches up with the run. `series` is replaced only if it changed. @param {Revision} revision */
  async sync({ grown, rewritten }) {
    if (this.#revision?.rewritten !== rewritten) await this.#load();
    else if (this.#revision.grown !== grown) await this.#extend();
    this.#revision = { grown, rewritten };
  }

  async #load() {
    this.series = await this.#fetch(this.#query.range?.[0], this.#query.bucketWidth);
    this.#pointsAtLoad = this.series.steps.length;
  }

  /** The last bucket may have been partial, so it is fetched again along with whatever follows. */
  async #extend() {
    const { steps, values, x, bucketWidth } = this.series;
    const last = steps.at(-1);
    // Past this size the series is loaded afresh with wider buckets, which keeps memory level.
    const limit = 1.5 * Math.max(this.#query.maxPoints, this.#pointsAtLoad);
    if (last === undefined || steps.length > limit) return this.#load();

    const bucketStart = bucketWidth ? Math.floor(last / bucketWidth) * bucketWidth : last;
    const from = Math.max(bucketStart, this.#query.range?.[0] ?? -Infinity);
    const tail = await this.#fetch(from, bucketWidth || undefined);
    // Either much has arrived since, or a restart has taken back the points that were last.
    if (tail.bucketWidth > bucketWidth || !tail.steps.length) return this.#load();

    const kept = steps.findLastIndex((step) => step < from) + 1;
    const unchanged =
      tail.steps.length === steps.length - kept &&
      tail.steps.every((step, i) => step === steps[kept + i] && Object.is(tail.values[i], values[kept + i]));
    if (unchanged) return;
    this.series = {
      steps: steps.slice(0, kept).concat(tail.steps),
      values: values.slice(0, kept).concat(tail.values),
      x: x?.slice(0, kept).concat(tail.x ?? []) ?? null,
      bucketWidth,
    };
  }

  /** @param {number | undefined} from @param {number | undefined} bucketWidth @returns {Promise<Series>} */
  async #fetch(from, bucketWidth) {
    const { run, metric, maxPoints, range, rank, attempt, x } = this.#query;
    const reply = await fetchTogether(run, metric, {
      max_points: maxPoints,
      from_step: from,
      to_step: Number.isFinite(range?.[1]) && range?.[1],
      bucket_width: bucketWidth,
      rank,
      attempt,
      x,
    });
    return {
      steps: reply.steps,
      values: reply.values.map(Number),
      x: reply.x?.map((value) => Number(value ?? Number.NaN)) ?? null,
      bucketWidth: reply.bucket_width,
    };
  }
}

/** @type {{run: string, metric: string, params: Params, resolve: (reply: Promise<SeriesReply>) => void}[]} */
let waiting = [];

/**
 * Series that are asked for in the same moment, with the same parameters, share a request.
 * @param {string} run @param {string} metric @param {Params} params
 * @returns {Promise<SeriesReply>}
 */
function fetchTogether(run, metric, params) {
  if (!waiting.length) queueMicrotask(sendWaiting);
  return new Promise((resolve) => waiting.push({ run, metric, params, resolve }));
}

function sendWaiting() {
  const groups = groupBy(waiting, ({ run, params }) => JSON.stringify([run, params]));
  waiting = [];
  for (const group of groups.values()) {
    for (const batch of chunks(group, METRICS_PER_REQUEST)) {
      const names = [...new Set(batch.map(({ metric }) => metric))];
      const replies = runs.series(batch[0].run, { ...batch[0].params, metric: names });
      for (const { metric, resolve } of batch) resolve(replies.then((all) => all[names.indexOf(metric)]));
    }
  }
}
