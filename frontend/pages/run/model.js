// Everything that the run page knows about its run, each part fetched again only when it changes.

/** @import { ChangeKind } from "../../data/types.js" */
import { incidents, roles, runs } from "../../data/api.js";
import { Resource } from "../../data/resource.js";

/** @typedef {ReturnType<typeof loadRun>} RunModel */

/** @param {string} id @param {() => void} onUpdate @param {AbortSignal} signal */
export function loadRun(id, onUpdate, signal) {
  /**
   * @template Value
   * @param {() => Promise<Value>} load @param {ChangeKind[]} kinds @param {number} [interval]
   */
  const part = (load, kinds, interval) =>
    new Resource({
      load,
      interval,
      signal,
      onSettled: onUpdate,
      staleWhen: (change) => change.touches(id, ...kinds),
    });

  return {
    run: part(() => runs.get(id), ["points", "run", "alerts", "deleted"], 1000),
    metrics: part(() => runs.metrics(id), ["metrics", "rewind"], 1000),
    timeline: part(() => runs.timeline(id), ["timeline", "rewind"]),
    incidents: new Resource({
      load: () => incidents.list({ run: id, limit: 200 }),
      staleWhen: (change) => change.settings || change.touches(id, "alerts", "timeline"),
      onSettled: onUpdate,
      signal,
    }),
    // A rule's state and thresholds follow the data, but slowly.
    watchers: new Resource({
      load: () => runs.watchers(id),
      staleWhen: (change) => change.settings || change.touches(id, "points", "metrics", "alerts", "run"),
      interval: 5000,
      onSettled: onUpdate,
      signal,
    }),
    roleLabels: part(roles.labels, []),
  };
}
