// What a page hands to a chart. Positions are in steps, and colours name variables of theme.css.

import type { Series, SeriesQuery } from "../data/series.js";
import type { Severity } from "../data/types.js";

export interface Line extends Pick<Series, "steps" | "values" | "x"> {
  label: string;
  color: string;
  dash?: "dot" | "dash";
  /** A limit, which is never smoothed. */
  exact?: boolean;
  /** Context, such as a superseded attempt: thin, unsmoothed and left out of the legend. */
  faint?: boolean;
}

export interface Band {
  label: string;
  color: string;
  low: Pick<Series, "steps" | "values" | "x">;
  high: Pick<Series, "steps" | "values" | "x">;
}

/** A stretch of steps in which an alert fired. `to` is null while it still does. */
export interface Span {
  from: number;
  to: number | null;
  severity: Severity;
  label: string;
  /** About another metric, so only its onset is drawn. */
  elsewhere?: boolean;
}

export interface Moment {
  step: number;
  kind: "annotation" | "checkpoint" | "restart" | "request";
  label: string;
}

export interface Level {
  value: number;
  label: string;
  /** Stretch the axis to show it, however far it is from the data. */
  essential?: boolean;
}

export interface Figure {
  lines: Line[];
  bands?: Band[];
  spans?: Span[];
  moments?: Moment[];
  levels?: Level[];
}

/** The choices that all of a page's charts share. */
export interface View {
  /** In steps. One that ends at Infinity follows the run. */
  range: [number, number] | null;
  /** Empty for steps, else "time" or "metric:<name>". */
  x: string;
  smoothing: number;
  clipOutliers: boolean;
}

export type Read = (query: Omit<SeriesQuery, "maxPoints" | "range" | "x">) => Promise<Series>;

/** One chart on a board. `key` stays the same for as long as it is the same chart. */
export interface Panel {
  key: string;
  title: string;
  severity?: Severity;
  /** Leave out the legend, where the page has one for all its charts. */
  bare?: boolean;
  pin?: { pinned: boolean; toggle: () => void };
  figure: (read: Read) => Promise<Figure>;
}
