// What needs somebody now, which the tab's title, the navigation and the banner all show.

/** @import { Attention } from "../data/types.js" */
import { attention } from "../data/alerting.js";
import { Resource } from "../data/resource.js";

/** A hidden tab has no event stream, and no event says that a silence has run out or the disk has filled. */
const POLL_MS = 15_000;

/** @typedef {(needs: Attention | undefined, isReachable: boolean) => void} Listener */

/** @type {Listener[]} */
const listeners = [];

/** @param {Listener} listener */
export function onAttention(listener) {
  if (listeners.push(listener) > 1) return;
  const needs = new Resource({
    load: attention,
    staleWhen: (change) => change.settings || change.touchesAny("alerts", "deleted"),
    interval: 1000,
    onSettled() {
      for (const listen of listeners) listen(needs.value, !needs.error);
    },
  });
  setInterval(() => needs.reload(), POLL_MS);
}
