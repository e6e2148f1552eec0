import { withQuery } from "../route";
import { listPath } from "./client";
import { useResource } from "./resource";
import type { InVhost, PlaceKind } from "./types";

export type Rights = Partial<Record<"configure" | "write" | "read", boolean>>;

/**
 * What the user's permissions allow on a queue or an exchange. No right is set until the broker has
 * answered.
 */
export function useRights(kind: PlaceKind, { vhost, name }: InVhost): Rights {
  const query = { [kind]: name || "amq.default" };
  return useResource<Rights>(withQuery(listPath("/rights", vhost), query)).data ?? {};
}

/** What the user's permissions allow on any name, in the given vhost or else in any. */
export function useAnyRights(vhost = ""): Rights {
  return useResource<Rights>(listPath("/rights", vhost)).data ?? {};
}
