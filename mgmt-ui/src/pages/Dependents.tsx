// What else goes, or is left behind, when a queue or an exchange is deleted.
import type { VNode } from "preact";
import { ApiError, reasonOf, remove, unchanged } from "../api/client";
import { useResource } from "../api/resource";
import type { Policy, Sample } from "../api/types";
import { Check } from "../ui/fields";
import { Name } from "../ui/links";
import { tell } from "../ui/notices";
import { Loaded } from "../ui/Page";
import { Sampled } from "../ui/Sampled";
import { policyPath } from "./admin/PolicyForm";

type Found = Record<"auto_deleted_exchanges" | "dead_letter_sources", Sample<string>>;

/** `at` is the path of the queue or exchange. `policy` is a policy that applies to it alone. */
export function Dependents({ at, policy }: { at: string; policy?: Policy }): VNode {
  const line = (name: string): VNode => <Name text={name} />;
  return (
    <>
      <Loaded from={useResource<Found>(`${at}/dependents`)}>
        {(found) => (
          <div class="review">
            <Sampled
              title="These auto-delete exchanges lose their last binding, and are deleted too:"
              of={found.auto_deleted_exchanges}
              line={line}
            />
            <Sampled
              title="These queues send dead letters here, which may then have nowhere to go:"
              of={found.dead_letter_sources}
              line={line}
            />
          </div>
        )}
      </Loaded>
      {policy && (
        <Check
          label={`Also delete its policy ${policy.name}`}
          name="with-policy"
          initial
          help="Otherwise the next one of this name gets those settings."
        />
      )}
    </>
  );
}

/** Deletes a queue or an exchange, and its own policy if that is ticked. Reports on the former. */
export async function removeWithPolicy(
  at: string,
  noun: string,
  form: FormData,
  policy?: Policy,
): Promise<string> {
  let outcome = `The ${noun} is deleted.`;
  try {
    await remove(at);
  } catch (error) {
    // The object can be gone already, as after an attempt whose reply was lost.
    if (!(error instanceof ApiError) || error.status !== 404) throw error;
    outcome = `The ${noun} had been deleted already.`;
  }
  await removeOwnPolicy(form, policy);
  return outcome;
}

/** This runs after the deletion, so its failure must not look like a failure of the deletion. */
async function removeOwnPolicy(form: FormData, policy?: Policy): Promise<void> {
  if (!policy || !form.has("with-policy")) return;
  const at = policyPath(policy, false);
  try {
    await remove(at, await unchanged(at, policy));
  } catch (error) {
    // Leaving the page would take the warning away.
    addEventListener(
      "hashchange",
      () => tell(`The policy ${policy.name} is not deleted: ${reasonOf(error)}`, true),
      { once: true },
    );
  }
}
