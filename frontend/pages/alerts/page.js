// The inbox: incidents that are firing or owe a page, their history, and silences.

/** @import { Change } from "../../data/stream.js" */
/** @import { Incident, Silence } from "../../data/types.js" */
/** @import { Params } from "../../lib/address.js" */
/** @import { PageContext } from "../../shell/router.js" */
/** @import { Choice } from "../../ui/controls.js" */
import { attention, incidents, rules, silences } from "../../data/alerting.js";
import { runs } from "../../data/api.js";
import { Resource } from "../../data/resource.js";
import { canOperate, session } from "../../data/session.js";
import { query } from "../../lib/address.js";
import { distinct } from "../../lib/collections.js";
import { h, morph } from "../../lib/dom.js";
import { humanize } from "../../lib/format.js";
import { every } from "../../lib/timing.js";
import { button, checkbox, picker, searchBox, tabs } from "../../ui/controls.js";
import { icon } from "../../ui/icons.js";
import { confirmDismissal } from "../../ui/incident-pages.js";
import { incidentList } from "../../ui/incidents.js";
import { pageHeading } from "../../ui/layout.js";
import { openSilenceDialog } from "../../ui/silence-dialog.js";
import { emptyState, whenLoaded } from "../../ui/states.js";
import { silenceTable } from "./silences.js";

const PAGE = 100;
const MOST_INCIDENTS = 5000;
const SEVERITIES = ["critical", "warning", "info"];
const NO_FILTERS = { search: "", severity: "", project: "", rule: "", run: "", owner: "" };
/** What each tab lists. @type {Record<string, Params>} */
const LISTS = {
  "": { state: "firing", sort: "urgency" },
  owed: { owed: true, sort: "urgency" },
  history: {},
};

/** @param {PageContext} page */
export function mount({ outlet, signal, setTitle }) {
  let limit = PAGE;
  const common = { onSettled: render, signal };
  /** @param {Change} change */
  const staleWhen = (change) => change.settings || change.touchesAny("alerts", "deleted");
  const live = { ...common, staleWhen, interval: 1000 };
  const inbox = new Resource({
    ...live,
    load() {
      const filters = Object.keys(NO_FILTERS).map((name) => [name, query.get(name)]);
      return incidents.list({ ...Object.fromEntries(filters), ...LISTS[query.get("tab")], limit });
    },
  });
  const needs = new Resource({ ...live, load: attention });
  const silenced = new Resource({ ...common, load: silences.list, staleWhen: (change) => change.settings });
  const choices = new Resource({ ...common, load: loadChoices, staleWhen: (change) => change.settings });
  const reload = () => Promise.all([inbox.reload(), needs.reload(), silenced.reload()]);
  setTitle("Alerts");
  every(10_000, inbox.refresh, signal); // Silences run out, and times grow older.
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
    /** @param {number | undefined} count */
    const counter = (count) => !!count && h("span", { class: "counter" }, count);
    morph(
      outlet,
      pageHeading(
        "Alerts",
        "The symptoms of one failure are grouped into one incident.",
        canOperate() && button([icon("silence"), "New silence"], () => openSilenceDialog(null, reload)),
      ),
      tabs(
        "Sections of the inbox",
        [
          ["", "Firing"],
          ["owed", ["Owed", counter(needs.value?.owed)]],
          ["history", "History"],
          ["silences", ["Silences", counter(inForce(silenced.value ?? []).length)]],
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
        return inbox.reload();
      }),
      choose("severity", "Any severity", SEVERITIES),
      choose("project", "All projects", choices.value?.projects ?? []),
      choose("rule", "Any rule", choices.value?.rules ?? []),
      choose("run", "Any run", [...new Map(inbox.value?.map(({ run, run_name }) => [run, run_name]))]),
      (query.get("owner") || session.owner) &&
        checkbox(
          [session.owner, ""].includes(query.get("owner")) ? "Mine" : `Owned by ${query.get("owner")}`,
          !!query.get("owner"),
          (on) => refilter({ owner: on && session.owner }),
        ),
      query.get("tab") === "owed" &&
        canOperate() &&
        !!inbox.value?.length &&
        button("Dismiss these", () => confirmDismissal(inbox.value ?? [], reload)),
    );
  }

  /** @param {Incident[]} loaded */
  function results(loaded) {
    const showMore = () => {
      limit = Math.min(MOST_INCIDENTS, limit * 2);
      return inbox.reload();
    };
    return [
      loaded.length ? incidentList(loaded, reload) : nothing(),
      loaded.length === limit &&
        limit < MOST_INCIDENTS &&
        h("p", { class: "more" }, button("Show more", showMore)),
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
    if (query.get("tab") === "owed") {
      return emptyState(
        "No page is owed",
        "A page stays here until a channel accepts it or somebody dismisses it.",
      );
    }
    return query.get("tab")
      ? emptyState("No alerts yet", "Incidents stay here after they resolve.")
      : emptyState("All quiet", "No alert is firing on any run.");
  }
}

/** @param {Silence[]} list */
const inForce = (list) => list.filter(({ expires }) => expires > Date.now() / 1000);

async function loadChoices() {
  const [allRuns, allRules] = await Promise.all([runs.list({ limit: 1000, sort: "-created" }), rules.list()]);
  return {
    projects: distinct(allRuns.map((run) => run.project)),
    rules: distinct(allRules.map((rule) => rule.name)),
  };
}
