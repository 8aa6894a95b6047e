// A run's page: its incident first, then its charts and details.

/** @import { Incident, RunDetail } from "../../data/types.js" */
/** @import { PageContext } from "../../shell/router.js" */
import { Board } from "../../charts/board.js";
import { isNotFound } from "../../data/http.js";
import { query } from "../../lib/address.js";
import { arrange, h, morph } from "../../lib/dom.js";
import { every } from "../../lib/timing.js";
import { tabs } from "../../ui/controls.js";
import { incidentList } from "../../ui/incidents.js";
import { emptyState, whenLoaded } from "../../ui/states.js";
import { ChartsTab } from "./charts-tab.js";
import { detailsTab } from "./details-tab.js";
import { runHeading } from "./heading.js";
import { incidentCard, leadingIncident } from "./incident-card.js";
import { loadRun } from "./model.js";
import { watchingTab } from "./watching-tab.js";

/** @param {PageContext} page */
export function mount({ outlet, signal, id, setTitle }) {
  const model = loadRun(id, render, signal);
  const board = new Board(signal);
  const charts = new ChartsTab(model, board);
  const top = h("div");
  const otherTab = h("div");
  board.addEventListener("view", render);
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
    const incident = leadingIncident(incidents, query.get("alert"));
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
        query.get("tab"),
        showTab,
      ),
    ];
  }

  /** Null for the charts, which keep their elements between renders. @param {RunDetail} run */
  function tabContent(run) {
    switch (query.get("tab")) {
      case "alerts":
        return whenLoaded(model.incidents, "the alerts", history);
      case "details":
        return detailsTab(run, model, render);
      case "watching":
        return watchingTab(run, model, render);
      default:
        return null;
    }
  }

  /** @param {Incident[]} incidents */
  function history(incidents) {
    if (incidents.length) return incidentList(incidents, () => model.incidents.reload());
    return emptyState("No alerts", "No rule has found anything wrong with this run.");
  }

  /** @param {string} tab */
  function showTab(tab) {
    query.set({ tab });
    render();
  }

  /** @param {[number, number]} range */
  function zoomTo(range) {
    query.set({ tab: "" });
    board.zoom(range);
  }
}

/** @param {string} id */
const noSuchRun = (id) =>
  emptyState(
    "No such run",
    `“${id}” was deleted, or has not logged anything yet. It will appear here if it does.`,
    h("a", { class: "button", href: "./" }, "See all runs"),
  );
