// Where the reader was on each page. The browser cannot return there itself, since pages load after it tries.

/** @type {Map<string, number>} */
const places = new Map();

export function rememberPlace() {
  places.set(location.href, scrollY);
}

/** Scrolls there as the page grows, until the reader takes over. @param {HTMLElement} outlet @param {AbortSignal} signal */
export function returnToPlace(outlet, signal) {
  const place = places.get(location.href);
  if (!place) return;
  const growth = new ResizeObserver(() => {
    scrollTo(0, place);
    if (scrollY >= place - 1) stop();
  });
  const stop = () => growth.disconnect();
  growth.observe(outlet);
  signal.addEventListener("abort", stop);
  for (const gesture of ["wheel", "pointerdown", "keydown"])
    addEventListener(gesture, stop, { once: true, signal });
}
