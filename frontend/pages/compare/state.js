// Compare's view state.

/** @import { ViewState } from "../../lib/view-state.js" */
import { CHART_FIELDS } from "../../charts/view.js";
import { NO_ITEMS, NO_NUMBER } from "../../lib/view-state.js";

/** `off` lists the arms that the charts leave out. The last four are the Gains tab's. */
export const COMPARE_FIELDS = {
  ...CHART_FIELDS,
  run: NO_ITEMS,
  group: NO_ITEMS,
  off: NO_ITEMS,
  tab: "",
  metric: "",
  last: NO_NUMBER,
  bar: NO_NUMBER,
  need: NO_NUMBER,
};

/** @typedef {ViewState<typeof COMPARE_FIELDS>} CompareState */
