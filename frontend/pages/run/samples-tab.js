// The run page's samples: a table at a step, and any of its rows in full.

/** @import { SamplePage, SampleRow } from "../../data/media-types.js" */
/** @import { Change } from "../../data/stream.js" */
/** @import { RunModel } from "./model.js" */
/** @import { RunState } from "./state.js" */
import { media } from "../../data/media.js";
import { Query } from "../../data/query.js";
import { h, morph } from "../../lib/dom.js";
import { formatCount, plural } from "../../lib/format.js";
import { button, iconButton, picker, searchBox } from "../../ui/controls.js";
import { icon } from "../../ui/icons.js";
import { unseen } from "../../ui/layout.js";
import { emptyState, whenLoaded } from "../../ui/states.js";
import { brief, ending, isLong, isNumeric, wholeSample } from "./sample-view.js";

const ROWS_PER_PAGE = 64;
const CELL_LENGTH = 400;
const PROMPT_LENGTH = 160;

export class SamplesTab {
  #content = h("div");
  #dialog = h("dialog", { class: "sample", "aria-label": "Sample" });
  element = h("div", {}, this.#content, this.#dialog);
  #id;
  #model;
  #state;
  #steps;
  #page;

  /** @param {string} id @param {RunModel} model @param {RunState} state @param {() => void} render @param {AbortSignal} signal */
  constructor(id, model, state, render, signal) {
    this.#id = id;
    this.#model = model;
    this.#state = state;
    /** @param {Change} change */
    const staleWhen = (change) => state.now.tab === "samples" && change.touches(id, "samples", "rewind");
    const options = { staleWhen, onSettled: render, interval: 1000, signal };
    this.#steps = new Query((params) => media.sampleSteps(id, params), options);
    this.#page = new Query((params) => media.samples(id, params), options);
    this.#dialog.onclose = () => state.now.row !== null && state.set({ row: null });
    this.#dialog.onkeydown = (event) => {
      const stride = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (stride && !event.altKey && !event.shiftKey) this.#open((state.now.row ?? 0) + stride);
    };
  }

