// A dialog for choosing runs.

import { runs } from "../data/api.js";
import { matcher, toggled } from "../lib/collections.js";
import { h, morph } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";
import { searchBox } from "./controls.js";
import { openDialog } from "./dialog.js";

const MOST_SHOWN = 100;

/** @param {string[]} initial @param {(ids: string[]) => void} onChoose */
export async function pickRuns(initial, onChoose) {
  const all = (await runs.list()).sort(
    (a, b) => Number(initial.includes(b.id)) - Number(initial.includes(a.id)) || b.created - a.created,
  );
  const list = h("div", { class: "run-choices" });
  let chosen = initial;

  /** @param {string} search */
  function show(search) {
    const matches = matcher(search);
    const matching = all.filter((run) => matches([run.name, run.id, run.project, ...run.tags].join(" ")));
    const choices = matching.slice(0, MOST_SHOWN).map(({ id, name, project }) => {
      const onchange = () => {
        chosen = toggled(chosen, id);
      };
      return h(
        "label",
        { "data-key": id },
        h("input", { type: "checkbox", checked: chosen.includes(id), onchange }),
        h("span", { class: "clipped" }, name),
        h("span", { class: "detail clipped" }, project),
      );
    });
    const rest = matching.length - choices.length;
    morph(
      list,
      choices,
      rest > 0 && h("p", { class: "more" }, `Search to reach the other ${formatCount(rest)}.`),
      !choices.length && h("p", { class: "more" }, "No runs match."),
    );
  }

  show("");
  openDialog({
    title: "Choose runs",
    fields: [searchBox("Search runs", "", show), list],
    submit: "Done",
    onSubmit: async () => onChoose(chosen),
  });
}
