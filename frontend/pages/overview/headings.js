// Column headings that sort.

import { h } from "../../lib/dom.js";
import { button } from "../../ui/controls.js";
import { icon } from "../../ui/icons.js";
import { leadsWithGreatest, parse, statisticOf, titleOf } from "./fields.js";

/** @typedef {{sort: string, onSort: (sort: string) => void}} Sorting */

/** @param {string} field @param {Sorting} sorting @param {{class: string, style?: string}} look @param {string} [title] */
export function heading(field, { sort, onSort }, look, title = titleOf(field)) {
  const descending = sort === `-${field}`;
  const active = descending || sort === field;
  const next = (active ? !descending : leadsWithGreatest(field)) ? `-${field}` : field;
  const meaning = statisticOf(field) ? `The ${statisticOf(field)} value of ${parse(field).name}` : title;
  return h(
    "th",
    {
      scope: "col",
      ...look,
      "data-key": field,
      "aria-sort": (active && (descending ? "descending" : "ascending")) || null,
    },
    button(
      [
        h(
          "span",
          {},
          partsOf(title).flatMap((part, i) => [i > 0 && h("wbr"), part]),
        ),
        active && icon(descending ? "down" : "up"),
      ],
      () => onSort(next),
      {
        class: "sort",
        title: meaning,
      },
    ),
  );
}

/** Where a heading may wrap. @param {string} title */
export const partsOf = (title) => title.split(/(?<=[/. ])/);

/** The class of a chosen column's cells. @param {string} field */
export const classOf = (field) => (statisticOf(field) ? "chosen figure" : "chosen");
