// The shapes of the replies about incidents, silences, rules, channels and the session.

import type { Alert, Finding, RecoveryState, Severity, Signal } from "./types.js";

export type Verdict = "real" | "false_alarm" | "expected";

export interface Page {
  channel_name: string | null;
  state: "accepted" | "dismissed" | "waiting" | "refused" | "silenced" | "no_channel";
  time: number;
  detail: string | null;
  by: string | null;
}

export interface Attention {
  critical: number;
  warning: number;
  owed: number;
  stuck: number;
  disk_full: boolean;
}

export interface Owner {
  name: string;
  slack_member: string;
}

/** A rule's backtest on one run. */
export interface Trial {
  run: string;
  run_name: string;
  outcome: "tried" | "off" | "out_of_scope" | "not_replayable" | "missing_inputs" | "error";
  alerts: Finding[];
  metrics: string[];
  missing: string[];
  judged: { incident: number; title: string; verdict: Verdict; still_fires: boolean }[];
}

/** A tuning with which a rule would have been quiet. */
export interface Offer {
  rule: string;
  definition: Definition;
  key: string;
  setting: string;
  before: number | string;
  after: number | string;
  results: Trial[];
}

export interface Tuning {
  /** Stands for its scope; "all" if it has none. */
  key: string;
  origin: "file" | "api";
  definition: Definition;
  enabled: boolean;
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
  owner: string | null;
  closable: boolean;
  verdict: Verdict | null;
  verdict_reason: string | null;
  verdict_by: string | null;
  attempts: number;
  owed: boolean;
  pages: Page[];
  output: string | null;
  checkpoint: { step: number; path: string } | null;
  recovery: RecoveryState | null;
  signals: Signal[];
  alerts: (Alert & { ending: string | null })[];
}

export interface Silence {
  id: number;
  run: string | null;
  project: string | null;
  rule: string | null;
  reason: string | null;
  by: string | null;
  expires: number;
  project_has_runs: boolean;
}

export interface Rule {
  name: string;
  origin: "builtin" | "file" | "api";
  description: string;
  /** For the runs that the definition's scope covers. */
  enabled: boolean;
  enabled_elsewhere: boolean;
  defaults: Record<string, unknown>;
  record: Record<Verdict | "incidents", number>;
  builtin: boolean;
  definition: Definition;
  tunings: Tuning[];
  /** What was last saved through the API. */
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
  owners: string[];
  tags: string[];
  escalate_after: number | null;
  owed: number;
  min_severity: Severity;
  notify_finished: boolean;
  include_samples: boolean;
  managed: boolean;
  waiting: number;
  last_delivery: { time: number; ok: boolean; detail: string | null } | null;
}

export interface Session {
  required: boolean;
  scope: "admin" | "operator" | "read" | "ingest" | null;
  name: string | null;
  /** Whose runs count as the reader's own. */
  owner: string | null;
}
