// The inbox: incidents that are firing, their history, and silences.

/** @import { Incident, Silence } from "../../data/types.js" */
/** @import { Params } from "../../lib/address.js" */
/** @import { PageContext } from "../../shell/router.js" */
/** @import { Choice } from "../../ui/controls.js" */
import { incidents, rules, runs, silences } from "../../data/api.js";
import { Resource } from "../../data/resource.js";
import { canEdit } from "../../data/session.js";
import { query } from "../../lib/address.js";
import { distinct, matcher } from "../../lib/collections.js";
import { h, morph } from "../../lib/dom.js";
import { humanize } from "../../lib/format.js";
import { every } from "../../lib/timing.js";
import { button, picker, searchBox, tabs } from "../../ui/controls.js";
import { icon } from "../../ui/icons.js";
import { incidentList, openSilenceDialog } from "../../ui/incidents.js";
import { pageHeading } from "../../ui/layout.js";
import { emptyState, whenLoaded } from "../../ui/states.js";
import { silenceTable } from "./silences.js";

const PAGE = 100;
const MOST_INCIDENTS = 5000;
const SEVERITIES = ["critical", "warning", "info"];
const NO_FILTERS = { search: "", severity: "", project: "", rule: "", run: "" };

/** @param {PageContext} page */
export function mount({ outlet, signal, setTitle }) {
  let limit = PAGE;
  const common = { onSettled: render, signal };
  const inbox = new Resource({
    ...common,
    load() {
      const filters = ["severity", "project", "rule", "run"].map((name) => [name, query.get(name)]);
      return incidents.list({ ...Object.fromEntries(filters), state: !query.get("tab") && "firing", limit });
    },
    staleWhen: (change) => change.settings || change.touchesAny("alerts", "deleted"),
    interval: 1000,
  });
  const silenced = new Resource({ ...common, load: silences.list, staleWhen: (change) => change.settings });
  const choices = new Resource({ ...common, load: loadChoices, staleWhen: (change) => change.settings });
  const reload = () => Promise.all([inbox.reload(), silenced.reload()]);
  setTitle("Alerts");
  every(10_000, render, signal);
  render();

  /** @param {Params} changes */
  function refilter(changes) {
    query.set(changes);
    inbox.value = undefined;
    render();
    return inbox.reload();
  }

  function render() {
    const tab = query.get("tab");
    const count = inForce(silenced.value ?? []).length;
    morph(
      outlet,
      pageHeading(
        "Alerts",
        "The symptoms of one failure are grouped into one incident.",
        canEdit() && button([icon("silence"), "New silence"], () => openSilenceDialog({}, reload)),
      ),
      tabs(
        "Sections of the inbox",
        [
          ["", "Firing"],
          ["history", "History"],
          ["silences", ["Silences", count > 0 && h("span", { class: "counter" }, count)]],
        ],
        tab,
        (name) => refilter({ tab: name }),
      ),
      tab === "silences"
        ? whenLoaded(silenced, "the silences", (list) => silenceTable(inForce(list), reload))
        : [toolbar(), whenLoaded(inbox, "the alerts", results)],
    );
  }

  function toolbar() {
    /** @param {string} name @param {string} any @param {Choice[]} values */
    const choose = (name, any, values) =>
      picker(humanize(name), [["", any], ...values], query.get(name), (value) => refilter({ [name]: value }));
    return h(
      "div",
      { class: "toolbar" },
      searchBox("Search alerts", query.get("search"), (search) => {
        query.set({ search });
        render();
      }),
      choose("severity", "Any severity", SEVERITIES),
      choose("project", "All projects", choices.value?.projects ?? []),
      choose("rule", "Any rule", choices.value?.rules ?? []),
      choose("run", "Any run", [...new Map(inbox.value?.map(({ run, run_name }) => [run, run_name]))]),
    );
  }

  /** @param {Incident[]} loaded */
  function results(loaded) {
    const matches = matcher(query.get("search"));
    const shown = loaded.filter(({ run_name, alerts }) =>
      matches([run_name, ...alerts.flatMap(({ title, message, rule }) => [title, message, rule])].join(" ")),
    );
    if (!query.get("tab")) shown.sort((a, b) => urgency(a) - urgency(b));
    const showOlder = () => {
      limit = Math.min(MOST_INCIDENTS, limit * 2);
      return inbox.reload();
    };
    return [
      shown.length ? incidentList(shown, reload) : nothing(),
      loaded.length === limit &&
        limit < MOST_INCIDENTS &&
        h("p", { class: "more" }, button("Show older", showOlder)),
    ];
  }

  function nothing() {
    if (Object.keys(NO_FILTERS).some(query.get)) {
      return emptyState(
        "No alerts match",
        "Try fewer filters.",
        button("Clear filters", () => refilter(NO_FILTERS)),
      );
    }
    return query.get("tab")
      ? emptyState("No alerts yet", "Incidents stay here after they resolve.")
      : emptyState("All quiet", "No alert is firing on any run.");
  }
}

/** Worst first, and of those, the ones that nobody has seen to. @param {Incident} incident */
const urgency = ({ severity, acknowledged_at, silenced }) =>
  2 * SEVERITIES.indexOf(severity) + Number(acknowledged_at !== null || silenced);

/** @param {Silence[]} list */
const inForce = (list) => list.filter(({ expires }) => expires > Date.now() / 1000);

async function loadChoices() {
  const [allRuns, allRules] = await Promise.all([runs.list(), rules.list()]);
  return {
    projects: distinct(allRuns.map((run) => run.project)),
    rules: distinct(allRules.map((rule) => rule.name)),
  };
}
