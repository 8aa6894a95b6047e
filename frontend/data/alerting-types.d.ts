// The shapes of the replies about incidents, silences, rules, channels and the session.

import type { Alert, Severity, Signal } from "./types.js";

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
  scope: "admin" | "operator" | "read" | "ingest" | null;
  name: string | null;
  /** Whose runs count as the reader's own. */
  owner: string | null;
}
