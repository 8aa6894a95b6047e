// After a false alarm: the tunings that would have stayed quiet, and what each would lose.

/** @import { Incident, Offer } from "../data/types.js" */
import { incidents, rules } from "../data/alerting.js";
import { describeError } from "../data/http.js";
import { canEdit } from "../data/session.js";
import { link } from "../lib/address.js";
import { h, morph } from "../lib/dom.js";
import { spellOut } from "../lib/format.js";
import { button } from "./controls.js";
import { openModal } from "./dialog.js";
import { scopeOf } from "./rule-words.js";
import { againstVerdicts } from "./trial-words.js";

/** @param {Incident} incident */
export async function offerTunings({ id, run, severity }) {
  const body = h("div", { class: "form", role: "status" }, "Trying tunings on this run…");
  const close = openModal("Spare the next false alarm", (dismiss) =>
    h("div", { class: "form" }, body, h("div", { class: "actions" }, button("Close", dismiss))),
  );
  /** @type {Set<string>} */
  const applied = new Set();
  /** @param {string} label @param {string} rule @param {Offer} [offer] */
  function toEditor(label, rule, offer) {
    const draft = offer && JSON.stringify(offer.definition);
    const href = link("rules", { edit: rule, answering: run, tuning: offer?.key, draft });
    return h("a", { class: "button", href, onclick: () => close() }, label);
  }
  try {
    const { offers, without } = await incidents.tunings(id);
    /** @param {Offer} offer */
    async function apply(offer) {
      await rules.save(offer.rule, offer.definition);
      applied.add(offer.rule);
      render();
    }
    /** @param {Offer} offer */
    const choices = (offer) =>
      applied.has(offer.rule)
        ? h("span", { class: "strong" }, "Applied")
        : [
            toEditor("Adjust", offer.rule, offer),
            button("Apply", () => apply(offer), { class: "button primary" }),
          ];
    const render = () =>
      morph(
        body,
        offers.map((offer) => entry(offer.rule, account(offer, severity), choices(offer))),
        without.map((rule) =>
          entry(rule, [NONE], rule !== "trainer_alert" && toEditor("Tune it yourself", rule)),
        ),
        !canEdit() &&
          offers.length > 0 &&
          h("p", { class: "muted" }, "Changing a rule needs an admin's token."),
      );
    render();
  } catch (error) {
    morph(body, h("p", { class: "fault" }, describeError(error)));
  }
}

const NONE =
  "No tuning can be offered: the rule does not follow the points, no longer finds this in them, or has no setting that helps.";

/** @param {string} rule @param {string[]} sentences @param {import("../lib/dom.js").Child} choices */
const entry = (rule, sentences, choices) =>
  h(
    "section",
    { class: "offer", "aria-label": rule },
    h("code", { class: "strong" }, rule),
    sentences.map((sentence) => h("p", {}, sentence)),
    canEdit() && h("div", { class: "actions" }, choices),
  );

/** @param {Offer} offer @param {Incident["severity"]} severity */
function account({ definition, setting, before, after, results }, severity) {
  const scope = scopeOf(definition) || "all runs";
  const [, real] = againstVerdicts(results);
  return [
    `With ${spellOut(setting)} ${after} instead of ${before}, for ${scope}, it would not have ${severity === "critical" ? "paged" : "raised this"}.`,
    real || "No incident of this rule has been marked real, so nothing shows what it would miss.",
  ];
}
