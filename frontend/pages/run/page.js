// A run's page: its incident first, then its charts and details.

/** @import { Incident, RunDetail } from "../../data/types.js" */
/** @import { PageContext } from "../../shell/router.js" */
import { zoomed } from "../../charts/view.js";
import { isNotFound } from "../../data/http.js";
import { arrange, h, morph } from "../../lib/dom.js";
import { every } from "../../lib/timing.js";
import { ViewState } from "../../lib/view-state.js";
import { tabs } from "../../ui/controls.js";
import { incidentList } from "../../ui/incidents.js";
import { emptyState, whenLoaded } from "../../ui/states.js";
import { ChartsTab } from "./charts-tab.js";
import { detailsTab } from "./details-tab.js";
import { runHeading } from "./heading.js";
import { incidentCard, leadingIncident } from "./incident-card.js";
import { loadRun } from "./model.js";
import { RUN_FIELDS } from "./state.js";
import { watchingTab } from "./watching-tab.js";

/** @param {PageContext} page */
export function mount({ outlet, signal, id, setTitle }) {
  const model = loadRun(id, render, signal);
  const state = new ViewState(RUN_FIELDS, render);
  const charts = new ChartsTab(model, state, signal);
  const top = h("div");
  const otherTab = h("div");
  every(10_000, render, signal);
  render();

  function render() {
    const gone = isNotFound(model.run.error);
    const run = gone ? undefined : model.run.value;
    setTitle(run?.name ?? id);
    morph(top, gone ? noSuchRun(id) : whenLoaded(model.run, "this run", summary));
    if (!run) return arrange(outlet, [top]);

    const content = tabContent(run);
    if (content) morph(otherTab, content);
    else charts.render();
    arrange(outlet, [top, content ? otherTab : charts.element]);
  }

  /** @param {RunDetail} run */
  function summary(run) {
    const incidents = model.incidents.value ?? [];
    const incident = leadingIncident(incidents, state.now.alert);
    const handlers = { onZoom: zoomTo, onChanged: () => model.incidents.reload() };
    const count = incidents.length > 0 && h("span", { class: "counter" }, incidents.length);
    return [
      runHeading(run, () => model.run.reload()),
      incident && incidentCard(incident, run, handlers),
      tabs(
        "Sections of this run",
        [
          ["", "Charts"],
          ["alerts", ["Alerts", count]],
          ["details", "Details"],
          ["watching", "Rules and roles"],
        ],
        state.now.tab,
        (tab) => state.set({ tab }),
      ),
    ];
  }

  /** Null for the charts, which keep their elements between renders. @param {RunDetail} run */
  function tabContent(run) {
    switch (state.now.tab) {
      case "alerts":
        return whenLoaded(model.incidents, "the alerts", history);
      case "details":
        return detailsTab(run, model, state);
      case "watching":
        return watchingTab(run, model, state);
      default:
        return null;
    }
  }

  /** @param {Incident[]} incidents */
  function history(incidents) {
    if (incidents.length) return incidentList(incidents, () => model.incidents.reload());
    return emptyState("No alerts", "No rule has found anything wrong with this run.");
  }

  /** @param {[number, number]} range */
  function zoomTo(range) {
    state.set({ tab: "", ...zoomed(range) });
  }
}

/** @param {string} id */
const noSuchRun = (id) =>
  emptyState(
    "No such run",
    `“${id}” was deleted, or has not logged anything yet. It will appear here if it does.`,
    h("a", { class: "button", href: "./" }, "See all runs"),
  );
