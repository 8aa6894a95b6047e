// The shapes of the replies about samples, histograms and the console.

export interface MediaNames {
  samples: string[];
  histograms: string[];
  console: string[];
}

/** By column. Its texts are a model's, and may hold anything. */
export type SampleRow = Record<string, unknown>;

export interface ColumnRoles {
  prompt: string | null;
  output: string | null;
  reward: string | null;
}

export interface SamplePage {
  name: string | null;
  step: number | null;
  rows: SampleRow[];
  total: number;
  matching: number;
  columns: string[];
  roles: ColumnRoles;
}

export interface Side {
  step: number;
  total: number;
  rows: SampleRow[];
}

export interface Contrast {
  name: string;
  roles: ColumnRoles;
  before: Side | null;
  after: Side;
}

export interface Histogram {
  step: number;
  edges: number[];
  counts: number[];
  non_finite: number;
}

export interface Histograms {
  count: number;
  histograms: Histogram[];
}

export interface LineSource {
  attempt: number;
  rank: number;
  stream: string;
  number: number;
  time: number;
  cursor: string | null;
}

export interface ConsolePage {
  lines: string[];
  sources: LineSource[];
  earlier: string | null;
}
