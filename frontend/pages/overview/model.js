// What the overview shows, fetched for its view state and kept fresh. Only what is on the page is fetched.

/** @import { Change } from "../../data/stream.js" */
/** @import { Choices, Counts, Groups, RunPage, Value } from "../../data/table-types.js" */
import { runs, table } from "../../data/api.js";
import { Resource } from "../../data/resource.js";
import { every } from "../../lib/timing.js";
import { parse, statisticOf } from "./fields.js";

export const ROWS_PER_PAGE = 50;
/** Stands in the address for an empty choice of columns, since no choice means the defaults. */
export const NO_COLUMNS = "none";
export const NO_FILTERS = { search: "", project: "", group: "", owner: "", status: "", health: "", tag: "" };
export const FIRST_PAGE = { cursor: "", skipped: 0 };
export const DEFAULTS = {
  ...NO_FILTERS,
  ...FIRST_PAGE,
  archived: false,
  sort: "health",
  column: /** @type {string[]} */ ([]),
  by: /** @type {string[]} */ ([]),
  plot: false,
  x: "",
  y: "",
  selected: /** @type {string[]} */ ([]),
};

const TICK_MS = 1000;
/** Heartbeats send no event, so rows are fetched this often whatever the stream says. */
const LONGEST_UNFETCHED_MS = 10_000;
const CHOICES_KEPT_MS = 5000;
/** New points cause a load only after this many times the last load's duration, which spares a busy server. */
const REST_PER_LOAD = 5;

/** @typedef {typeof DEFAULTS} State */
/**
 * @typedef {object} Overview
 * @property {State} state what it was fetched for
 * @property {Choices} choices
 * @property {Counts} counts
 * @property {string[]} columns
 * @property {RunPage | null} page null when grouped
 * @property {Groups | null} groups
 * @property {{x: string, y: string, rows: Value[][]} | null} plot each row is a run's id, name, x and y
 */

/** @param {State} state */
export const filterOf = ({ search, project, group, owner, status, health, tag, archived }) => ({
  q: search.trim(),
  ...{ project, group, owner, status, health, tag, archived },
});

/** @param {State} state */
export const isFiltered = (state) => Object.keys(NO_FILTERS).some((name) => Reflect.get(state, name));

/** Groups can be sorted by their size, which runs cannot. Released links call `last_seen` "seen". @param {State} state */
export const runOrder = ({ sort }) =>
  /^-?count$/.test(sort) ? DEFAULTS.sort : sort === "seen" ? "-last_seen" : sort;

/** Those that the server has to be asked for. @param {string[]} columns */
export const indexed = (columns) => columns.filter((column) => parse(column).kind);

/**
 * @param {() => State} current @param {() => void} onSettled @param {AbortSignal} signal
 * @returns {Resource<Overview>}
 */
export function overview(current, onSettled, signal) {
  const choices = { time: 0, outdated: true };
  let moved = false;
  let loaded = { time: 0, duration: 0 };

  /** @type {Resource<Overview>} */
  const resource = new Resource({ signal, onSettled, interval: TICK_MS, staleWhen, load });
  every(TICK_MS, tick, signal);
  return resource;

  /** @param {Change} change */
  function staleWhen(change) {
    choices.outdated ||= change.touchesAny("run", "metrics", "deleted");
    const { page, plot, state } = resource.value ?? {};
    const dependsOnAll = !page || plot || /[=<>]/.test(state?.search ?? "") || isLiveOrder(state?.sort ?? "");
    moved ||= !!dependsOnAll || page.runs.some((run) => change.runs.has(run.id));
    return change.touchesAny("run", "alerts", "deleted");
  }

  function tick() {
    const rested = performance.now() - loaded.time;
    const due = moved || choices.outdated || rested > LONGEST_UNFETCHED_MS;
    if (due && !document.hidden && rested > REST_PER_LOAD * loaded.duration) resource.refresh();
  }

  /** @returns {Promise<Overview>} */
  async function load() {
    const started = performance.now();
    moved = false;
    try {
      return await fetchFor(current());
    } finally {
      loaded = {
        time: performance.now(),
        duration: Math.min(performance.now() - started, LONGEST_UNFETCHED_MS / REST_PER_LOAD),
      };
    }
  }

  /** @param {State} state */
  async function fetchFor(state) {
    const filter = filterOf(state);
    const [offered, counts] = await Promise.all([choicesFor(state), table.counts(filter)]);
    const columns = columnsOf(state, offered);
    const { by, sort, cursor } = state;
    const metrics = columns.filter(statisticOf);
    const groupSort = ["count", ...by, ...metrics].includes(sort.replace(/^-/, "")) && sort;
    const x =
      state.x || columns.find((one) => parse(one).kind === "config") || `config:${offered.config[0] ?? "lr"}`;
    const y = state.y || metrics[0] || `metric:${offered.metrics[0] ?? "loss"}`;
    const [page, groups, rows] = await Promise.all([
      by.length
        ? null
        : runs.page({
            ...filter,
            sort: runOrder(state),
            cursor,
            limit: ROWS_PER_PAGE,
            column: indexed(columns),
          }),
      by.length ? table.groups({ ...filter, by, column: metrics, sort: groupSort }) : null,
      state.plot ? table.values({ ...filter, column: ["id", "name", x, y] }) : null,
    ]);
    return { state, choices: offered, counts, columns, page, groups, plot: rows && { x, y, rows } };
  }

  /** @param {State} state */
  async function choicesFor(state) {
    const filter = JSON.stringify(filterOf(state));
    const known = resource.value;
    const isOld =
      choices.outdated && (!known?.counts.matching || performance.now() - choices.time > CHOICES_KEPT_MS);
    const isSame = known?.state.plot === state.plot && filter === JSON.stringify(filterOf(known.state));
    if (isSame && !isOld && !resource.error) return known.choices;
    Object.assign(choices, { time: performance.now(), outdated: false });
    // The plot offers every key. The other pickers ask for the rare ones when they open.
    return table.choices({ ...filterOf(state), quick: !state.plot });
  }
}

/** Whether a point of any run can change it. @param {string} sort */
const isLiveOrder = (sort) => /^-?(metric:|min:|max:|step$|last_seen$)/.test(sort);

/** Runs of unrelated projects share few keys, so an unfiltered list of them gets no columns by default. @param {State} state @param {Choices} choices */
function columnsOf(state, choices) {
  if (state.column.length) return state.column.filter((column) => column !== NO_COLUMNS);
  const alike = isFiltered(state) || state.by.length > 0 || choices.projects.length === 1;
  const sortedBy = indexed([state.sort.replace(/^-/, "")]);
  return [
    ...new Set([
      ...(choices.owners.length > 1 ? ["owner"] : []),
      ...(alike ? choices.defaults : []),
      ...sortedBy,
    ]),
  ];
}
