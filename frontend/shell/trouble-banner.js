// A line above every page for as long as people are not being paged as they should be.

import { h, morph } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { icon } from "../ui/icons.js";
import { onAttention } from "./attention.js";

export function troubleBanner() {
  const banner = h("div", { class: "trouble-banner", role: "alert" });
  onAttention((needs) =>
    morph(
      banner,
      needs?.disk_full &&
        h(
          "p",
          {},
          icon("critical"),
          "The server's disk is full. New points are neither stored nor judged until space is freed or a run is deleted.",
        ),
      !!needs?.stuck &&
        h(
          "p",
          {},
          icon("critical"),
          `${plural(needs.stuck, "page")} could not be delivered. `,
          h("a", { href: "alerts?tab=owed" }, "See what is owed"),
        ),
    ),
  );
  return banner;
}
