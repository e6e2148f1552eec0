// All that decides a view is in the address, after the #. The main paths are RabbitMQ's.
import { Store, useStore } from "./store";

export interface Route {
  segments: string[];
  query: URLSearchParams;
}

export type Query = Record<string, string | number | null | undefined>;

function parse(hash: string): Route {
  const [path = "", ...rest] = hash.replace(/^#\/?/, "").split("?");
  const query = new URLSearchParams(rest.join("?"));
  try {
    return { segments: path.split("/").filter(Boolean).map(decodeURIComponent), query };
  } catch {
    return { segments: [path], query };
  }
}

export const route = new Store(parse(location.hash));
/** Counts the changes of address that no view made itself. Forms then read the address again. */
export const arrivals = new Store(0);

addEventListener("hashchange", () => {
  route.set(parse(location.hash));
  arrivals.set(arrivals.value + 1);
});

/** Makes a link, in which each name stays one segment whatever it holds. */
export function href(parts: TemplateStringsArray, ...names: string[]): string {
  return `#${String.raw(parts, ...names.map(encodeURIComponent))}`;
}

/** An empty value takes a parameter away. */
export function withQuery(address: string, changes: Query): string {
  const [path, query] = address.split("?");
  const parameters = new URLSearchParams(query);
  for (const [name, value] of Object.entries(changes)) {
    if (value === "" || value == null) parameters.delete(name);
    else parameters.set(name, String(value));
  }
  return parameters.size ? `${path}?${parameters}` : `${path}`;
}

export function useParameter(name: string): string {
  return useStore(route).query.get(name) ?? "";
}

/** The address of this view, with other parameters. */
export function here(changes: Query): string {
  return withQuery(location.hash || "#/", changes);
}

/** Changes this view, without adding a step to the browser's history. */
export function setParameters(changes: Query): void {
  history.replaceState(history.state, "", here(changes));
  route.set(parse(location.hash));
}

/** Changes this view, and adds a step to the browser's history. */
export function pushParameters(changes: Query, state?: object): void {
  history.pushState(state, "", here(changes));
  route.set(parse(location.hash));
}

export function go(address: string): void {
  location.hash = address;
}
