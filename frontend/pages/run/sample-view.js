// One sample: a cell in brief, and the whole in a dialog. Whatever a model wrote stays text.

/** @import { ColumnRoles, SampleRow } from "../../data/media-types.js" */
/** @import { Child } from "../../lib/dom.js" */
import { h } from "../../lib/dom.js";
import { formatNumber, plural } from "../../lib/format.js";
import { copyButton } from "../../ui/controls.js";
import { excerpt, marked } from "../../ui/marked.js";

const NON_FINITE = ["NaN", "Infinity", "-Infinity"];
const SHORT_TEXT = 24;

/** @typedef {{role: string, text: string}} Turn */

/** @param {unknown} value */
export const isNumeric = (value) =>
  typeof value === "number" || NON_FINITE.includes(/** @type {any} */ (value));

/** Whether it needs a block of its own. @param {unknown} value */
export const isLong = (value) =>
  typeof value === "string"
    ? value.length > SHORT_TEXT || value.includes("\n")
    : value !== null && typeof value === "object";

/** @param {unknown} value */
const plainText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** A chat's messages, or null if the value is something else. @param {unknown} value @returns {Turn[] | null} */
function turnsOf(value) {
  const messages = /** @type {any[]} */ ([value].flat());
  if (!messages.length || !messages.every((one) => typeof (one?.role ?? one?.from) === "string")) return null;
  return messages.map(({ role, from, content, value, ...rest }) => {
    const parts = [content ?? value ?? []].flat().map((part) => plainText(part?.text ?? part));
    const others = Object.entries(rest).filter(([, other]) => other !== null);
    const details = others.map(([name, other]) => `${name}: ${plainText(other)}`);
    return { role: role ?? from, text: [...parts, ...details].join("\n") };
  });
}

/** @param {unknown} value */
const textOf = (value) =>
  turnsOf(value)
    ?.map(({ role, text }) => `${role}: ${text}`)
    .join("\n") ?? plainText(value);

/** A prompt's end tells it from the others, which share its instructions. @param {unknown} value @param {number} length */
export function ending(value, length) {
  const text = (turnsOf(value)?.at(-1)?.text ?? plainText(value ?? "")).trim();
  return text.length > length ? `… ${text.slice(-length)}` : text;
}

/** @param {unknown} value @param {string} search @param {number} length @returns {Child} */
export function brief(value, search, length) {
  if (value === undefined || value === null) return null;
  if (typeof value === "number") return Number.isInteger(value) ? String(value) : formatNumber(value);
  const text = textOf(value);
  return text.trim() ? excerpt(text, search, length) : blank(text);
}

/** @param {string} text */
const blank = (text) =>
  h("i", { class: "muted" }, text ? `${plural(text.length, "character")} of white space` : "empty");

/** @param {SampleRow} row @param {ColumnRoles} roles @param {string} search */
export function wholeSample(row, { prompt, output }, search) {
  const cells = Object.entries(row).filter(([, value]) => value !== null);
  /** @param {[string, unknown]} cell */
  const isBlock = ([name, value]) => name === prompt || name === output || isLong(value);
  const facts = cells
    .filter((cell) => !isBlock(cell))
    .map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, marked(plainText(value), search))));
  return [
    facts.length > 0 && h("dl", { class: "sample-facts" }, facts),
    cells.filter(isBlock).map(([name, value]) => block(name, value, search)),
  ];
}

/** @param {string} name @param {unknown} value @param {string} search */
function block(name, value, search) {
  const turns = turnsOf(value);
  const text = textOf(value);
  /** @param {string} words */
  const written = (words) =>
    h("div", { class: "written" }, words.trim() ? marked(words, search) : blank(words));
  const size = turns ? plural(turns.length, "turn") : plural(text.length, "character");
  return h(
    "section",
    { class: "sample-block" },
    h(
      "header",
      {},
      h("h3", {}, name),
      h("span", { class: "detail" }, size),
      copyButton(text, `Copy ${name}`),
    ),
    turns?.map(({ role, text }) =>
      h("div", { class: "turn", "data-role": role }, h("div", { class: "detail" }, role), written(text)),
    ) ?? written(text),
  );
}
