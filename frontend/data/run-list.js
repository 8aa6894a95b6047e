// The list of runs. After the first load, only the runs that changed are fetched.

/** @import { Run } from "./types.js" */
import { chunks } from "../lib/collections.js";
import { runs } from "./api.js";
import { Resource } from "./resource.js";

/** With more changed runs than this, one request for the whole list is cheaper than naming them. */
const MOST_TO_NAME = 200;
/** Keeps the request line under the 8 kB that proxies allow. */
const IDS_PER_REQUEST = 50;

/**
 * @param {{archived?: boolean, onSettled: () => void, signal: AbortSignal}} options
 * @returns {Resource<Run[]>}
 */
export function runList({ archived = false, onSettled, signal }) {
  /** Null until the whole list has been loaded, and after a gap in the stream. @type {Set<string> | null} */
  let changed = null;

  /** @type {Resource<Run[]>} */
  const list = new Resource({
    signal,
    onSettled,
    interval: 1000,
    staleWhen(change) {
      if (change.everything) changed = null;
      for (const id of change.runs.keys()) changed?.add(id);
      return change.everything || change.runs.size > 0;
    },
    async load() {
      const ids = list.error ? null : changed;
      changed = new Set();
      if (!list.value || !ids || ids.size > MOST_TO_NAME) return runs.list({ archived });
      const replies = chunks([...ids], IDS_PER_REQUEST).map((id) => runs.list({ archived, id }));
      const fresh = (await Promise.all(replies)).flat();
      return [...list.value.filter((run) => !ids.has(run.id)), ...fresh];
    },
  });
  return list;
}
