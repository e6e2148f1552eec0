// The tasks of /api/worklist, and requests about them.
import { call, path } from "../../api/client";
import type { Table } from "../../json";
import type { Job } from "../../ui/Form";

export interface Lease {
  user: string;
  until: number;
  is_done: boolean;
  under?: string;
  output?: Table;
}

export interface Task {
  id: string;
  instance: string;
  node: string;
  round: number;
  process: string;
  role: { name: string; description: string };
  input: Table;
  outputs: Record<string, string>;
  undoes: { is_outcome_unknown: boolean } | null;
  overdue_at: number | null;
  leases: Lease[];
  /** The name of the user's own. */
  lease: string | null;
  /** What the user can ask for. */
  actions: string[];
}

interface Verdict {
  outcome: "applied" | "refused" | "unanswered";
  reason?: string;
}

/**
 * By dialog, the requests whose verdict has not come. Sent again under its id, one counts once and
 * gets that verdict. In a later dialog the same words are a new request.
 */
const unanswered = new WeakMap<AbortSignal, Map<string, { id: string; lease: string }>>();

function randomId(): string {
  return [...crypto.getRandomValues(new Uint32Array(3))].map((part) => part.toString(16)).join("-");
}

/** Gives the reason if it is refused. */
export async function ask(
  job: Job,
  vhost: string,
  task: Task,
  action: Table,
): Promise<string | undefined> {
  const pending = unanswered.get(job.signal) ?? new Map<string, { id: string; lease: string }>();
  unanswered.set(job.signal, pending);
  const key = JSON.stringify(action);
  const names = pending.get(key) ?? { id: randomId(), lease: task.lease ?? randomId() };
  pending.set(key, names);
  const { instance, node, round } = task;
  const verdict = await call<Verdict>("POST", path`/worklist/${vhost}/${task.role.name}`, {
    body: { ...names, instance, node, round, ...action },
  });
  if (verdict.outcome === "unanswered")
    throw new Error("No peer answers. The broker has the request, which holds once one does.");
  pending.delete(key);
  return verdict.reason;
}
