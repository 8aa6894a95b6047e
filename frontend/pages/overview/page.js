// The overview: the runs table, worst health first unless the reader asks for another order.

/** @import { PageContext } from "../../shell/router.js" */
/** @import { Overview, State } from "./model.js" */
import { describeError, isPassing } from "../../data/http.js";
import { link } from "../../lib/address.js";
import { h, morph } from "../../lib/dom.js";
import { formatCount, plural } from "../../lib/format.js";
import { paced } from "../../lib/timing.js";
import { ViewState } from "../../lib/view-state.js";
import { button } from "../../ui/controls.js";
import { pageHeading } from "../../ui/layout.js";
import { emptyState, whenLoaded } from "../../ui/states.js";
import { statisticOf } from "./fields.js";
import { firstRunGuide } from "./first-run.js";
import { groupTable } from "./group-table.js";
import { DEFAULTS, FIRST_PAGE, isFiltered, NO_FILTERS, overview, ROWS_PER_PAGE } from "./model.js";
import { runTable } from "./run-table.js";
import { SweepPlot } from "./sweep-plot.js";
import { healthFilters, toolbar } from "./toolbar.js";
import { Trends } from "./trends.js";

const TYPING_PACE_MS = 150;

/** The cursor of the page before each page. Cursors only lead on, so a shared link can only go back to the first. @type {Map<string, string>} */
const previousCursors = new Map();

/** @param {PageContext} page */
export function mount({ outlet, signal, setTitle }) {
  const view = new ViewState(DEFAULTS, render);
  const data = overview(() => view.now, render, signal);
  const reload = paced(() => data.reload(), TYPING_PACE_MS, signal);
  const trends = new Trends(render, signal);
  const plot = new SweepPlot(update, signal);
  const [above, below] = [h("div"), h("div")];
  outlet.append(above, plot.element, below);
  setTitle("Runs");
  render();

  /** @param {Partial<State>} changes */
  function update(changes) {
    view.set({ ...FIRST_PAGE, ...changes });
    reload();
  }

  function render() {
    const shown = data.value;
    const refused = data.error && !isPassing(data.error);
    const isFirstRun = shown && !shown.counts.matching && !shown.state.archived && !isFiltered(shown.state);
    morph(above, shown && !isFirstRun && controls(shown));
    morph(below, refused ? refusal() : whenLoaded(data, "the runs", isFirstRun ? guide : content));
    below.classList.toggle("stale", isPassing(data.error) && !!shown);
    plot.show(refused ? undefined : shown);
    trends.follow(below.querySelectorAll(".runs tbody tr"));
  }

  function guide() {
    return [firstRunGuide(), h("p", { class: "more" }, h("a", { href: "?archived=true" }, "Archived runs"))];
  }

  function refusal() {
    return emptyState(
      "This view cannot be shown",
      describeError(data.error),
      h("a", { class: "button", href: "./" }, "Start again"),
    );
  }

  /** @param {Overview} shown */
  function controls(shown) {
    const { counts, groups, state } = shown;
    const runs = `${plural(counts.matching, "run")}${groups ? ` in ${plural(groups.count, "group")}` : ""}`;
    return [
      pageHeading(
        state.archived ? "Archived runs" : "Runs",
        `${runs}, ${formatCount(counts.running)} running`,
        healthFilters(counts, view.now, update),
      ),
      toolbar(shown, view.now, update),
    ];
  }

  /** @param {Overview} shown */
  function content(shown) {
    const { state, columns, page, groups } = shown;
    const { selected } = view.now;
    const sorting = { sort: view.now.sort, onSort: (/** @type {string} */ sort) => update({ sort }) };
    /** @param {string} terms */
    const linkTo = (terms) =>
      link("./", { ...state, by: [], skipped: null, search: `${state.search} ${terms}`.trim() });
    /** @param {string[]} ids */
    const onSelect = (ids) => view.set({ selected: ids });
    return [
      !shown.counts.matching && nothing(shown),
      !!page?.runs.length &&
        runTable(page.runs, { columns, trends: trends.byRun, selected, sorting, onSelect }),
      !!groups?.count &&
        groupTable(groups.groups, { by: state.by, metrics: columns.filter(statisticOf), sorting, linkTo }),
      groups ? groupNote(groups) : pager(shown),
      selected.length > 0 &&
        h(
          "div",
          { class: "selection", "data-key": "selection" },
          button("Clear selection", () => onSelect([])),
          h(
            "a",
            { class: "button primary", href: link("compare", { run: selected }) },
            `Compare ${plural(selected.length, "run")}`,
          ),
        ),
    ];
  }

  /** @param {Overview} shown */
  function nothing({ state, choices: { unknown } }) {
    if (!isFiltered(state))
      return emptyState("Nothing is archived", "Archived runs keep their data and leave the overview.");
    return emptyState(
      "No runs match",
      unknown.length
        ? `No run has a config key or a metric called ${unknown.join(" or ")}.`
        : "Try fewer filters.",
      button("Clear filters", () => update(NO_FILTERS)),
    );
  }

  /** @param {Overview} shown */
  function pager({ state: { cursor, skipped }, page, counts }) {
    if (!page || !(cursor || page.next)) return null;
    const { next, runs } = page;
    const previous = previousCursors.get(cursor);
    /** @param {Partial<State>} place */
    function turnTo(place) {
      update(place);
      scrollTo(0, 0);
    }
    if (next) previousCursors.set(next, cursor);
    return h(
      "nav",
      { class: "pager", "aria-label": "Pages of runs", "data-key": "pager" },
      runs.length > 0 &&
        h(
          "span",
          { class: "muted number" },
          `${formatCount(skipped + 1)} to ${formatCount(skipped + runs.length)} of ${formatCount(counts.matching)}`,
        ),
      cursor &&
        (previous === undefined
          ? button("First page", () => turnTo(FIRST_PAGE))
          : button("Previous", () =>
              turnTo({ cursor: previous, skipped: Math.max(0, skipped - ROWS_PER_PAGE) }),
            )),
      next &&
        button("Next", () => turnTo({ cursor: next, skipped: skipped + ROWS_PER_PAGE }), {
          "data-key": "next",
        }),
    );
  }
}

/** @param {NonNullable<Overview["groups"]>} groups */
const groupNote = ({ groups, count }) =>
  count > 0 &&
  h(
    "p",
    { class: "more", "data-key": "note" },
    "Each figure is the mean ± the standard deviation of the group's runs that have a finite value.",
    count > groups.length && ` These are the first ${formatCount(groups.length)} groups.`,
  );
