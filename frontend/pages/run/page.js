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
import { ConsoleTab } from "./console-tab.js";
import { contrasts } from "./contrast.js";
import { detailsTab } from "./details-tab.js";
import { runHeading } from "./heading.js";
import { incidentCard, leadingIncident } from "./incident-card.js";
import { loadRun } from "./model.js";
import { recoveryCard } from "./recovery-card.js";
import { SamplesTab } from "./samples-tab.js";
import { RUN_FIELDS } from "./state.js";
import { watchingTab } from "./watching-tab.js";

/** @param {PageContext} page */
export function mount({ outlet, signal, id, setTitle }) {
  const model = loadRun(id, render, signal);
  const state = new ViewState(RUN_FIELDS, render);
  const charts = new ChartsTab(id, model, state, signal);
  const mediaTabs = new Map(
    Object.entries({
      samples: new SamplesTab(id, model, state, render, signal),
      console: new ConsoleTab(id, state, render, signal),
    }),
  );
  const contrastOf = contrasts(id, model, state, render, signal);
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
    const lasting = mediaTabs.get(state.now.tab) ?? charts;
    for (const tab of mediaTabs.values()) if (tab !== lasting) tab.hide();
    arrange(outlet, [top, content ? otherTab : lasting.element]);
    if (content) morph(otherTab, content);
    else lasting.render();
  }

  /** @param {RunDetail} run */
  function summary(run) {
    const incidents = model.incidents.value ?? [];
    const incident = leadingIncident(incidents, state.now.alert);
    const { stories = [], obstacles = {} } = model.recoveries.value ?? {};
    const obstacle = incident && obstacles[incident.id];
    const handlers = { onZoom: zoomTo, onChanged: () => model.incidents.reload(), obstacle };
    const count = incidents.length > 0 && h("span", { class: "counter" }, incidents.length);
    return [
      runHeading(run, model.timeline.value, () => model.run.reload()),
      incident && incidentCard(incident, run, handlers, contrastOf(incident)),
      recoveryCard(stories, run, incidents),
      tabs(
        "Sections of this run",
        [
          ["", "Charts"],
          ...tabIfLogged("samples", "Samples"),
          ...tabIfLogged("console", "Console"),
          ["alerts", ["Alerts", count]],
          ["details", "Details"],
          ["watching", "Rules and roles"],
        ],
        state.now.tab,
        (tab) => state.set({ tab }),
      ),
    ];
  }

  /** @param {"samples" | "console"} tab @param {string} label @returns {[string, string][]} */
  function tabIfLogged(tab, label) {
    return model.media.value?.[tab].length || state.now.tab === tab ? [[tab, label]] : [];
  }

  /** Null for the tabs that keep their elements between renders. @param {RunDetail} run */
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
