// What surrounds every page: navigation, the state of the connection, and toasts.

import { describeError } from "../data/http.js";
import { onStale } from "../data/resource.js";
import { session, signOut } from "../data/session.js";
import { onConnection } from "../data/stream.js";
import { h, morph } from "../lib/dom.js";
import { button, iconButton } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { unseen } from "../ui/layout.js";
import { toasts } from "../ui/toast.js";
import { watchFiring } from "./tab-status.js";
import { toggleTheme } from "./theme.js";

/** @param {HTMLElement} outlet where pages appear */
export function frame(outlet) {
  const banner = h("div", { class: "banner", role: "alert" });
  const connection = h("span", { class: "connection" }, icon("running"), h("span", {}, "Connecting"));
  /** @type {boolean | undefined} */
  let connected;
  /** @type {unknown} */
  let failure;
  function showConnection() {
    const trouble =
      connected === false
        ? ["Offline", "Connection lost. This page may be out of date. Reconnecting…"]
        : !!failure && ["Stale", `This page is out of date. Retrying after: ${describeError(failure)}`];
    connection.className = `connection ${trouble ? "offline" : "live"}`;
    morph(connection, icon(trouble ? "lost" : "running"), h("span", {}, trouble ? trouble[0] : "Live"));
    morph(banner, trouble && [icon("warning"), trouble[1]]);
  }
  onConnection((now) => {
    connected = now;
    showConnection();
  });
  onStale((error) => {
    failure = error;
    showConnection();
  });
  addEventListener("keydown", focusSearchOnSlash);

  const header = h(
    "header",
    { class: "top-bar" },
    button("Skip to content", () => outlet.focus(), { class: "button skip" }),
    h(
      "a",
      { class: "brand", href: "./", "aria-label": "Stepwatch" },
      icon("logo"),
      h("span", {}, "Stepwatch"),
    ),
    navigation(),
    connection,
    iconButton("theme", "Switch theme", toggleTheme),
    session.required && button("Sign out", () => signOut().then(() => location.reload()), { class: "tab" }),
  );
  return [header, banner, outlet, toasts];
}

function navigation() {
  const counter = h("span");
  watchFiring((firing) =>
    morph(
      counter,
      firing &&
        h("span", { class: `counter ${firing.severity}` }, firing.count, unseen(` ${firing.severity}`)),
    ),
  );
  return h(
    "nav",
    { "aria-label": "Pages" },
    h("a", { class: "tab", href: "./", "data-section": "runs" }, "Runs"),
    h("a", { class: "tab", href: "compare", "data-section": "compare" }, "Compare"),
    h("a", { class: "tab", href: "alerts", "data-section": "alerts" }, "Alerts", counter),
    h("a", { class: "tab", href: "rules", "data-section": "rules" }, "Rules"),
    h("a", { class: "tab", href: "settings", "data-section": "settings" }, "Settings"),
  );
}

/** @param {KeyboardEvent} event */
function focusSearchOnSlash(event) {
  if (event.key !== "/" || document.activeElement?.matches("input, textarea, select")) return;
  const search = document.querySelector("main input[type=search]");
  if (!(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
}
