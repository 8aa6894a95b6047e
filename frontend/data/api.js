// Every route that the dashboard calls.

/** @import { Params } from "../lib/address.js" */
/** @import * as T from "./types.js" */
import { apiUrl, request } from "./http.js";

/** @param {string} path @param {Params} [params] */
const get = (path, params) => request("GET", path, { params });
/** @param {string} id @param {string} [rest] */
const run = (id, rest = "") => `runs/${encodeURIComponent(id)}${rest}`;

export const runs = {
  /** @type {(filter?: Params) => Promise<T.Run[]>} */
  list: async (filter) => (await get("runs", filter)).runs,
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
  /** @type {(id: string) => Promise<T.Watcher[]>} */
  watchers: async (id) => (await get(run(id, "/watchers"))).watchers,
  /** @type {(id: string) => Promise<T.Timeline>} */
  timeline: (id) => get(run(id, "/timeline")),
  /** @type {(id: string, text: string, step: number | null) => Promise<void>} */
  annotate: (id, text, step) =>
    request("POST", run(id, "/events"), { body: { kind: "annotation", text, step } }),
  /** @type {(id: string, action: "stop" | "checkpoint", reason: string) => Promise<void>} */
  ask: (id, action, reason) => request("POST", run(id, "/requests"), { body: { action, reason } }),
  /** @type {(id: string, format: "csv" | "jsonl") => string} */
  exportUrl: (id, format) => apiUrl(run(id, "/export"), { format, times: true }),
};

export const roles = {
  /** @type {() => Promise<Record<string, string>>} */
  labels: async () => (await get("roles")).roles,
};

export const incidents = {
  /** @type {(filter: Params) => Promise<T.Incident[]>} */
  list: async (filter) => (await get("incidents", filter)).incidents,
  /** @type {(id: number) => Promise<void>} */
  acknowledge: (id) => request("POST", `incidents/${id}/acknowledge`),
};

export const silences = {
  /** @type {() => Promise<T.Silence[]>} */
  list: async () => (await get("silences")).silences,
  /** @type {(silence: object) => Promise<T.Silence>} */
  add: (silence) => request("POST", "silences", { body: silence }),
  /** @type {(id: number) => Promise<void>} */
  remove: (id) => request("DELETE", `silences/${id}`),
};

export const rules = {
  /** @type {() => Promise<T.Rule[]>} */
  list: async () => (await get("rules")).rules,
  /** @type {(name: string, definition: object) => Promise<void>} */
  save: (name, definition) => request("PUT", `rules/${encodeURIComponent(name)}`, { body: definition }),
  /** @type {(name: string) => Promise<void>} */
  remove: (name) => request("DELETE", `rules/${encodeURIComponent(name)}`),
  /** @type {(name: string, rule: object, runs: string[]) => Promise<{run: string, alerts: T.Finding[]}[]>} */
  backtest: async (name, rule, runs) =>
    (await request("POST", "rules/backtest", { body: { name, rule, runs } })).results,
};

export const channels = {
  /** @type {() => Promise<T.Channel[]>} */
  list: async () => (await get("channels")).channels,
  /** @type {(channel: object) => Promise<T.Channel & {generated_secret: string | null}>} */
  add: (channel) => request("POST", "channels", { body: channel }),
  /** @type {(id: number, changes: object) => Promise<T.Channel>} */
  edit: (id, changes) => request("PATCH", `channels/${id}`, { body: changes }),
  /** @type {(id: number) => Promise<void>} */
  remove: (id) => request("DELETE", `channels/${id}`),
  /** @type {(id: number) => Promise<T.Channel>} */
  test: (id) => request("POST", `channels/${id}/test`),
};
