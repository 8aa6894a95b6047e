// Dialogs for choosing the table's columns, and the keys that it is grouped by.

/** @import { Choices } from "../../data/table-types.js" */
/** @import { Child } from "../../lib/dom.js" */
import { distinct, matcher, toggled } from "../../lib/collections.js";
import { h, morph } from "../../lib/dom.js";
import { formatCount } from "../../lib/format.js";
import { button, searchBox } from "../../ui/controls.js";
import { openDialog } from "../../ui/dialog.js";
import { parse, STATISTICS, titleOf } from "./fields.js";

const MOST_PER_SECTION = 100;

/** A name, and the fields that it offers, each with a label unless it is the only one. @typedef {[string, [string, string][]]} Offer */

/** @param {Choices} choices @param {string[]} chosen @param {(fields: string[] | null) => void} onChoose null for the defaults */
export function pickColumns(choices, chosen, onChoose) {
  /** @type {Offer[]} */
  const metrics = withChosen(choices.metrics, chosen, Object.keys(STATISTICS)).map((name) => [
    name,
    Object.entries(STATISTICS).map(([kind, label]) => [`${kind}:${name}`, label]),
  ]);
  const sections = {
    Metrics: metrics,
    ...configOffers(choices, chosen),
    Run: own(["group", "owner", "created", "id"]),
  };
  const restore = button("Use the default columns", () => {
    restore.closest("dialog")?.close();
    onChoose(null);
  });
  pickFields("Columns", sections, chosen, onChoose, restore);
}

/** @param {Choices} choices @param {string[]} chosen @param {(fields: string[]) => void} onChoose */
export function pickGrouping(choices, chosen, onChoose) {
  const sections = { Run: own(["group", "project", "owner", "status"]), ...configOffers(choices, chosen) };
  pickFields("Group by", sections, chosen, onChoose);
}

/** @param {string[]} fields @returns {Offer[]} */
const own = (fields) => fields.map((field) => [titleOf(field), [[field, ""]]]);

/** @param {Choices} choices @param {string[]} chosen @returns {Record<string, Offer[]>} */
function configOffers({ config, differing }, chosen) {
  const keys = withChosen(config, chosen, ["config"]);
  /** @param {boolean} differs @returns {Offer[]} */
  const offers = (differs) =>
    keys.filter((key) => differing.includes(key) === differs).map((key) => [key, [[`config:${key}`, ""]]]);
  return { "Config that differs": offers(true), "Other config": offers(false) };
}

/** What is chosen comes first, and can be taken away even if these runs lack it. @param {string[]} names @param {string[]} chosen @param {string[]} kinds */
function withChosen(names, chosen, kinds) {
  const first = chosen.map(parse).filter(({ kind }) => kinds.includes(kind));
  return [...new Set([...first.map(({ name }) => name), ...distinct(names)])];
}

/**
 * @param {string} title @param {Record<string, Offer[]>} sections @param {string[]} initial
 * @param {(fields: string[]) => void} onChoose @param {Child} [footer]
 */
function pickFields(title, sections, initial, onChoose, footer) {
  const list = h("div", { class: "field-choices" });
  let chosen = initial;

  /** @param {string} field @param {string} name */
  const box = (field, name) =>
    h("input", {
      type: "checkbox",
      "aria-label": name,
      checked: chosen.includes(field),
      onchange() {
        chosen = toggled(chosen, field);
      },
    });

  /** @param {Offer} offer */
  function line([name, fields]) {
    const text = h("span", { class: "clipped", title: name }, name);
    const key = { "data-key": fields[0][0] };
    if (fields.length === 1) return h("label", key, text, box(fields[0][0], name));
    return h(
      "div",
      key,
      text,
      fields.map(([field, label]) => h("label", { class: "inline" }, label, box(field, `${name} ${label}`))),
    );
  }

  /** @param {string} search */
  function show(search) {
    const matches = matcher(search);
    const found = Object.entries(sections).flatMap(([section, offers]) => {
      const matching = offers.filter(([name]) => matches(name));
      const rest = matching.length - MOST_PER_SECTION;
      return [
        matching.length > 0 && h("h3", {}, section),
        ...matching.slice(0, MOST_PER_SECTION).map(line),
        rest > 0 && h("p", { class: "more" }, `Search to reach the other ${formatCount(rest)}.`),
      ];
    });
    morph(
      list,
      found.some(Boolean) ? found : h("p", { class: "more" }, "These runs have nothing of that name."),
    );
  }

  show("");
  openDialog({
    title,
    fields: [searchBox("Search keys", "", show), list, footer],
    submit: "Done",
    onSubmit: async () => onChoose(chosen),
  });
}
