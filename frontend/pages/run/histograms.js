// The run's histograms as panels of its board.

/** @import { Board } from "../../charts/board.js" */
/** @import { Span } from "../../charts/types.js" */
/** @import { Histograms } from "../../data/media-types.js" */
/** @import { Incident } from "../../data/types.js" */
/** @import { Backdrop } from "./figure.js" */
import { heatMapPanel } from "../../charts/heat-map.js";
import { media } from "../../data/media.js";
import { onChange } from "../../data/stream.js";
import { paced } from "../../lib/timing.js";

const REFRESH_MS = 2000;
const PREFIX = "histogram:";

/** @param {string} id @param {Board} board @param {AbortSignal} signal */
export function histogramPanels(id, board, signal) {
  /** The board loads its panels whenever any point arrives. @type {Map<string, {asked: string, reply: Promise<Histograms>}>} */
  const replies = new Map();
  const refresh = paced(
    () => {
      replies.clear();
      board.redrawWhere(({ key }) => key.startsWith(PREFIX));
    },
    REFRESH_MS,
    signal,
  );
  onChange((change) => change.touches(id, "histograms", "rewind") && refresh(), signal);

  /** @param {string} name @param {Backdrop} backdrop */
  return (name, { rank, attempt, incidents }) =>
    heatMapPanel({ key: PREFIX + name, title: name }, onsetsOf(incidents), ({ range }) => {
      const [from_step, to_step] = range?.map((step) => (Number.isFinite(step) ? step : null)) ?? [];
      const params = { name, rank, attempt, from_step, to_step };
      const asked = JSON.stringify(params);
      let kept = replies.get(name);
      if (kept?.asked !== asked) {
        kept = { asked, reply: media.histograms(id, params) };
        kept.reply.catch(() => replies.delete(name));
        replies.set(name, kept);
      }
      return kept.reply;
    });
}

/** @param {Incident[]} incidents @returns {Span[]} */
const onsetsOf = (incidents) =>
  incidents
    .filter(({ severity, state }) => severity === "critical" && state === "firing")
    .map(({ onset_step: at, severity, title }) => ({
      from: at,
      to: at,
      severity,
      label: title,
      elsewhere: true,
    }));
