// The rules: their list, or the editor for one of them.

/** @import { PageContext } from "../../shell/router.js" */
import { roles, rules } from "../../data/api.js";
import { Resource } from "../../data/resource.js";
import { canEdit } from "../../data/session.js";
import { query } from "../../lib/address.js";
import { h, morph } from "../../lib/dom.js";
import { icon } from "../../ui/icons.js";
import { pageHeading } from "../../ui/layout.js";
import { emptyState, whenLoaded } from "../../ui/states.js";
import { ruleEditor } from "./editor.js";
import { ruleLists } from "./rule-list.js";

/** @param {PageContext} page */
export function mount(page) {
  page.setTitle("Rules");
  if (canEdit() && (query.get("new") || query.get("edit"))) mountEditor(page);
  else mountList(page);
}

/** @param {PageContext} page */
function mountList({ outlet, signal }) {
  const list = new Resource({
    load: rules.list,
    staleWhen: (change) => change.settings,
    onSettled: render,
    signal,
  });
  render();

  function render() {
    const add =
      canEdit() && h("a", { class: "button primary", href: "rules?new=true" }, icon("plus"), "New rule");
    morph(
      outlet,
      pageHeading("Rules", "What every run is watched for, as its points arrive.", add),
      whenLoaded(list, "the rules", (all) => ruleLists(all, () => list.reload())),
    );
  }
}

/** @param {PageContext} page */
function mountEditor({ outlet, signal }) {
  // Loaded once, since a change elsewhere must not wipe what is being typed.
  const known = new Resource({
    load: async () => ({ all: await rules.list(), roles: await roles.labels() }),
    staleWhen: () => false,
    onSettled: render,
    signal,
  });
  render();

  function render() {
    const name = query.get("edit");
    const view = whenLoaded(known, "the rule", (value) => {
      const rule = value.all.find((candidate) => candidate.name === name);
      if (rule || !name) return ruleEditor(rule, value, signal);
      return emptyState(
        "No such rule",
        `There is no rule called “${name}”.`,
        h("a", { class: "button", href: "rules" }, "See all rules"),
      );
    });
    outlet.replaceChildren(h("div", {}, view));
  }
}
