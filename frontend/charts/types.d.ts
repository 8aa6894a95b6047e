// What a page hands to a board. Colours name variables of theme.css.

import type { Sample } from "../data/samples.js";
import type { Series, SeriesQuery } from "../data/series.js";
import type { Severity } from "../data/types.js";
import type { Child } from "../lib/dom.js";
import type { Card } from "./card.js";

/** One card on a board. `key` stays the same for as long as it is the same card. */
export interface Panel<Content = unknown> {
  key: string;
  title: string;
  severity?: Severity;
  /** The page's own buttons for the card's heading. */
  actions?: Child;
  /** The kind of panel: what shows its content. */
  Body: new (
    card: Card,
  ) => Body<Content>;
  /** Called while the card is in view, and again whenever the view or a run changes. */
  load: (read: Read, view: View) => Promise<Content>;
}

export interface Body<Content> {
  element: HTMLElement;
  /** For the card's heading. */
  controls(): Child;
  draw(content: Content): void;
  showCursor(): void;
  hasWrongSize(): boolean;
  /** Frees what a card far out of view can do without. */
  release(): void;
}

export type Read = (query: Omit<SeriesQuery, "maxPoints" | "range" | "x">) => Promise<Series>;

/** The choices that all of a page's charts share. */
export interface View {
  /** In steps. One that ends at Infinity follows the run. */
  range: [number, number] | null;
  /** Empty for steps, else "time", "elapsed" or "metric:<name>". */
  x: string;
  /** The zoom in that axis's own units. */
  window: [number, number] | null;
  smoothing: number;
  clipOutliers: boolean;
}

/** What is pointed at, and on which x axis. */
export interface Cursor {
  sample: Sample;
  axis: string;
}

export interface SmoothedSample extends Sample {
  /** The moving average up to here. */
  trend: number;
  /** Set on an arm's mean, whose `low` and `high` are then those of its seeds. */
  seeds?: number;
}

/** A series in its place on a chart's x axis. */
export interface Curve extends Pick<Series, "steps" | "values" | "x"> {
  samples: SmoothedSample[];
}

export interface Line extends Curve {
  label: string;
  color: string;
  dash?: "dot" | "dash";
  /** A limit, which is never averaged. */
  exact?: boolean;
  /** Context, such as a superseded attempt: thin, not averaged and left out of the legend. */
  faint?: boolean;
  /** How many seeds its arm has. */
  seeds?: number;
}

export interface Band {
  label: string;
  /** The label of the line that it lies around. */
  line: string;
  color: string;
  edges: { x: number; low: number; high: number }[];
}

/** A stretch of steps in which an alert fired. */
export interface Span {
  from: number;
  to: number;
  severity: Severity;
  label: string;
  /** About another metric, so only its onset is drawn. */
  elsewhere?: boolean;
  /** The label of the one line that it is about, if a shade would also cover healthy points. */
  line?: string;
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

/** A line chart's content. */
export interface Figure {
  /** The view's x axis, or steps where the lines have no place on that. */
  axis: string;
  /** Why some lines are missing, or why the axis is not the view's. */
  caveat: string;
  lines: Line[];
  bands?: Band[];
  spans?: Span[];
  moments?: Moment[];
  levels?: Level[];
  /** Leave the lines out of the legend, where the page has one for all its charts. */
  bare?: boolean;
}
