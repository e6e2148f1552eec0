import { useEffect, useState } from "preact/hooks";
import { refreshPeriod } from "../preferences";
import { Store, useStore } from "../store";
import { ApiError, call } from "./client";

export interface Resource<T> {
  /** The last good answer, which may be to an earlier path. */
  data?: T;
  error?: ApiError;
}

const TIMEOUT_MS = 15_000;
const RETRY_MS = 2000;

/** Counts the user's changes. After each one, all that is shown is fetched again. */
export const revision = new Store(0);

export function refresh(): void {
  revision.set(revision.value + 1);
}

const isVisible = new Store(!document.hidden);
document.addEventListener("visibilitychange", () => isVisible.set(!document.hidden));

/** Fetches a path, and keeps it fresh until an answer `isFinal`. With a question, it is posted. */
export function useResource<T>(
  path: string | null,
  question?: object,
  isFinal?: (data: T) => boolean,
): Resource<T> {
  const [resource, setResource] = useState<Resource<T>>({});
  const [period, version] = [Number(useStore(refreshPeriod)) * 1000, useStore(revision)];
  const isWatched = useStore(isVisible);
  const json = JSON.stringify(question) as string | undefined;

  useEffect(() => {
    if (path === null) return setResource({});
    if (!isWatched) return;
    const stop = new AbortController();
    let timer = 0;
    const load = async (): Promise<void> => {
      const started = performance.now();
      const signal = AbortSignal.any([stop.signal, AbortSignal.timeout(TIMEOUT_MS)]);
      let wait = period;
      try {
        const body = json && new Blob([json]);
        const data = await call<T>(body ? "POST" : "GET", path, { body, signal });
        setResource({ data });
        if (isFinal?.(data)) return;
      } catch (error) {
        if (!(error instanceof ApiError)) return;
        const mayPass = error.status === 0 || error.status >= 500;
        setResource((last) => ({ data: mayPass ? last.data : undefined, error }));
        if (mayPass) wait = RETRY_MS;
      }
      // A broker that is slow to answer is asked less often.
      const pause = Math.max(wait, Math.min(4 * (performance.now() - started), TIMEOUT_MS));
      if (wait && !stop.signal.aborted) timer = setTimeout(() => void load(), pause);
    };
    void load();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [path, json, period, version, isWatched, isFinal]);
  return resource;
}

export function useVhostNames(): string[] | undefined {
  const vhosts = useResource<{ name: string }[]>(
    "/vhosts?columns=name&disable_stats=true&permitted=true",
  );
  return vhosts.data?.map((vhost) => vhost.name);
}
