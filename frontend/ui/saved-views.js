// Saved views. A page's whole state is its address, so the same control serves every page.

/** @import { SavedView } from "../data/table-types.js" */
import { views } from "../data/api.js";
import { canOperate } from "../data/session.js";
import { link } from "../lib/address.js";
import { h, morph } from "../lib/dom.js";
import { humanize } from "../lib/format.js";
import { button, copyButton, field, iconButton } from "./controls.js";
import { form } from "./dialog.js";
import { icon } from "./icons.js";

export const savedViews = () => button([icon("bookmark"), "Views"], openViews);

async function openViews() {
  const page = location.href.slice(document.baseURI.length).split(/[?#]/)[0];
  const list = h("ul", { class: "saved-views", "aria-label": "Saved views" });
  const name = h("input", { name: "name", required: true, maxlength: 200, autocomplete: "off" });
  const dialog = h("dialog", { "aria-label": "Views" }, h("h2", {}, "Views"), list);
  dialog.onclose = () => dialog.remove();

  async function show() {
    const all = (await views.list()).sort((a, b) => Number(b.page === page) - Number(a.page === page));
    morph(list, all.length ? all.map(item) : h("li", { class: "muted" }, "No view has been saved yet."));
  }

  /** @param {SavedView} view */
  function item(view) {
    const href = new URL(link("./", { view: view.id }), document.baseURI).href;
    const where = view.page.startsWith("runs/") ? `Run ${view.page.slice(5)}` : humanize(view.page || "runs");
    return h(
      "li",
      { "data-key": view.id },
      h("a", { class: "strong clipped", href }, view.name),
      h("span", { class: "detail clipped" }, [where, view.by].filter(Boolean).join(" · ")),
      copyButton(href, `Copy the link to ${view.name}`),
      canOperate() && iconButton("close", `Delete ${view.name}`, () => views.remove(view.id).then(show)),
    );
  }

  async function save() {
    await views.save({ name: name.value.trim(), page, query: location.search.slice(1) });
    name.value = "";
    await show();
  }

  await show();
  const hint = "Everyone on this server sees it. Saving under the same name again keeps its link.";
  const fields = [canOperate() && field("Save this view as", name, hint)];
  const submit = canOperate() && h("button", { class: "button primary" }, "Save");
  dialog.append(form(fields, [button("Close", () => dialog.close()), submit], save));
  document.body.append(dialog);
  dialog.showModal();
}
