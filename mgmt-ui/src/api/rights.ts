import { withQuery } from "../route";
import { listPath } from "./client";
import { useResource } from "./resource";
import type { InVhost, PlaceKind } from "./types";

export type Rights = Partial<Record<"configure" | "write" | "read", boolean>>;

/** What the user's permissions allow on a queue or an exchange. It is nothing until that is known. */
export function useRights(kind: PlaceKind, { vhost, name }: InVhost): Rights {
  const query = { [kind]: name || "amq.default" };
  return useResource<Rights>(withQuery(listPath("/rights", vhost), query)).data ?? {};
}

/** What they allow on any name, in that vhost or else in any. */
export function useAnyRights(vhost = ""): Rights {
  return useResource<Rights>(listPath("/rights", vhost)).data ?? {};
}
