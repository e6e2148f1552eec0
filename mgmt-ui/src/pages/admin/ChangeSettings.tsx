// Arguments are fixed at the declaration, so one queue or exchange is changed by a policy of its own.
import type { VNode } from "preact";
import { unchanged } from "../../api/client";
import { useResource } from "../../api/resource";
import { may } from "../../api/session";
import type { InVhost, Policy } from "../../api/types";
import type { Subject } from "../../settings/known";
import { readSettings, SettingsField } from "../../settings/SettingsField";
import { Action } from "../../ui/Action";
import { Input, text } from "../../ui/fields";
import type { Job } from "../../ui/Form";
import { Name } from "../../ui/links";
import { changePolicy, policyPath } from "./PolicyForm";

export type PolicyTarget = InVhost & { type: string; policy?: string | null };

const patternFor = (name: string): string => `^${name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$`;

/** Only a policy that names the queue's type applies with any of the settings that are offered. */
const targetFor = (subject: Subject, type: string): string =>
  ({ exchange: "exchanges", stream: "streams", queue: `${type}_queues` })[subject];

/**
 * `current` is the policy that applies, if the user may change it. `own` is the same policy, if it
 * applies to this queue or exchange alone.
 */
export function usePolicy(subject: Subject, of: PolicyTarget): { current?: Policy; own?: Policy } {
  const { vhost, name, type, policy } = of;
  const at = may("policymaker") && policy ? policyPath({ vhost, name: policy }, false) : null;
  const found = useResource<Policy>(at).data;
  const current = found?.name === policy ? found : undefined;
  const isOwn =
    current?.pattern === patternFor(name) &&
    [targetFor(subject, type), "queues", "all"].includes(current["apply-to"]);
  return { current, own: isOwn ? current : undefined };
}

export function ChangeSettings({
  subject,
  of,
}: {
  subject: Subject;
  of: PolicyTarget;
}): VNode | null {
  const { current, own } = usePolicy(subject, of);
  if (!may("policymaker")) return null;
  const save = async (form: FormData, job: Job): Promise<string | void> => {
    const definition = readSettings(form, "policy");
    const isEmpty = !Object.keys(definition).length;
    if (isEmpty && !own)
      throw new Error(
        current
          ? `These settings are those of the policy ${current.name}, which others may share. To take them all away, change its pattern so that it leaves this ${subject} out.`
          : "Add a setting first.",
      );
    if (current && !own) await unchanged(policyPath(current, false), current);
    const body = {
      pattern: patternFor(of.name),
      "apply-to": targetFor(subject, of.type),
      priority: own?.priority ?? (current ? BigInt(current.priority) + 1n : 0),
      definition,
    };
    const place = own ?? { vhost: of.vhost, name: text(form, "name") };
    return changePolicy(
      job,
      {
        place,
        isOperators: false,
        seen: own,
        body: isEmpty ? undefined : body,
        onlyFor: subject === "exchange" ? subject : "queue",
      },
      isEmpty ? "The settings are removed, with their policy." : "The settings are changed.",
    );
  };
  return (
    <Action
      label="Change settings"
      title={`Change the settings of ${of.name}`}
      submit="Save"
      disabled={!!of.policy && !current}
      onSubmit={save}
    >
      <p>
        Arguments cannot change, so this saves a policy for this {subject} alone.
        {current && !own && (
          <>
            {" "}
            It takes the place of{" "}
            <b>
              <Name text={current.name} />
            </b>{" "}
            here, whose settings it starts with.
          </>
        )}
      </p>
      {!own && <Input label="Name of the policy" name="name" initial={of.name} required />}
      <SettingsField use="policy" subjects={[subject]} initial={current?.definition} />
    </Action>
  );
}
