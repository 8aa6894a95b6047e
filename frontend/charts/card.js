// The frame that every kind of panel has on a board: a heading, and room for a message over its body.

/** @import { Board } from "./board.js" */
/** @import { Panel } from "./types.js" */
import { toggled } from "../lib/collections.js";
import { h, morph } from "../lib/dom.js";
import { severityBadge } from "../ui/badges.js";
import { iconButton } from "../ui/controls.js";

export class Card {
  #heading = h("header");
  #message = h("p", { class: "chart-message" }, "Loading…");

  /** @param {Board} board @param {Panel} panel */
  constructor(board, panel) {
    this.board = board;
    this.panel = panel;
    this.body = new panel.Body(this);
    this.element = h("section", { class: "card chart" }, this.#heading, this.body.element, this.#message);
  }

  showHeading() {
    const { key, title, severity, actions } = this.panel;
    const { state } = this.board;
    const wide = state.now.wide.includes(key);
    const enlarge = () => state.set({ wide: toggled(state.now.wide, key) });
    this.element.ariaLabel = title;
    this.element.classList.toggle("wide", wide);
    morph(
      this.#heading,
      h("h3", { class: "clipped", title }, title),
      h("span", {}, severity && severityBadge(severity)),
      this.body.controls(),
      actions,
      iconButton("expand", `Enlarge ${title}`, enlarge, { "aria-pressed": wide }),
    );
  }

  /** @param {string} message shown over the body */
  say(message) {
    morph(this.#message, message);
  }

  release() {
    this.body.release();
    this.say("Loading…");
  }
}
