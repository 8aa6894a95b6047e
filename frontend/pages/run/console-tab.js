// What the run printed: its last lines, a search, and any line among its neighbours.

/** @import { ConsolePage, LineSource } from "../../data/media-types.js" */
/** @import { RunState } from "./state.js" */
import { media } from "../../data/media.js";
import { Query } from "../../data/query.js";
import { h, morph } from "../../lib/dom.js";
import { formatTime, plural } from "../../lib/format.js";
import { button, searchBox } from "../../ui/controls.js";
import { marked } from "../../ui/marked.js";
import { emptyState, whenLoaded } from "../../ui/states.js";

/** @param {LineSource} source */
const keyOf = ({ attempt, rank, stream, number }) => `${attempt}.${rank}.${stream}.${number}`;

export class ConsoleTab {
  element = h("div");
  #id;
  #state;
  #page;

  /** @param {string} id @param {RunState} state @param {() => void} render @param {AbortSignal} signal */
  constructor(id, state, render, signal) {
    this.#id = id;
    this.#state = state;
    this.#page = new Query((params) => media.console(id, params), {
      staleWhen: (change) =>
        state.now.tab === "console" && !state.now.before && change.touches(id, "console"),
      onSettled: render,
      interval: 1000,
      signal,
    });
  }

  render() {
    const state = this.#state;
    const { grep, before } = state.now;
    const download = media.exportUrl(this.#id, { kind: "console" });
    morph(
      this.element,
      h(
        "div",
        { class: "toolbar" },
        searchBox("Search the console", grep, (text) => state.set({ grep: text, before: "", line: "" })),
        before && button("Go to the end", () => state.set({ before: "", line: "" })),
        h(
          "div",
          { class: "actions" },
          h("a", { class: "button", href: download, download: true }, "Download"),
        ),
      ),
      whenLoaded(this.#page.of({ q: grep, before }), "the console", (page) => this.#lines(page)),
    );
  }

  hide() {
    this.#page.forget();
  }

  /** @param {ConsolePage} page */
  #lines({ lines, sources, earlier }) {
    const state = this.#state;
    const { grep, before, line: chosen } = state.now;
    const more =
      earlier &&
      button(grep ? "Search earlier lines" : "Earlier lines", () => state.set({ before: earlier }));
    if (!lines.length && !grep) {
      return emptyState("No output", ["Launch with ", h("code", {}, "stepwatch run"), " to keep it here."]);
    }
    if (!lines.length) return emptyState(more ? "No recent line matches" : "No line matches", "", more);

    const hasRanks = sources.some(({ rank }) => rank !== sources[0].rank);
    const rows = sources.flatMap((source, i) => {
      const key = keyOf(source);
      const isRestart = source.attempt !== (sources[i - 1]?.attempt ?? 1);
      const show = () => state.set({ grep: "", before: source.cursor ?? "", line: key });
      const label = `${hasRanks ? `${source.rank}:` : ""}${source.number + 1}`;
      const title = `${source.stream}, ${formatTime(source.time)}`;
      const number = grep
        ? button(label, show, { class: "line-number", title: "Show in context" })
        : h("span", { class: "line-number", title }, label);
      const attributes = { class: "line", "data-key": key, "aria-current": key === chosen || null };
      return [
        isRestart && h("div", { class: "restart", "data-key": source.attempt }, `Attempt ${source.attempt}`),
        h("div", attributes, number, h("samp", {}, marked(lines[i], grep))),
      ];
    });
    // Another search or place gets another box, which starts scrolled to its end.
    const box = { tabindex: 0, role: "group", "aria-label": "Console", "data-key": `${grep} ${before}` };
    return [
      h(
        "div",
        { class: "card console", ...box },
        h("div", {}, more && h("p", { class: "more" }, more), rows),
      ),
      grep &&
        h("p", { class: "note", role: "status" }, `${plural(lines.length, "line")}${more ? " so far" : ""}`),
    ];
  }
}
