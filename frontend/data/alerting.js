// The routes of incidents, pages, silences, rules, channels and mentions.

/** @import { Params } from "../lib/address.js" */
/** @import * as T from "./alerting-types.js" */
import { request } from "./http.js";

/** @param {string} path @param {Params} [params] */
const get = (path, params) => request("GET", path, { params });

export const incidents = {
  /** @type {(filter: Params) => Promise<T.Incident[]>} */
  list: async (filter) => (await get("incidents", filter)).incidents,
  /** @type {(id: number) => Promise<void>} */
  acknowledge: (id) => request("POST", `incidents/${id}/acknowledge`),
  /** @type {(id: number, verdict: T.Verdict, reason?: string) => Promise<void>} */
  judge: (id, verdict, reason) => request("POST", `incidents/${id}/verdict`, { body: { verdict, reason } }),
  /** @type {(id: number) => Promise<void>} */
  rollBack: (id) => request("POST", `incidents/${id}/rollback`),
  /** @type {(id: number) => Promise<{offers: T.Offer[], without: string[]}>} */
  tunings: (id) => request("POST", `incidents/${id}/tunings`),
  /** @type {(id: number) => Promise<void>} */
  close: (id) => request("POST", `incidents/${id}/close`),
};

/** @type {() => Promise<T.Attention>} */
export const attention = () => get("attention");

export const pages = {
  /** @type {(incidents: number[]) => Promise<void>} */
  dismiss: (incidents) => request("POST", "pages/dismiss", { body: { incidents } }),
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
  /** @type {(name: string, tuning?: string) => Promise<void>} */
  remove: (name, tuning) => request("DELETE", `rules/${encodeURIComponent(name)}`, { params: { tuning } }),
  /** @type {(name: string, rule: object, runs: string[]) => Promise<T.Trial[]>} */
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

export const owners = {
  /** @type {() => Promise<T.Owner[]>} */
  list: async () => (await get("owners")).owners,
  /** @type {(name: string, slack_member: string) => Promise<void>} */
  save: (name, slack_member) =>
    request("PUT", `owners/${encodeURIComponent(name)}`, { body: { slack_member } }),
  /** @type {(name: string) => Promise<void>} */
  remove: (name) => request("DELETE", `owners/${encodeURIComponent(name)}`),
};
