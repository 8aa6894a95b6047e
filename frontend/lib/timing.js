// Pacing for work that the event stream may ask for many times a second.

/** @param {number} milliseconds @returns {Promise<void>} */
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Returns a trigger for `task`. Runs never overlap and start at least `interval` ms apart; triggers that
 * come in between merge into one more run, so the last change is never missed.
 * @param {() => unknown} task @param {number} interval @param {AbortSignal} [signal] ends it for good
 */
export function paced(task, interval, signal) {
  let wanted = false;
  let running = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      await null; // Lets triggers from the same moment merge.
      while (wanted && !signal?.aborted) {
        wanted = false;
        await Promise.all([task(), pause(interval)]);
      }
    } finally {
      running = false;
    }
  };
}

/** @param {number} interval ms @param {() => unknown} task @param {AbortSignal} signal */
export function every(interval, task, signal) {
  const timer = setInterval(task, interval);
  signal.addEventListener("abort", () => clearInterval(timer));
}
