// A chart's copy of one series. After the first load it fetches only the points that are new.

/** @import { Params } from "../lib/address.js" */
/** @import { Sample } from "./samples.js" */
/** @import { SeriesReply, Source } from "./types.js" */
import { chunks, groupBy } from "../lib/collections.js";
import { runs } from "./api.js";
import { samplesOf } from "./samples.js";

/**
 * @typedef {object} SeriesQuery
 * @property {string} run
 * @property {string} metric
 * @property {number} maxPoints
 * @property {[number, number] | null} [range] in steps
 * @property {number | null} [rank]
 * @property {number} [attempt]
 * @property {string} [x] "time", "elapsed" or "metric:<name>"
 */
/**
 * @typedef {object} Series logged points: all, or each bucket's extremes
 * @property {number[]} steps
 * @property {number[]} values
 * @property {number[]} x each point's place on the x axis, or NaN
 * @property {number} bucketWidth 0 unless it is thinned
 * @property {Sample[]} samples
 * @property {Source[]} sources
 */
/** How often a run has gained points, and how often its stored points have changed. @typedef {{grown: number, rewritten: number}} Revision */

/** Keeps the request line well under the 8 kB that proxies allow. */
const METRICS_PER_REQUEST = 20;

export class SeriesFeed {
  /** @type {Series} */
  series = { steps: [], values: [], x: [], bucketWidth: 0, samples: [], sources: [] };
  /** @type {Revision | undefined} */
  #revision;
  #pointsAtLoad = 0;
  /** The server's revision of the run at the last reply. */
  #since = 0;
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
    const reply = await this.#fetch({ from_step: this.#query.range?.[0] });
    this.series = seriesOf(reply);
    this.#since = reply.revision;
    this.#pointsAtLoad = this.series.steps.length;
  }

  /** Fetches from the last bucket, which may have been partial, or from an earlier one that has gained a point. */
  async #extend() {
    const { steps, values, x, samples, bucketWidth } = this.series;
    const last = steps.at(-1);
    // Past this size the series is loaded afresh with wider buckets, which keeps memory level.
    const limit = 1.5 * Math.max(this.#query.maxPoints, this.#pointsAtLoad);
    if (last === undefined || steps.length > limit) return this.#load();

    const start = this.#query.range?.[0] ?? -Infinity;
    const bucketStart = bucketWidth ? Math.floor(last / bucketWidth) * bucketWidth : last;
    const since = this.#since;
    const reply = await this.#fetch({
      from_step: Math.max(bucketStart, start),
      bucket_width: bucketWidth,
      since,
    });
    const [from, tail] = [reply.from_step ?? -Infinity, seriesOf(reply)];
    // Much has arrived, or something before the zoom, or a restart has taken back the points that were last.
    if (tail.bucketWidth > bucketWidth || from < start || !tail.steps.length) return this.#load();

    this.#since = reply.revision;
    const kept = steps.findLastIndex((step) => step < from) + 1;
    const keptSamples = samples.findLastIndex((sample) => sample.last < from) + 1;
    const before = [steps.slice(kept), values.slice(kept), samples.slice(keptSamples), this.series.sources];
    if (JSON.stringify(before) === JSON.stringify([tail.steps, tail.values, tail.samples, tail.sources]))
      return;
    this.series = {
      ...tail,
      steps: steps.slice(0, kept).concat(tail.steps),
      values: values.slice(0, kept).concat(tail.values),
      x: x.slice(0, kept).concat(tail.x),
      samples: samples.slice(0, keptSamples).concat(tail.samples),
    };
  }

  /** @param {Params} stretch */
  #fetch(stretch) {
    const { run, metric, maxPoints, range, rank, attempt, x } = this.#query;
    const to_step = Number.isFinite(range?.[1]) && range?.[1];
    const params = { stat: "both", max_points: maxPoints, to_step, rank, attempt, x, ...stretch };
    return fetchTogether(run, metric, params);
  }
}

/** @param {SeriesReply} reply @returns {Series} */
function seriesOf({ steps, values, x, bucket_width: bucketWidth, means, sources }) {
  const points = { steps, values: values.map(Number), x: x?.map(Number) ?? steps, bucketWidth };
  return { ...points, samples: samplesOf(points, means), sources };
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
