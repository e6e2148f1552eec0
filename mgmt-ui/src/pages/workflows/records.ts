// What workflow agents leave in their streams. docs/flow-protocol.md describes it.
import { useEffect, useState } from "preact/hooks";
import { ApiError, call, path } from "../../api/client";
import { type Resource, revision, useResource } from "../../api/resource";
import type { Sighting } from "../../api/types";
import { isTable, parseJson } from "../../json";
import { refreshPeriod } from "../../preferences";
import { withQuery } from "../../route";
import { useStore } from "../../store";
import type { Browsed } from "../queue/browsing";

export const STREAM_PREFIX = "flow.instance.";
const RECENT_MESSAGES = 400;
const FEW = 50;

export interface Ending {
  outcome: "completed" | "failed" | "cancelled";
  result?: unknown;
  reason?: string;
}

export interface Summary {
  id: string;
  process: string;
  started_at: number;
  ended_at: number | null;
  ending: Ending | null;
}

export interface Seat {
  agent: { peer: string };
  worker?: { peer: string };
}

export interface Plan {
  input: unknown;
  process: {
    name: string;
    nodes: {
      name: string;
      kind: string;
      compensation?: string;
      role?: { name: string; joint: string | { task: string } | null };
    }[];
    edges: { from: string; to: string; guard?: string }[];
  };
  seats: Seat[];
}

export type Entry = { at: number; by: string } & (
  | { event: "started"; plan: Plan }
  | { event: "began"; node: string; round: number; attempt: number }
  | {
      event: "fired";
      node: string;
      round: number;
      output?: unknown;
      edges: number[];
      is_default?: boolean;
    }
  | { event: "failed"; node: string; round: number; attempt: number; error: string }
  | { event: "moved"; node: string; to: Seat; reason: string }
  | {
      event: "asked";
      role: string;
      id: string;
      node: string;
      round: number;
      action: string;
      output?: unknown;
      to?: string[];
      error?: string;
      refusal?: string;
    }
  | { event: "lapsed" | "revoked"; node: string; round: number; user: string }
  | { event: "overdue"; node: string; round: number }
  | ({ event: "stopped" } & Ending)
  | ({ event: "ended" } & Ending)
);

/** Anyone who may publish can put anything there. */
export function objects(json: unknown, key: string): unknown[] {
  try {
    return [parseJson(String(json))].flat().filter((it) => isTable(it) && key in it);
  } catch {
    return [];
  }
}

/** The latest first. */
export function useRecent(vhost: string): Resource<Summary[]> {
  const index = path`/queues/${vhost}/flow.index`;
  const length = useResource<{ messages: number }>(`${index}?columns=messages`);
  const head = useResource<Browsed>(`${index}/messages?count=1&truncate=0`);
  const [reach, setReach] = useState(RECENT_MESSAGES);
  const skipped = Math.max(0, (length.data?.messages ?? 0) - reach);
  const query = {
    from: Number(head.data?.items[0]?.id ?? 0) + skipped,
    count: 1000,
    truncate: 0,
    header: "flow-summary",
  };
  const tail = useResource<Browsed>(
    length.data && head.data ? withQuery(`${index}/messages`, query) : null,
  );
  // Most of the index can be its readers' marks.
  useEffect(() => {
    if (tail.data?.next) setReach((it) => Math.max(RECENT_MESSAGES, Math.floor(it / 2)));
    else if (skipped && tail.data && tail.data.items.length < FEW) setReach((it) => 2 * it);
    // eslint-disable-next-line react-hooks/exhaustive-deps -- Once for each answer.
  }, [tail.data]);
  const all = new Map<string, Summary>();
  for (const { properties } of tail.data?.items ?? [])
    for (const it of objects(properties.headers?.["flow-summary"], "id") as Summary[])
      if (!all.get(it.id)?.ending) all.set(it.id, it);
  const data = tail.data && [...all.values()].sort((a, b) => b.started_at - a.started_at);
  return { data, error: length.error ?? head.error ?? tail.error };
}

async function readAll(messages: string, from: string, signal: AbortSignal): Promise<Sighting[]> {
  const items: Sighting[] = [];
  for (let next: string | null = from; next !== null;) {
    const part: Browsed = await call("GET", withQuery(messages, { from: next, count: 1000 }), {
      signal,
    });
    items.push(...part.items);
    next = part.next;
  }
  return items;
}

/** Gives the messages of a stream that it has not given before. */
export class Tail {
  private from = 0;

  constructor(
    private readonly vhost: string,
    private readonly stream: string,
  ) {}

  async read(signal: AbortSignal): Promise<Sighting[]> {
    const items = await readAll(
      path`/queues/${this.vhost}/${this.stream}/messages`,
      String(this.from),
      signal,
    );
    this.from = Math.max(this.from, Number(items.at(-1)?.id ?? -1) + 1);
    return items;
  }
}

/** The history has each result a second time, in case it came after the end. */
function withLateResults(pages: Entry[], copies: Entry[]): Entry[] {
  const idOf = (it: Entry): string => (it.event === "asked" ? `${it.id} ${it.by}` : "");
  const known = new Set(pages.map(idOf));
  const nodes = pages.find((it) => it.event === "started")?.plan.process.nodes ?? [];
  const isForIt = (it: Entry): boolean =>
    it.event === "asked" &&
    nodes.some(({ name, role }) => name === it.node && role?.name === it.role);
  const late = copies.filter((it) => !known.has(idOf(it)) && isForIt(it));
  return pages.concat(late.map((it) => ({ ...it, refusal: "the task has closed" })));
}

/** From the instance's own stream while it runs, and then from the history. */
export function useEntries(vhost: string, id: string): Resource<Entry[]> {
  const [resource, setResource] = useState<Resource<Entry[]>>({});
  const [period, version] = [Number(useStore(refreshPeriod)) * 1000, useStore(revision)];
  useEffect(() => {
    const stop = new AbortController();
    const entries = (items: Sighting[]): Entry[] =>
      items.flatMap((it) => objects(it.payload, "event")) as Entry[];
    const tail = new Tail(vhost, STREAM_PREFIX + id);
    let [timer, known] = [0, [] as Entry[]];
    const load = async (): Promise<void> => {
      try {
        setResource({ data: (known = known.concat(entries(await tail.read(stop.signal)))) });
      } catch (error) {
        if (!(error instanceof ApiError) || error.status !== 404) throw error;
        const history = withQuery(path`/queues/${vhost}/flow.history/messages`, {
          header: "x-stream-filter-value",
          header_value: id,
        });
        const all = await readAll(history, "0", stop.signal);
        const isPage = (it: Sighting): boolean => String(it.payload).startsWith("[");
        const [pages, copies] = [
          entries(all.filter(isPage)),
          entries(all.filter((it) => !isPage(it))),
        ];
        return setResource(pages.length ? { data: withLateResults(pages, copies) } : { error });
      }
      again();
    };
    const attempt = (): void =>
      void load().catch((error: unknown) => {
        if (!(error instanceof ApiError)) return;
        setResource((last) => ({ ...last, error }));
        again();
      });
    const again = (): void => {
      if (period && !stop.signal.aborted) timer = setTimeout(attempt, period);
    };
    attempt();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [vhost, id, period, version]);
  return resource;
}
