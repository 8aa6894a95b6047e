// The shapes of the REST API's replies. Times are Unix seconds.

export type * from "./alerting-types.js";

/** Non-finite numbers travel as strings, which `Number()` reads. */
export type WireNumber = number | "NaN" | "Infinity" | "-Infinity";
export type Severity = "info" | "warning" | "critical";
export type Status = "running" | "finished" | "failed" | "stopped" | "lost";

export interface Run {
  id: string;
  name: string;
  project: string;
  group: string | null;
  owner: string | null;
  judged: boolean;
  summary: Record<string, { last: WireNumber; min: number | null; max: number | null; count: number }>;
  config: Record<string, unknown>;
  tags: string[];
  notes: string | null;
  status: Status;
  status_reason: string | null;
  health: "critical" | "warning" | "ok";
  source: string;
  archived: boolean;
  created: number;
  last_seen: number;
  ended: number | null;
  step: number | null;
  total_steps: number | null;
  pace: number | null;
  host: string | null;
  worst_alert: Pick<Alert, "id" | "rule" | "severity" | "title" | "message" | "step" | "onset_step"> | null;
}

export interface RunDetail extends Run {
  environment: Record<string, unknown>;
  role_overrides: Record<string, string>;
}

export interface Metric {
  name: string;
  role: string | null;
  ranks: number[];
}

export interface WireStroke {
  steps: number[];
  values: WireNumber[];
}

export interface Sparkline extends WireStroke {
  role: string | null;
  metric: string;
  means: WireStroke | null;
}

export interface WireCurve extends WireStroke {
  x: WireNumber[] | null;
}

/** Whose points a series shows over a stretch of steps. */
export interface Source {
  attempt: number;
  rank: number;
  from_step: number;
  to_step: number;
}

export interface SeriesReply extends WireCurve {
  metric: string;
  count: number;
  bucket_width: number;
  means: (WireCurve & { first_steps: number[]; last_steps: number[]; counts: number[] }) | null;
  sources: Source[];
  from_step: number | null;
  revision: number;
}

export interface Gain {
  first: WireNumber | null;
  last_mean: WireNumber | null;
  gain: WireNumber | null;
  count: number;
  broke_at: number | null;
}

export interface Threshold {
  metric: string;
  value: WireNumber;
  label: string;
}

export interface Signal {
  metric: string;
  role: string | null;
  step: number;
  movement: "rose" | "fell" | "non-finite";
}

export interface Finding {
  rule: string;
  metric: string | null;
  severity: Severity;
  onset_step: number;
  fired_step: number;
  step: number;
  resolved_step: number | null;
  rank: number | null;
  title: string;
  message: string;
  causes: string[];
  advice: string[];
  thresholds: Threshold[];
}

export interface Alert extends Finding {
  id: number;
  run: string;
  state: "firing" | "resolved";
  fired_at: number;
  attempt: number | null;
}

export interface Watcher {
  rule: string;
  description: string;
  state: "watching" | "pending" | "firing" | "missing_inputs" | "off" | "error";
  metrics: string[];
  missing: string[];
  hint: string | null;
  thresholds: Threshold[];
}

export type RequestState = "asked" | "seen" | "done" | "expired";

export type RecoveryState =
  | "stopping"
  | "relaunching"
  | "on_trial"
  | "worked"
  | "interrupted"
  | "relapsed"
  | "cancelled"
  | "gave_up"
  | "expired";

export interface Recovery {
  incident: number;
  title: string;
  by: string | null;
  state: RecoveryState;
  reason: string | null;
  request: RequestState;
  attempt: number;
  asked_at: number;
  onset_step: number | null;
  reached_step: number | null;
  checkpoint: { step: number; path: string } | null;
  resumed_at: number | null;
  notes: string[];
}

/** Recoveries in a row, each after a relapse of the one before. */
export interface Story {
  recoveries: Recovery[];
  goal_step: number | null;
  steps_lost: number | null;
  seconds_lost: number | null;
}

export interface Coverage {
  watchers: Watcher[];
  profile: string;
}

export interface Timeline {
  events: {
    id: string;
    kind:
      | "annotation"
      | "checkpoint"
      | "stop_request"
      | "checkpoint_request"
      | "rollback_request"
      | "status"
      | "alert"
      | "expected_change";
    state: RequestState | null;
    step: number | null;
    time: number;
    text: string | null;
    by: string | null;
  }[];
  attempts: { number: number; started: number; first_step: number | null; ranks: number[] }[];
}

export type ChangeKind =
  | "points"
  | "metrics"
  | "rewind"
  | "run"
  | "alerts"
  | "timeline"
  | "deleted"
  | "media"
  | "samples"
  | "histograms"
  | "console";
