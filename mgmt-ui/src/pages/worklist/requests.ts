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
  /** The name of the user's own lease. */
  lease: string | null;
  /** What the user can ask for. */
  actions: string[];
}

interface Reply {
  outcome: "applied" | "refused" | "unanswered";
  reason?: string;
}

/**
 * The unanswered requests of each dialog. A request that is sent again under its id counts once, and
 * gets the outcome of the first. In a later dialog the same input is a new request.
 */
const unanswered = new WeakMap<AbortSignal, Map<string, { id: string; lease: string }>>();

function randomId(): string {
  return [...crypto.getRandomValues(new Uint32Array(3))].map((part) => part.toString(16)).join("-");
}

/** Sends a request, and returns the reason if it is refused. */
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
  const reply = await call<Reply>("POST", path`/worklist/${vhost}/${task.role.name}`, {
    body: { ...names, instance, node, round, ...action },
  });
  if (reply.outcome === "unanswered")
    throw new Error("No peer answers. The broker has the request, which holds once one does.");
  pending.delete(key);
  return reply.reason;
}
