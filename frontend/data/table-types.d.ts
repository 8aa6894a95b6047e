// The shapes of the runs table's replies, and of saved views.

import type { Run } from "./types.js";

/** A run's health, where "unjudged" is a run with no alert that no rule can judge. */
export type Standing = Run["health"] | "unjudged";
export type Value = number | string | null;

export interface RunPage {
  runs: Run[];
  next: string | null;
}

export interface Counts {
  matching: number;
  running: number;
  health: Record<Standing, number>;
}

export interface Choices {
  projects: string[];
  groups: string[];
  owners: string[];
  tags: string[];
  config: string[];
  differing: string[];
  metrics: string[];
  defaults: string[];
  unknown: string[];
}

export interface Spread {
  count: number;
  mean: number;
  deviation: number | null;
  min: number;
  max: number;
}

export interface Group {
  values: Value[];
  count: number;
  health: Partial<Record<Standing, number>>;
  columns: Record<string, Spread | null>;
}

export interface Groups {
  groups: Group[];
  count: number;
}

export interface SavedView {
  id: string;
  name: string;
  page: string;
  query: string;
  by: string | null;
  updated: number;
}
