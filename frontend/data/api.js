// Every route that the dashboard calls.

/** @import { Params } from "../lib/address.js" */
/** @import * as T from "./types.js" */
/** @import { Choices, Counts, Groups, RunPage, SavedView, Value } from "./table-types.js" */
import { apiUrl, request } from "./http.js";

export { channels, incidents, rules, silences } from "./alerting.js";

/** @param {string} path @param {Params} [params] */
const get = (path, params) => request("GET", path, { params });
/** @param {string} id @param {string} [rest] */
const run = (id, rest = "") => `runs/${encodeURIComponent(id)}${rest}`;

export const runs = {
  /** @type {(filter?: Params) => Promise<T.Run[]>} */
  list: async (filter) => (await get("runs", filter)).runs,
  /** @type {(params: Params) => Promise<RunPage>} */
  page: (params) => get("runs", params),
  /** @type {(id: string) => Promise<T.RunDetail>} */
  get: (id) => get(run(id)),
  /** @type {(id: string, changes: object) => Promise<T.Run>} */
  edit: (id, changes) => request("PATCH", run(id), { body: changes }),
  /** @type {(id: string) => Promise<void>} */
  remove: (id) => request("DELETE", run(id)),
  /** @type {(ids: string[]) => Promise<Record<string, T.Sparkline[]>>} */
  sparklines: async (ids) => (await get("sparklines", { run: ids })).sparklines,
  /** @type {(id: string) => Promise<T.Metric[]>} */
  metrics: async (id) => (await get(run(id, "/metrics"))).metrics,
  /** @type {(id: string, params: Params) => Promise<T.SeriesReply[]>} */
  series: async (id, params) => (await get(run(id, "/series/batch"), params)).series,
  /** @type {(id: string, metric: string, last: number) => Promise<T.Gain>} */
  gain: (id, metric, last) => get(run(id, "/gain"), { metric, last }),
  /** @type {(id: string) => Promise<T.Coverage>} */
  watchers: (id) => get(run(id, "/watchers")),
  /** @type {(id: string) => Promise<T.Timeline>} */
  timeline: (id) => get(run(id, "/timeline")),
  /** @type {(id: string) => Promise<{stories: T.Story[], obstacles: Record<number, string | null>}>} */
  recoveries: (id) => get(run(id, "/recoveries")),
  /** @type {(id: string, text: string, step: number | null) => Promise<void>} */
  annotate: (id, text, step) =>
    request("POST", run(id, "/events"), { body: { kind: "annotation", text, step } }),
  /** @type {(id: string, event: string, changes: {text?: string, step?: number}) => Promise<void>} */
  editAnnotation: (id, event, changes) =>
    request("PATCH", run(id, `/events/${encodeURIComponent(event)}`), { body: changes }),
  /** @type {(id: string, event: string) => Promise<void>} */
  removeAnnotation: (id, event) => request("DELETE", run(id, `/events/${encodeURIComponent(event)}`)),
  /** @type {(id: string, action: "stop" | "checkpoint", reason: string) => Promise<void>} */
  ask: (id, action, reason) => request("POST", run(id, "/requests"), { body: { action, reason } }),
  /** @type {(id: string, format: "csv" | "jsonl") => string} */
  exportUrl: (id, format) => apiUrl(run(id, "/export"), { format, times: true }),
};

export const table = {
  /** @type {(filter: Params) => Promise<Counts>} */
  counts: (filter) => get("table/counts", filter),
  /** @type {(filter: Params) => Promise<Choices>} */
  choices: (filter) => get("table/choices", filter),
  /** @type {(params: Params) => Promise<Groups>} */
  groups: (params) => get("table/groups", params),
  /** @type {(params: Params) => Promise<Value[][]>} */
  values: async (params) => (await get("table/values", params)).rows,
  /** @type {(params: Params) => string} */
  exportUrl: (params) => apiUrl("table/export", params),
};

export const views = {
  /** @type {() => Promise<SavedView[]>} */
  list: async () => (await get("views")).views,
  /** @type {(id: string) => Promise<SavedView>} */
  get: (id) => get(`views/${encodeURIComponent(id)}`),
  /** @type {(view: Pick<SavedView, "name" | "page" | "query">) => Promise<SavedView>} */
  save: (view) => request("POST", "views", { body: view }),
  /** @type {(id: string) => Promise<void>} */
  remove: (id) => request("DELETE", `views/${id}`),
};

export const roles = {
  /** @type {() => Promise<Record<string, string>>} */
  labels: async () => (await get("roles")).roles,
};
