// The answers of /api/workflows.

export interface Ending {
  outcome: "completed" | "failed" | "cancelled";
  result?: unknown;
  reason?: string;
}

export interface Summary {
  id: string;
  process: string;
  started_at: number;
  ended_at: number;
  ending: Ending;
}

export interface Process {
  name: string;
  nodes: {
    name: string;
    kind: string;
    compensation?: string;
    role?: { name: string; joint: string | { task: string } | null };
  }[];
  edges: { from: string; to: string; guard?: string }[];
}

export interface Step {
  state: string;
  detail: string | null;
  executor: string;
  runs: number;
}

export interface Instance {
  id: string;
  process: Process;
  input: unknown;
  started_at: number;
  /** How the instance will end, while its compensations run. */
  stopping: Ending | null;
  ending: Ending | null;
  /** A step for each node of the process. */
  steps: Step[];
  /** For each edge, how many tokens it has carried. */
  carried: number[];
  event_count: number;
  /** The latest of the instance's events. */
  events: { number: number; at: number; by: string; text: string }[];
}
