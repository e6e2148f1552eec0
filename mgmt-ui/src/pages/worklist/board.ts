// The worklists that the user may read, and requests about their tasks. docs/flow-protocol.md describes both.
import { useEffect, useMemo, useState } from "preact/hooks";
import { ApiError, call, path } from "../../api/client";
import { type Resource, revision } from "../../api/resource";
import { isTable, type Table } from "../../json";
import { refreshPeriod } from "../../preferences";
import { useStore } from "../../store";
import { objects, Tail } from "../workflows/records";

const ANSWER_WITHIN_MS = 20_000;
const ASK_EVERY_MS = 100;
const MAX_OUTPUT_BYTES = 256 * 1024;

export interface Lease {
  id: string | null;
  user: string;
  until: number;
  is_done: boolean;
  under?: string;
  output?: Table;
}

export interface Brief {
  instance: string;
  node: string;
  round: number;
  process: string;
  role: { name: string; description: string; joint: unknown };
  input: Table;
  outputs: Record<string, string>;
  since: number;
  overdue_at: number | null;
}

interface State {
  version: number;
  is_open: boolean;
  free: number;
  leases: Lease[];
}

export type Task = Brief & State & { id: string };

type Notice =
  | {
      notice: "task";
      id: string;
      brief?: Brief;
      state: State;
      answers: { request: string; refusal: string | null }[];
    }
  | { notice: "gone"; instance: string };

export function randomId(): string {
  return [...crypto.getRandomValues(new Uint32Array(3))].map((it) => it.toString(16)).join("-");
}

export class Board {
  private readonly roles: Tail;
  /** Null for a role that is not the user's. */
  private readonly worklists = new Map<string, Tail | null>();
  private readonly briefs = new Map<string, Brief>();
  private readonly states = new Map<string, State>();
  /** By request, for those that were sent from here. */
  private readonly refusals = new Map<string, string | null | undefined>();

  constructor(private readonly vhost: string) {
    this.roles = new Tail(vhost, "flow.roles");
  }

  /** Gives the open tasks, the oldest first. */
  async update(signal: AbortSignal): Promise<Task[]> {
    for (const { payload } of await this.roles.read(signal)) {
      const role = /^"([\p{L}\p{N}\p{M}_-]+)"$/u.exec(String(payload))?.[1];
      if (role && !this.worklists.has(role))
        this.worklists.set(role, new Tail(this.vhost, `flow.work.${role}`));
    }
    for (const [role, worklist] of this.worklists)
      try {
        for (const { payload } of (await worklist?.read(signal)) ?? [])
          for (const notice of objects(payload, "notice")) this.hear(notice as Notice);
      } catch (error) {
        if (!(error instanceof ApiError) || ![401, 403, 404].includes(error.status)) throw error;
        if (error.status !== 404) this.worklists.set(role, null);
      }
    return [...this.briefs]
      .flatMap(([id, brief]) => {
        const state = this.states.get(id);
        return state ? [{ id, ...brief, ...state }] : [];
      })
      .sort((a, b) => a.since - b.since);
  }

  private hear(notice: Notice): void {
    if (notice.notice === "gone") {
      for (const [id, it] of this.briefs)
        if (it.instance === notice.instance) this.briefs.delete(id);
      return;
    }
    const { id, brief, state, answers } = notice;
    if (!isTable(state) || !Array.isArray(state.leases) || !Array.isArray(answers)) return;
    for (const { request, refusal } of answers)
      if (this.refusals.has(request)) this.refusals.set(request, refusal);
    if (state.version >= (this.states.get(id)?.version ?? 0)) this.states.set(id, state);
    if (!this.states.get(id)?.is_open) this.briefs.delete(id);
    else if (brief) this.briefs.set(id, brief);
  }

  /** Gives the reason if it is refused. */
  async ask(task: Task, user: string, lease: string, action: Table): Promise<string | null> {
    if (new Blob([JSON.stringify(action.output ?? {})]).size > MAX_OUTPUT_BYTES)
      throw new Error("A result may have 256 KiB.");
    const [id, { instance, node, round }] = [randomId(), task];
    const body = {
      routing_key: "",
      properties: { user_id: user, delivery_mode: 2, content_type: "application/json" },
      payload: JSON.stringify({ id, instance, node, round, lease, ...action }),
      payload_encoding: "string",
    };
    const to = path`/exchanges/${this.vhost}/${`flow.role.${task.role.name}`}/publish`;
    this.refusals.set(id, undefined);
    if (!(await call<{ routed: boolean }>("POST", to, { body })).routed)
      throw new Error("The request reached no queue.");
    for (const end = Date.now() + ANSWER_WITHIN_MS; Date.now() < end;) {
      await this.update(AbortSignal.timeout(ANSWER_WITHIN_MS));
      const refusal = this.refusals.get(id);
      if (refusal !== undefined) return refusal;
      if (!this.briefs.has(task.id)) return "the task has closed";
      await new Promise((wake) => setTimeout(wake, ASK_EVERY_MS));
    }
    throw new Error("No peer answers. The broker has the request, which holds once one does.");
  }
}

export function useBoard(vhost: string): [Board, Resource<Task[]>] {
  const board = useMemo(() => new Board(vhost), [vhost]);
  const [resource, setResource] = useState<Resource<Task[]>>({});
  const [period, version] = [Number(useStore(refreshPeriod)) * 1000, useStore(revision)];
  useEffect(() => {
    const stop = new AbortController();
    let timer = 0;
    const load = async (): Promise<void> => {
      try {
        setResource({ data: await board.update(stop.signal) });
      } catch (error) {
        if (error instanceof ApiError) setResource((last) => ({ ...last, error }));
      }
      if (period && !stop.signal.aborted) timer = setTimeout(() => void load(), period);
    };
    void load();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [board, period, version]);
  return [board, resource];
}
