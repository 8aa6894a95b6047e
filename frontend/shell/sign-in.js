// The form for servers that require a token. The address is kept, so a shared link survives signing in.

import { signIn } from "../data/session.js";
import { h } from "../lib/dom.js";
import { field } from "../ui/controls.js";
import { form } from "../ui/dialog.js";
import { icon } from "../ui/icons.js";
import { setPageTitle } from "./tab-status.js";

export function signInPage() {
  setPageTitle("Sign in");
  const token = h("input", {
    name: "token",
    type: "password",
    required: true,
    autocomplete: "current-password",
  });
  return h(
    "main",
    { class: "card sign-in" },
    h("h1", { class: "brand" }, icon("logo"), "Stepwatch"),
    form(
      [field("Access token", token, "The server's STEPWATCH_TOKEN, or a token made for you.")],
      [h("button", { class: "button primary" }, "Sign in")],
      (values) => signIn(values.token.trim()).then(() => location.reload()),
    ),
  );
}
