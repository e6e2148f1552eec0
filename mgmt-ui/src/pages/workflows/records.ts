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
    nodes: { name: string; kind: string }[];
    edges: { from: string; to: string; guard?: string }[];
  };
  seats: Seat[];
}

export type Entry = { at: number; by: string } & (
  | { event: "started"; plan: Plan }
  | { event: "began"; node: string; round: number; attempt: number }
  | { event: "fired"; node: string; round: number; output?: unknown; edges: number[] }
  | { event: "failed"; node: string; round: number; attempt: number; error: string }
  | { event: "moved"; node: string; to: Seat; reason: string }
  | ({ event: "ended" } & Ending)
);

/** Anyone who may publish can put anything there. */
function objects(json: unknown, key: string): unknown[] {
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

/** From the instance's own stream while it runs, and then from the history. */
export function useEntries(vhost: string, id: string): Resource<Entry[]> {
  const [resource, setResource] = useState<Resource<Entry[]>>({});
  const [period, version] = [Number(useStore(refreshPeriod)) * 1000, useStore(revision)];
  useEffect(() => {
    const stop = new AbortController();
    const entries = (items: Sighting[]): Entry[] =>
      items.flatMap((it) => objects(it.payload, "event")) as Entry[];
    let [timer, from, known] = [0, "0", [] as Entry[]];
    const load = async (): Promise<void> => {
      try {
        const items = await readAll(
          path`/queues/${vhost}/${STREAM_PREFIX + id}/messages`,
          from,
          stop.signal,
        );
        from = String(Number(items.at(-1)?.id ?? Number(from) - 1) + 1);
        setResource({ data: (known = known.concat(entries(items))) });
      } catch (error) {
        if (!(error instanceof ApiError) || error.status !== 404) throw error;
        const history = withQuery(path`/queues/${vhost}/flow.history/messages`, {
          header: "x-stream-filter-value",
          header_value: id,
        });
        const data = entries(await readAll(history, "0", stop.signal));
        return setResource(data.length ? { data } : { error });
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
