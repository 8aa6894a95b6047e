// The run page's view state.

/** @import { ViewState } from "../../lib/view-state.js" */
import { CHART_FIELDS } from "../../charts/view.js";
import { NO_NUMBER } from "../../lib/view-state.js";

/** `config` and `metric` are what the Details tab and the roles are searched for. */
export const RUN_FIELDS = {
  ...CHART_FIELDS,
  tab: "",
  alert: "",
  rank: NO_NUMBER,
  superseded: false,
  config: "",
  metric: "",
  // The samples. With no `step` they follow the run, and `row` is the one that is open, counted on its page.
  table: "",
  step: NO_NUMBER,
  find: "",
  sort: "",
  offset: 0,
  row: NO_NUMBER,
  // The console.
  grep: "",
  before: "",
  line: "",
};

/** @typedef {ViewState<typeof RUN_FIELDS>} RunState */
