// Saying whether an incident was real.

/** @import { Incident, Verdict } from "../data/types.js" */
import { incidents } from "../data/alerting.js";
import { canOperate } from "../data/session.js";
import { h } from "../lib/dom.js";
import { button, field } from "./controls.js";
import { openDialog } from "./dialog.js";
import { offerTunings } from "./tuning-offers.js";

/** @type {Record<Verdict, string>} */
export const VERDICTS = { real: "Real", false_alarm: "False alarm", expected: "Expected" };

/** @param {Incident} incident @param {() => unknown} onChanged */
export function verdictButtons(incident, onChanged) {
  /** @param {Verdict} verdict */
  function give(verdict) {
    if (verdict === "real") return incidents.judge(incident.id, verdict).then(onChanged);
    return openDialog({
      title: `Mark as ${VERDICTS[verdict].toLowerCase()}`,
      submit: `Mark as ${VERDICTS[verdict].toLowerCase()}`,
      fields: [
        h(
          "p",
          {},
          "The incident ends, with its reminders and any stop or roll-back that it has called for. ",
          "The run is still watched, and a new or worse failure pages again.",
        ),
        field("Reason", h("input", { name: "reason" })),
      ],
      async onSubmit({ reason }) {
        await incidents.judge(incident.id, verdict, reason.trim() || undefined);
        onChanged();
        offerTunings(incident);
      },
    });
  }
  const choices = /** @type {Verdict[]} */ (Object.keys(VERDICTS)).map((verdict) =>
    button(VERDICTS[verdict], () => give(verdict), { "aria-pressed": incident.verdict === verdict }),
  );
  return h("div", { class: "verdicts", role: "group", "aria-label": "Verdict" }, choices);
}

/** @param {Incident} incident */
export function verdictFacts(incident) {
  const { verdict, verdict_by, verdict_reason } = incident;
  if (!verdict) return null;
  const said = `Marked as ${VERDICTS[verdict].toLowerCase()} by ${verdict_by}`;
  return h(
    "p",
    { class: "facts" },
    h("span", {}, said, verdict_reason && `: ${verdict_reason}`),
    verdict !== "real" && canOperate() && button("Offer a tuning", () => offerTunings(incident)),
  );
}
