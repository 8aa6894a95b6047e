// The overview: every run, worst health first.

/** @import { Run } from "../../data/types.js" */
/** @import { Params } from "../../lib/address.js" */
/** @import { PageContext } from "../../shell/router.js" */
import { runList } from "../../data/run-list.js";
import { link, navigate, query } from "../../lib/address.js";
import { distinct } from "../../lib/collections.js";
import { h, morph } from "../../lib/dom.js";
import { formatCount, humanize, plural } from "../../lib/format.js";
import { every } from "../../lib/timing.js";
import { button, checkbox, picker, searchBox } from "../../ui/controls.js";
import { icon } from "../../ui/icons.js";
import { pageHeading } from "../../ui/layout.js";
import { emptyState, whenLoaded } from "../../ui/states.js";
import { filterRuns, sortRuns } from "./filters.js";
import { firstRunGuide } from "./first-run.js";
import { runTable } from "./run-table.js";
import { Trends } from "./trends.js";

const ROWS_PER_PAGE = 50;
const STATUSES = ["running", "finished", "failed", "stopped", "lost"];
const NO_FILTERS = { search: "", project: "", status: "", health: "", tag: "" };

/** @param {PageContext} page */
export function mount({ outlet, signal, setTitle }) {
  const archived = query.get("archived") === "true";
  const list = runList({ archived, onSettled: render, signal });
  const trends = new Trends(render, signal);
  let limit = ROWS_PER_PAGE;
  setTitle("Runs");
  every(10_000, render, signal);
  render();

  function render() {
    morph(outlet, whenLoaded(list, "the runs", view));
    trends.follow(outlet.querySelectorAll(".runs tbody tr"));
  }

  /** @param {Params} changes */
  function update(changes) {
    query.set(changes);
    render();
  }

  /** @param {Run[]} all */
  function view(all) {
    if (!all.length && !archived) {
      return [
        firstRunGuide(),
        h("p", { class: "more" }, h("a", { href: "?archived=true" }, "Archived runs")),
      ];
    }
    const filter = { ...NO_FILTERS };
    for (const name of /** @type {(keyof typeof NO_FILTERS)[]} */ (Object.keys(filter)))
      filter[name] = query.get(name);
    const order = query.get("sort") || "health";
    const reversed = query.get("reverse") === "true";
    const matching = sortRuns(filterRuns(all, filter), order, reversed);
    const selected = query.all("selected");

    const table = () =>
      runTable(matching.slice(0, limit), {
        trends: trends.byRun,
        selected,
        order,
        reversed,
        onSelect: (ids) => update({ selected: ids }),
        onSort: (name) => update({ sort: name, reverse: name === order && !reversed }),
      });
    const nothing = () =>
      all.length
        ? emptyState(
            "No runs match",
            "Try fewer filters.",
            button("Clear filters", () => update(NO_FILTERS)),
          )
        : emptyState("Nothing is archived", "Archived runs keep their data and leave the overview.");
    return [
      pageHeading(
        archived ? "Archived runs" : "Runs",
        summary(all, matching),
        healthFilters(all, filter.health),
      ),
      toolbar(all, filter, selected),
      matching.length ? table() : nothing(),
      matching.length > limit &&
        h(
          "p",
          { class: "more" },
          button(`Show more (${formatCount(matching.length - limit)} left)`, showMore),
        ),
    ];
  }

  function showMore() {
    limit += 2 * ROWS_PER_PAGE;
    render();
  }

  /** @param {Run[]} all @param {string} chosen */
  function healthFilters(all, chosen) {
    return /** @type {const} */ (["critical", "warning", "ok"]).map((health) => {
      const count = all.filter((run) => run.health === health).length;
      return button(
        [icon(health), `${formatCount(count)} ${health === "ok" ? "healthy" : health}`],
        () => update({ health: health !== chosen && health }),
        { class: `button tally ${count ? health : ""}`, "aria-pressed": health === chosen },
      );
    });
  }

  /** @param {Run[]} all @param {typeof NO_FILTERS} filter @param {string[]} selected */
  function toolbar(all, filter, selected) {
    /** @param {keyof typeof NO_FILTERS} name @param {string} any @param {string[]} values */
    const choose = (name, any, values) =>
      picker(humanize(name), [["", any], ...values], filter[name], (value) => update({ [name]: value }));
    return h(
      "div",
      { class: "toolbar" },
      searchBox("Search runs", filter.search, (search) => update({ search }), "Search, or lr=0.001 seed>2"),
      choose("project", "All projects", distinct(all.map((run) => run.project))),
      choose("status", "Any status", STATUSES),
      choose("tag", "Any tag", distinct(all.flatMap((run) => run.tags))),
      checkbox("Archived", archived, (checked) => navigate(link("./", { archived: checked }))),
      selected.length > 0 &&
        h(
          "div",
          { class: "actions" },
          button("Clear selection", () => update({ selected: [] })),
          h(
            "a",
            { class: "button primary", href: link("compare", { run: selected }) },
            `Compare ${plural(selected.length, "run")}`,
          ),
        ),
    );
  }
}

/** @param {Run[]} all @param {Run[]} matching */
function summary(all, matching) {
  const total = plural(all.length, "run");
  const running = matching.filter((run) => run.status === "running").length;
  const shown = matching.length === all.length ? total : `${formatCount(matching.length)} of ${total}`;
  return `${shown}, ${formatCount(running)} running`;
}
