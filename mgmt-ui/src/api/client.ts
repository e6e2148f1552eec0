import { parseJson } from "../json";
import { Store } from "../store";
import { inWords } from "./reasons";

export class ApiError extends Error {
  /** The status is 0 if there was no answer. */
  constructor(
    readonly status: number,
    readonly code: string,
    reason: string,
  ) {
    super(reason);
  }
}

/** The half of a session that scripts may know. Brokers behind one proxy each have their own. */
const KEY_ITEM = `lebre.session ${location.pathname}`;
export const sessionKey = new Store(localStorage.getItem(KEY_ITEM) ?? "");
sessionKey.follow((key) => localStorage.setItem(KEY_ITEM, key));
addEventListener("storage", (event) => {
  if (event.key === KEY_ITEM) location.reload();
});

/** When the broker stopped answering. It is unset while the broker answers. */
export const unreachableSince = new Store<number | null>(null);

/** The broker's latest warning about a change that it accepted. */
export const brokerNotice = new Store("");

/** Names that would be taken for a fixed part of some path. */
const RESERVED = ["detailed", "without-permissions", "bulk-delete", "username"];

function segment(name: string): string {
  if (name === "." || name === "..") return `%${name}`;
  if (RESERVED.includes(name)) return `%${name.charCodeAt(0).toString(16)}${name.slice(1)}`;
  // An empty name would turn the path into that of another resource.
  if (!name) throw new Error("A name may not be empty.");
  return encodeURIComponent(name);
}

/** Makes a path below /api, in which each name stays one segment whatever it holds. */
export function path(parts: TemplateStringsArray, ...names: string[]): string {
  return String.raw(parts, ...names.map(segment));
}

/** The list of all vhosts, or of the one that is named. */
export function listPath(list: string, vhost: string): string {
  return vhost ? `${list}/${segment(vhost)}` : list;
}

export function exchangeInPath(name: string): string {
  return name || "amq.default";
}

export interface Options {
  body?: unknown;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

type Method = "GET" | "PUT" | "POST" | "DELETE";

function unreachable(): ApiError {
  unreachableSince.set(unreachableSince.value ?? Date.now());
  return new ApiError(0, "unreachable", "The broker does not answer.");
}

async function exchange(
  method: Method,
  to: string,
  options: Options = {},
): Promise<[text: string, headers: Headers]> {
  const { body, headers, signal } = options;
  const key = sessionKey.value;
  let response: Response, text: string;
  try {
    response = await fetch(`api${to}`, {
      method,
      signal,
      headers: { ...headers, "lebre-session": key || "none" },
      body: body instanceof Blob ? body : JSON.stringify(body),
    });
    text = await response.text();
  } catch (error) {
    throw error instanceof DOMException && error.name === "AbortError" ? error : unreachable();
  }
  const isBrokers = response.ok || response.headers.get("content-type") === "application/json";
  if (!isBrokers && response.status >= 502) throw unreachable();
  unreachableSince.set(null);
  if (response.ok) {
    const notice = response.headers.get("lebre-notice");
    if (notice) brokerNotice.set(decodeURIComponent(notice));
    return [text, response.headers];
  }
  const refusal = (isBrokers ? JSON.parse(text) : {}) as { error?: string; reason?: string };
  if (refusal.error === "not_authorized" && key === sessionKey.value) sessionKey.set("");
  const reason = refusal.reason ?? `The answer was ${response.status} ${response.statusText}.`;
  throw new ApiError(response.status, refusal.error ?? "", inWords(reason));
}

export async function send(method: Method, to: string, options?: Options): Promise<string> {
  return (await exchange(method, to, options))[0];
}

export async function call<T = void>(method: Method, to: string, options?: Options): Promise<T> {
  return parseJson((await send(method, to, options)) || "null") as T;
}

/** The headers that make a change depend on the state of its object. */
export type Condition = Record<string, string>;

export function put(to: string, body: unknown = {}, headers?: Condition): Promise<void> {
  return call("PUT", to, { body, headers });
}

export function remove(to: string, headers?: Condition): Promise<void> {
  return call("DELETE", to, { headers });
}

/** Reads an object, if it exists, with the condition that it is still unchanged. */
export async function readVersion<T>(at: string): Promise<[T | undefined, Condition]> {
  try {
    const [text, headers] = await exchange("GET", at);
    // A proxy that compresses marks the tag as weak.
    const tag = headers.get("etag")?.replace(/^W\//, "");
    return [parseJson(text) as T, tag ? { "if-match": tag } : {}];
  } catch (error) {
    if (!(error instanceof ApiError) || error.status !== 404) throw error;
    return [undefined, { "if-none-match": "*" }];
  }
}

/**
 * Fails if `pick` no longer gives what the user saw. Returns the condition that this still holds.
 */
export async function unchanged<T>(
  at: string,
  seen: unknown,
  pick: (current: T) => unknown = (current) => current,
): Promise<Condition> {
  const [current, condition] = await readVersion<T>(at);
  const found = current === undefined ? undefined : pick(current);
  if (JSON.stringify(found) === JSON.stringify(seen)) return condition;
  const change = found === undefined ? "deleted" : "changed";
  throw new Error(`It has been ${change} since this dialog opened. Close it and look again.`);
}

/** A PUT would overwrite what exists, which nobody who asks to add something expects. */
export async function create(to: string, body: unknown): Promise<void> {
  const [existing, condition] = await readVersion(to);
  if (existing) throw new Error("One of this name exists already.");
  await put(to, body, condition);
}

export function reasonOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
