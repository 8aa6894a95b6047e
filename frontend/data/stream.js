// The tab's one event stream. It says what changed, and each view fetches only that.

/** @import { ChangeKind } from "./types.js" */
import { apiUrl, httpEvents } from "./http.js";

/** The server pings every 10 s, so this much silence means that the connection is dead. */
const SILENCE_MS = 25_000;
const RETRY_MS = [500, 1000, 2000, 4000];

export class Change {
  /**
   * @param {{runs?: Record<string, ChangeKind[]>, settings?: boolean}} message
   * @param {boolean} everything true after a gap in the stream, when anything may have changed
   */
  constructor({ runs = {}, settings = false }, everything) {
    this.runs = new Map(Object.entries(runs));
    this.settings = settings || everything;
    this.everything = everything;
  }

  /** @param {string} run @param {...ChangeKind} kinds */
  touches(run, ...kinds) {
    return this.everything || kinds.some((kind) => this.runs.get(run)?.includes(kind));
  }

  /** @param {...ChangeKind} kinds */
  touchesAny(...kinds) {
    return this.everything || [...this.runs.keys()].some((run) => this.touches(run, ...kinds));
  }
}

/** @type {Set<(change: Change) => void>} */
const changeListeners = new Set();
/** @type {Set<(connected: boolean) => void>} */
const connectionListeners = new Set();
/** @type {EventSource | undefined} */
let source;
let timer = 0;
let failures = 0;

/** @param {(change: Change) => void} listener @param {AbortSignal} [signal] */
export function onChange(listener, signal) {
  if (signal?.aborted) return;
  changeListeners.add(listener);
  signal?.addEventListener("abort", () => changeListeners.delete(listener));
}

/** @param {(connected: boolean) => void} listener */
export function onConnection(listener) {
  connectionListeners.add(listener);
}

export function connect() {
  // Browsers allow six connections to a host. Hidden tabs give theirs up, or a seventh tab would hang.
  document.addEventListener("visibilitychange", open);
  addEventListener("online", open);
  open();
}

function open() {
  source?.close();
  clearTimeout(timer);
  if (document.hidden) return;
  source = new EventSource(apiUrl("events"));
  source.addEventListener("hello", () => {
    failures = 0;
    for (const listener of connectionListeners) listener(true);
    announce(new Change({}, true));
  });
  source.addEventListener("change", (event) => announce(new Change(JSON.parse(event.data), false)));
  source.addEventListener("ping", expectPing);
  source.addEventListener("error", () => {
    // A refusal closes the source and hides its status, so the session has to be checked.
    if (source?.readyState === EventSource.CLOSED) httpEvents.dispatchEvent(new Event("unauthorized"));
    retry();
  });
  expectPing();
}

/** @param {Change} change */
function announce(change) {
  expectPing();
  for (const listener of [...changeListeners]) listener(change);
}

function expectPing() {
  clearTimeout(timer);
  timer = setTimeout(retry, SILENCE_MS);
}

function retry() {
  source?.close();
  clearTimeout(timer);
  for (const listener of connectionListeners) listener(false);
  timer = setTimeout(open, RETRY_MS[Math.min(failures++, RETRY_MS.length - 1)]);
}
