// The shapes of the REST API's replies. Times are Unix seconds.

/** Non-finite numbers travel as strings, which `Number()` reads. */
export type WireNumber = number | "NaN" | "Infinity" | "-Infinity";
export type Severity = "info" | "warning" | "critical";
export type Status = "running" | "finished" | "failed" | "stopped" | "lost";

export interface Run {
  id: string;
  name: string;
  project: string;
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

export interface Sparkline {
  role: string | null;
  metric: string;
  values: WireNumber[];
}

export interface SeriesReply {
  metric: string;
  steps: number[];
  values: WireNumber[];
  x: (WireNumber | null)[] | null;
  count: number;
  bucket_width: number;
}

export interface Gain {
  first: WireNumber | null;
  last_mean: WireNumber | null;
  gain: WireNumber | null;
  count: number;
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
}

export interface Incident {
  id: number;
  run: string;
  run_name: string;
  project: string;
  severity: Severity;
  state: "firing" | "resolved";
  title: string;
  onset_step: number;
  opened_at: number;
  resolved_at: number | null;
  acknowledged_at: number | null;
  acknowledged_by: string | null;
  silenced: boolean;
  checkpoint: { step: number; path: string } | null;
  signals: Signal[];
  alerts: Alert[];
}

export interface Watcher {
  rule: string;
  description: string;
  state: "watching" | "pending" | "firing" | "missing_inputs" | "off" | "error";
  metrics: string[];
  missing: string[];
  thresholds: Threshold[];
}

export interface Timeline {
  events: {
    id: string;
    kind: "annotation" | "checkpoint" | "stop_request" | "checkpoint_request" | "status";
    step: number | null;
    time: number;
    text: string | null;
    by: string | null;
  }[];
  attempts: { number: number; started: number; first_step: number | null; ranks: number[] }[];
}

export interface Silence {
  id: number;
  run: string | null;
  project: string | null;
  rule: string | null;
  reason: string | null;
  by: string | null;
  expires: number;
}

export interface Rule {
  name: string;
  origin: "builtin" | "file" | "api";
  description: string;
  enabled: boolean;
  builtin: boolean;
  definition: Definition;
  /** What was saved through the API, which for a built-in rule is only the tuning. */
  saved: Definition | null;
  error: string | null;
}

export interface Definition {
  when?: Record<string, unknown>;
  scope?: Record<string, unknown>;
  [key: string]: unknown;
}

export interface Channel {
  id: number;
  name: string;
  kind: "slack" | "webhook";
  projects: string[];
  min_severity: Severity;
  managed: boolean;
  waiting: number;
  last_delivery: { time: number; ok: boolean; detail: string | null } | null;
}

export interface Session {
  required: boolean;
  scope: "admin" | "read" | "ingest" | null;
  name: string | null;
}

export type ChangeKind = "points" | "metrics" | "rewind" | "run" | "alerts" | "timeline" | "deleted";
