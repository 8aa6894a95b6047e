// A dialog for choosing runs.

/** @import { Run } from "../data/types.js" */
import { runs } from "../data/api.js";
import { describeError } from "../data/http.js";
import { chunks, toggled } from "../lib/collections.js";
import { h, morph } from "../lib/dom.js";
import { paced } from "../lib/timing.js";
import { bothEnds } from "./badges.js";
import { picker, searchBox } from "./controls.js";
import { openDialog } from "./dialog.js";

/** Also keeps a request that names runs under the 8 kB that proxies allow. */
const RUNS_PER_REQUEST = 50;

/** @param {string[]} initial @param {(ids: string[]) => void} onChoose */
export async function pickRuns(initial, onChoose) {
  const named = chunks(initial, RUNS_PER_REQUEST).map((id) => runs.list({ id, limit: RUNS_PER_REQUEST }));
  const first = (await Promise.all(named)).flat();
  const list = h("div", { class: "run-choices" });
  const filter = { q: "", archived: false };
  let chosen = initial;

  async function show() {
    const { q } = filter;
    const page = await runs.page({ ...filter, sort: "-created", limit: RUNS_PER_REQUEST });
    const shown = q ? page.runs : [...first, ...page.runs.filter((run) => !initial.includes(run.id))];
    morph(
      list,
      shown.map(choice),
      page.next && h("p", { class: "more" }, "Search to reach older runs."),
      !shown.length && h("p", { class: "more" }, "No runs match."),
    );
  }

  /** @param {Run} run */
  function choice(run) {
    const onchange = () => {
      chosen = toggled(chosen, run.id);
    };
    return h(
      "label",
      { "data-key": run.id },
      h("input", { type: "checkbox", "aria-label": run.name, checked: chosen.includes(run.id), onchange }),
      bothEnds(run.name),
      h("span", { class: "detail clipped" }, run.project, run.archived && " · archived"),
    );
  }

  const refresh = paced(
    () => show().catch((error) => morph(list, h("p", { class: "problem" }, describeError(error)))),
    150,
  );
  /** @param {Partial<typeof filter>} changes */
  const narrow = (changes) => Object.assign(filter, changes) && refresh();

  await show();
  openDialog({
    title: "Choose runs",
    fields: [
      searchBox("Search runs", "", (q) => narrow({ q }), "Search, or reward>900 lr=3e-4"),
      picker("Which runs", ["Current runs", "Archived runs"], "", (which) =>
        narrow({ archived: which === "Archived runs" }),
      ),
      list,
    ],
    submit: "Done",
    onSubmit: async () => onChoose(chosen),
  });
}
