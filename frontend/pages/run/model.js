// Everything that the run page knows about its run, each part fetched again only when it changes.

/** @import { ChangeKind } from "../../data/types.js" */
import { incidents, roles, runs } from "../../data/api.js";
import { media } from "../../data/media.js";
import { Resource } from "../../data/resource.js";

/** @typedef {ReturnType<typeof loadRun>} RunModel */

/** @param {string} id @param {() => void} onSettled @param {AbortSignal} signal */
export function loadRun(id, onSettled, signal) {
  /**
   * @template Value
   * @param {() => Promise<Value>} load
   * @param {{on: ChangeKind[], onSettings?: boolean, interval?: number}} staleness
   * @returns {Resource<Value>}
   */
  function part(load, { on, onSettings = false, interval }) {
    /** @type {Resource<Value>} */
    const resource = new Resource({
      load,
      interval,
      signal,
      onSettled,
      staleWhen: (change) =>
        change.touches(id, "deleted", ...on) ||
        (onSettings && change.settings) ||
        (!!resource.error && change.runs.has(id)), // A run that did not exist may have begun.
    });
    return resource;
  }

  return {
    run: part(() => runs.get(id), { on: ["points", "run", "alerts"], interval: 1000 }),
    metrics: part(() => runs.metrics(id), { on: ["metrics", "rewind"], onSettings: true, interval: 1000 }),
    media: part(() => media.names(id), { on: ["media"], interval: 1000 }),
    timeline: part(() => runs.timeline(id), { on: ["timeline", "rewind"] }),
    recoveries: part(() => runs.recoveries(id), { on: ["timeline", "alerts"] }),
    incidents: part(() => incidents.list({ run: id, limit: 200 }), {
      on: ["alerts", "timeline"],
      onSettings: true,
    }),
    // A rule's state and thresholds follow the data, but slowly.
    watchers: part(() => runs.watchers(id), {
      on: ["points", "metrics", "alerts", "run"],
      onSettings: true,
      interval: 5000,
    }),
    roleLabels: part(roles.labels, { on: [] }),
  };
}
