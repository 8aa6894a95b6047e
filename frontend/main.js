// Starts the dashboard: the sign-in form if the server wants a token, otherwise the shell and its page.

import { loadSession, whenSignedOut } from "./data/session.js";
import { connect } from "./data/stream.js";
import { h } from "./lib/dom.js";
import { frame } from "./shell/frame.js";
import { startRouter } from "./shell/router.js";
import { signInPage } from "./shell/sign-in.js";
import { troubleBanner } from "./shell/trouble-banner.js";
import { errorState } from "./ui/states.js";

async function start() {
  let signedIn;
  try {
    signedIn = await loadSession();
  } catch (error) {
    document.body.replaceChildren(h("main", {}, errorState("the dashboard", error, start)));
    return;
  }
  if (!signedIn) {
    document.body.replaceChildren(signInPage());
    document.querySelector("input")?.focus();
    return;
  }
  whenSignedOut(() => location.reload());
  connect();
  const outlet = h("main", { tabindex: -1 });
  document.body.replaceChildren(...frame(outlet));
  outlet.before(troubleBanner());
  startRouter(outlet);
}

start();
