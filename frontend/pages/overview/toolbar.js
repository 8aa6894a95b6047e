// The overview's filters, and the controls that shape its table.

/** @import { Counts, Standing } from "../../data/table-types.js" */
/** @import { Overview, State } from "./model.js" */
import { table } from "../../data/api.js";
import { session } from "../../data/session.js";
import { distinct } from "../../lib/collections.js";
import { h } from "../../lib/dom.js";
import { formatCount, humanize } from "../../lib/format.js";
import { UNJUDGED_MEANS } from "../../ui/badges.js";
import { button, checkbox, picker, searchBox } from "../../ui/controls.js";
import { icon } from "../../ui/icons.js";
import { savedViews } from "../../ui/saved-views.js";
import { pickColumns, pickGrouping } from "./field-picker.js";
import { STANDINGS } from "./group-table.js";
import { filterOf, indexed, NO_COLUMNS, runOrder } from "./model.js";

const STATUSES = ["running", "finished", "failed", "stopped", "lost"];

/** Changes the view state, and goes to the first page. @typedef {(changes: Partial<State>) => void} Update */

/** @param {Counts} counts @param {State} state @param {Update} update */
export const healthFilters = (counts, state, update) =>
  /** @type {Standing[]} */ (Object.keys(STANDINGS)).map((health) => {
    const count = counts.health[health];
    const chosen = health === state.health;
    if (health === "unjudged" && !count && !chosen) return null;
    return button(
      [icon(health), `${formatCount(count)} ${STANDINGS[health]}`],
      () => update({ health: chosen ? "" : health }),
      {
        class: `button tally ${count ? health : ""}`,
        title: health === "unjudged" && UNJUDGED_MEANS,
        "aria-pressed": chosen,
      },
    );
  });

/** @param {Overview} overview @param {State} state @param {Update} update */
export function toolbar(overview, state, update) {
  const { projects, groups, owners, tags } = overview.choices;
  /** @param {"project" | "group" | "owner" | "status" | "tag"} name @param {string} any @param {string[]} values */
  const choose = (name, any, values) =>
    (values.length > 0 || state[name]) &&
    h(
      "span",
      { class: "filter", "data-key": name },
      picker(humanize(name), [["", any], ...values], state[name], (value) => update({ [name]: value })),
    );
  const me = session.owner;
  return h(
    "div",
    { class: "toolbar overview", "data-key": "toolbar" },
    searchBox("Search runs", state.search, (search) => update({ search }), "Search, or reward>900 lr=3e-4"),
    choose("project", "All projects", distinct(projects)),
    choose("group", "All groups", distinct(groups)),
    choose("status", "Any status", STATUSES),
    choose("tag", "Any tag", distinct(tags)),
    choose("owner", "Anyone", owners.length > 1 ? distinct(owners) : []),
    h(
      "span",
      { class: "switches", "data-key": "switches" },
      !!me && checkbox("Mine", state.owner === me, (mine) => update({ owner: mine ? me : "" })),
      checkbox("Archived", state.archived, (archived) => update({ archived })),
    ),
    tableControls(overview, state, update),
  );
}

/** @param {Overview} overview @param {State} state @param {Update} update */
function tableControls({ columns }, state, update) {
  /** @param {string[] | null} chosen */
  const setColumns = (chosen) => update({ column: chosen?.length === 0 ? [NO_COLUMNS] : (chosen ?? []) });
  const choices = () => table.choices(filterOf(state));
  const chooseGrouping = async () => pickGrouping(await choices(), state.by, (by) => update({ by }));
  const sort = runOrder(state);
  const file = table.exportUrl({ ...filterOf(state), sort, column: indexed([...state.by, ...columns]) });
  return h(
    "div",
    { class: "actions", "data-key": "table" },
    button([icon("columns"), "Columns"], async () => pickColumns(await choices(), columns, setColumns)),
    button([icon("group"), "Group"], chooseGrouping, { "aria-pressed": state.by.length > 0 }),
    button([icon("plot"), "Plot"], () => update({ plot: !state.plot }), { "aria-pressed": state.plot }),
    savedViews(),
    h(
      "a",
      { class: "button", href: file, download: true, title: "Every run that matches, as CSV" },
      icon("download"),
      "CSV",
    ),
  );
}