  /** Call it once the element is on the page, since a dialog cannot open elsewhere. */
  render() {
    const { table, step, find, sort, offset, row } = this.#state.now;
    const steps = this.#steps.of({ name: table }).value?.steps ?? [];
    const page = this.#page.of({ name: table, step, q: find, sort, offset, limit: ROWS_PER_PAGE });
    morph(
      this.#content,
      whenLoaded(page, "the samples", (loaded) => [this.#toolbar(loaded, steps), this.#rows(loaded)]),
    );
    const shown = row === null ? undefined : page.value?.rows[row];
    if (page.value && shown && row !== null) {
      morph(this.#dialog, this.#fullView(page.value, shown, row));
      if (!this.#dialog.open) this.#dialog.showModal();
    } else {
      this.#dialog.close();
    }
  }

  /** Whatever changes while the tab is hidden is fetched when it is shown again. */
  hide() {
    this.#steps.forget();
    this.#page.forget();
  }

  /** @param {SamplePage} page @param {number[]} steps */
  #toolbar(page, steps) {
    const state = this.#state;
    const names = this.#model.media.value?.samples ?? [];
    const step = state.now.step ?? page.step;
    const place = steps.findLastIndex((other) => step === null || other <= step);
    /** The slider's end follows the run. @param {number} index */
    const go = (index) => state.set({ step: index < steps.length - 1 ? steps[index] : null, offset: 0 });
    const slider = h("input", {
      type: "range",
      "aria-label": "Step",
      "aria-valuetext": `Step ${step}`,
      max: Math.max(0, steps.length - 1),
      value: Math.max(0, place),
      oninput: (event) => go(Number(event.target.value)),
    });
    const download = media.exportUrl(this.#id, { kind: "samples", name: page.name });
    return h(
      "div",
      { class: "toolbar sticky unfolded" },
      names.length > 1 &&
        picker("Table", names, page.name ?? "", (table) =>
          state.set({ table, step: null, sort: "", offset: 0 }),
        ),
      h(
        "div",
        { class: "step-slider" },
        iconButton("left", "Earlier step", () => go(place - 1), { disabled: place <= 0 }),
        slider,
        iconButton("right", "Later step", () => go(place + 1), { disabled: place >= steps.length - 1 }),
        step !== null && h("span", { class: "strong number" }, `Step ${formatCount(step)}`),
        state.now.step === null
          ? h("span", { class: "muted" }, "latest")
          : button("Latest", () => go(steps.length)),
      ),
      searchBox("Search this step", state.now.find, (find) => state.set({ find, offset: 0 })),
      h("div", { class: "actions" }, h("a", { class: "button", href: download, download: true }, "Download")),
    );
  }

  /** @param {SamplePage} page */
  #rows(page) {
    const { rows, columns, roles, total, matching } = page;
    const { find, offset } = this.#state.now;
    if (!total) {
      const how = ["Log some with ", h("code", {}, "run.log_samples(name, rows)"), "."];
      return page.step === null ? emptyState("No samples", how) : emptyState("No samples at this step", "");
    }
    if (!matching)
      return emptyState("No sample matches", `None of ${plural(total, "sample")} holds that text.`);
    const isText = new Set(
      columns.filter((name) => name === roles.output || rows.some((row) => isLong(row[name]))),
    );
    /** @param {string} name @param {unknown} value */
    const cell = (name, value) => {
      if (!isText.has(name)) {
        const kind = isNumeric(value) ? `number ${typeof value === "string" ? "fault" : ""}` : "short";
        return h("td", { class: kind, "data-label": name }, brief(value, find, CELL_LENGTH));
      }
      const isPrompt = name === roles.prompt && !find;
      const text = isPrompt ? ending(value, PROMPT_LENGTH) : brief(value, find, CELL_LENGTH);
      const kind = name === roles.output ? "text output" : "text";
      return h("td", { class: kind, "data-label": name }, h("div", { class: "written" }, text));
    };
    const body = rows.map((row, i) =>
      h(
        "tr",
        { onclick: () => getSelection()?.isCollapsed !== false && this.#open(i) },
        columns.map((name) => cell(name, row[name])),
        h(
          "td",
          { class: "opener" },
          iconButton("expand", `Read sample ${offset + i + 1} in full`, () => this.#open(i)),
        ),
      ),
    );
    const headings = [...columns.map((name) => this.#heading(name)), h("th", {}, unseen("In full"))];
    return h(
      "section",
      { class: "card samples", "aria-label": "Samples" },
      h(
        "div",
        { class: "table-scroll", tabindex: 0, role: "group", "aria-label": "Table of samples" },
        h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, body)),
      ),
      this.#pager(page),
    );
  }

  /** The greatest first, then the least, then as logged. @param {string} name */
  #heading(name) {
    const { sort } = this.#state.now;
    const place = [`-${name}`, name].indexOf(sort);
    const next = [`-${name}`, name, ""][place + 1];
    const label = [name, place >= 0 && icon(place ? "up" : "down")];
    return h(
      "th",
      { scope: "col", "aria-sort": ["descending", "ascending"][place] },
      button(label, () => this.#state.set({ sort: next, offset: 0 }), { class: "sorter" }),
    );
  }

  /** @param {SamplePage} page */
  #pager({ rows, matching, total, step }) {
    const { offset } = this.#state.now;
    /** The step is pinned, since the next one may have fewer pages. @param {number} to */
    const go = (to) => this.#state.set({ offset: Math.max(0, to), step });
    const found = matching < total ? `${formatCount(matching)} of ` : "";
    const isCut = rows.length < matching;
    return h(
      "footer",
      {},
      h("span", { class: "muted", role: "status" }, found + plural(total, "sample")),
      isCut && h("span", { class: "number" }, `${offset + 1} to ${offset + rows.length}`),
      isCut && button("Previous", () => go(offset - ROWS_PER_PAGE), { disabled: offset <= 0 }),
      isCut &&
        button("Next", () => go(offset + ROWS_PER_PAGE), { disabled: offset + rows.length >= matching }),
    );
  }

  /** The step is pinned, so that a live run does not change what is being read. @param {number} row */
  #open(row) {
    const page = this.#page.value;
    if (page?.rows[row]) this.#state.set({ row, step: page.step });
  }

  /** @param {SamplePage} page @param {SampleRow} sample @param {number} row */
  #fullView({ step, roles, matching }, sample, row) {
    const { find, offset } = this.#state.now;
    return [
      h(
        "header",
        {},
        h("h2", {}, `Step ${formatCount(step ?? 0)}, sample ${offset + row + 1} of ${formatCount(matching)}`),
        iconButton("left", "Previous sample", () => this.#open(row - 1)),
        iconButton("right", "Next sample", () => this.#open(row + 1)),
        iconButton("close", "Close", () => this.#dialog.close()),
      ),
      h(
        "div",
        { tabindex: 0, autofocus: true, role: "group", "aria-label": "The sample in full" },
        h("div", { "data-key": `${step}.${offset + row}` }, ...wholeSample(sample, roles, find)),
      ),
    ];
  }
}
