// Maps the address to a page, and follows links without reloading.

import { views } from "../data/api.js";
import { navigate, query, runLink } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { emptyState, errorState } from "../ui/states.js";
import { rememberPlace, returnToPlace } from "./place.js";
import { setPageTitle } from "./tab-status.js";

/**
 * What a page's `mount` is given. `signal` aborts when the reader leaves, and `id` is a run page's run.
 * @typedef {{outlet: HTMLElement, signal: AbortSignal, id: string, setTitle: (title: string) => void}} PageContext
 */

/** @type {{path: RegExp, section: string, load: () => Promise<{mount: (page: PageContext) => void}>}[]} */
const ROUTES = [
  { path: /^$/, section: "runs", load: () => import("../pages/overview/page.js") },
  { path: /^runs\/([^/]+)$/, section: "runs", load: () => import("../pages/run/page.js") },
  { path: /^compare$/, section: "compare", load: () => import("../pages/compare/page.js") },
  { path: /^alerts$/, section: "alerts", load: () => import("../pages/alerts/page.js") },
  { path: /^rules$/, section: "rules", load: () => import("../pages/rules/page.js") },
  { path: /^settings$/, section: "settings", load: () => import("../pages/settings/page.js") },
];

/** The link that MLflow's client prints for a run. */
const MLFLOW_RUN_LINK = /^#\/experiments\/[^/]+\/runs\/([\w.-]+)/;

/** @param {HTMLElement} outlet */
export function startRouter(outlet) {
  let visit = new AbortController();
  addEventListener("popstate", (event) => {
    visit.abort();
    visit = new AbortController();
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    show(outlet, visit.signal);
    outlet.focus({ preventScroll: true });
    scrollTo(0, 0);
    // Back and Forward come from the browser; `navigate` sends its own event.
    if (event.isTrusted) returnToPlace(outlet, visit.signal);
  });
  addEventListener("scroll", rememberPlace);
  addEventListener("click", followLink);
  const [, run] = MLFLOW_RUN_LINK.exec(location.hash) ?? [];
  if (run) history.replaceState(null, "", new URL(runLink(run), document.baseURI));
  show(outlet, visit.signal);
}

/** @param {string} href */
function match(href) {
  const address = href.split(/[?#]/)[0];
  if (!address.startsWith(document.baseURI)) return null;
  for (const route of ROUTES) {
    const found = route.path.exec(address.slice(document.baseURI.length));
    if (found) return { ...route, id: found[1] ?? "" };
  }
  return null;
}

/** @param {HTMLElement} outlet @param {AbortSignal} signal */
async function show(outlet, signal) {
  if (location.href.startsWith(`${document.baseURI}?view=`) && !(await openSavedView(outlet, signal))) return;
  const route = match(location.href);
  for (const link of document.querySelectorAll("[data-section]")) {
    link.ariaCurrent = link.getAttribute("data-section") === route?.section ? "page" : null;
  }
  outlet.replaceChildren();
  if (!route) {
    outlet.append(emptyState("No such page", h("a", { href: "./" }, "See all runs")));
    return;
  }
  try {
    const { mount } = await route.load();
    if (!signal.aborted) mount({ outlet, signal, id: route.id, setTitle: setPageTitle });
  } catch (error) {
    reportError(error);
    // A browser remembers a module that failed to load until the page is reloaded.
    if (!signal.aborted) outlet.replaceChildren(errorState("this page", error, () => location.reload()));
  }
}

/** Puts a saved view's address in place of its short link. @param {HTMLElement} outlet @param {AbortSignal} signal */
async function openSavedView(outlet, signal) {
  try {
    const saved = await views.get(query.get("view"));
    if (signal.aborted) return false;
    history.replaceState(null, "", new URL(`./${saved.page}?${saved.query}`, document.baseURI));
    return true;
  } catch (error) {
    if (!signal.aborted) outlet.replaceChildren(errorState("this view", error, () => show(outlet, signal)));
    return false;
  }
}

/** @param {MouseEvent} event */
function followLink(event) {
  const link = event.target instanceof Element && event.target.closest("a");
  const opensElsewhere = event.metaKey || event.ctrlKey || event.shiftKey || event.altKey;
  if (!link || opensElsewhere || !match(link.href)) return;
  event.preventDefault();
  rememberPlace();
  navigate(link.href);
}
