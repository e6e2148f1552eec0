// Reads a page of a queue. The page never refreshes itself, so that the selection holds still.
import { useEffect, useState } from "preact/hooks";
import { ApiError, call } from "../../api/client";
import { type Resource, revision } from "../../api/resource";
import type { BrowsedMessage } from "../../api/types";
import { count } from "../../format";
import { type Query, withQuery } from "../../route";
import { useStore } from "../../store";
import type { Job } from "../../ui/Form";

export const PAGE_SIZE = 25;
const PREVIEW_BYTES = 16_384;

export interface Browsed {
  items: BrowsedMessage[];
  next: string | null;
  skipped: number;
}

/** The broker looks through only so much at a time, so a page may take many requests. */
async function readPage(
  path: string,
  signal: AbortSignal,
  onProgress: (id: string) => void,
): Promise<Browsed> {
  const items: BrowsedMessage[] = [];
  let skip = Number(new URLSearchParams(path.split("?")[1]).get("skip"));
  for (;;) {
    const query = { count: PAGE_SIZE - items.length, truncate: PREVIEW_BYTES, skip };
    const part = await call<Browsed>("GET", withQuery(path, query), { signal });
    items.push(...part.items);
    if (part.next === null || items.length >= PAGE_SIZE) return { ...part, items };
    onProgress(part.next);
    [path, skip] = [withQuery(path, { from: part.next }), skip - part.skipped];
  }
}

/** `reached` is the id that a long search has come to. */
export function useBrowsing(path: string): Resource<Browsed> & { reached?: string } {
  const [state, setState] = useState<Resource<Browsed> & { reached?: string; path?: string }>({});
  const version = useStore(revision);
  useEffect(() => {
    const stop = new AbortController();
    readPage(path, stop.signal, (reached) => setState({ path, reached })).then(
      (data) => setState({ path, data }),
      (error: unknown) => error instanceof ApiError && setState({ path, error }),
    );
    return () => stop.abort();
  }, [path, version]);
  return state.path === path ? state : {};
}

/** Goes through all that a search finds, without the bodies. `query` says what of it to fetch. */
async function* parts(search: string, query: Query, signal: AbortSignal): AsyncGenerator<Browsed> {
  for (let from: string | null = ""; from !== null;) {
    const to = withQuery(search, { ...query, from, truncate: 0 });
    const part: Browsed = await call("GET", to, { signal });
    yield part;
    from = part.next;
  }
}

/** The ids of all that a search finds, but for those that consumers hold. */
export async function findAll(search: string, job: Job): Promise<string[]> {
  const ids: string[] = [];
  for await (const { items } of parts(search, { count: 1000 }, job.signal)) {
    ids.push(...items.filter(({ state }) => state !== "unacked").map(({ id }) => id));
    job.report(`Found ${count(ids.length)} so far.`);
  }
  return ids;
}

/** How many messages a search has found so far. */
export function useMatches(search: string | null): { found: number; isWhole: boolean } {
  const [matches, setMatches] = useState({ found: 0, isWhole: false });
  const version = useStore(revision);
  useEffect(() => {
    const stop = new AbortController();
    const countAll = async (search: string): Promise<void> => {
      let found = 0;
      const query = { count: 1, skip: Number.MAX_SAFE_INTEGER };
      for await (const { skipped, next } of parts(search, query, stop.signal))
        setMatches({ found: (found += skipped), isWhole: next === null });
    };
    setMatches({ found: 0, isWhole: false });
    // The page of messages shows why the search fails.
    if (search) countAll(search).catch(() => undefined);
    return () => stop.abort();
  }, [search, version]);
  return matches;
}
