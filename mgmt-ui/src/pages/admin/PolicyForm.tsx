import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { call, create, path, put, remove, unchanged } from "../../api/client";
import type { InVhost, PlaceKind, Policy } from "../../api/types";
import { settingNamed, type Subject } from "../../settings/known";
import { readSettings, SettingsField } from "../../settings/SettingsField";
import { type Choices, Input, integer, NumberInput, Select, text } from "../../ui/fields";
import type { Job } from "../../ui/Form";
import { tell } from "../../ui/notices";
import { type Preview, reviewEffects } from "./Preview";

export const TARGETS: Choices = [
  ["queues", "Queues and streams"],
  ["classic_queues", "Classic queues"],
  ["quorum_queues", "Quorum queues"],
  ["streams", "Streams"],
  ["exchanges", "Exchanges"],
  ["all", "Queues and exchanges"],
];

const SUBJECTS: Record<string, Subject[]> = {
  queues: ["queue", "stream"],
  streams: ["stream"],
  exchanges: ["exchange"],
  all: ["queue", "stream", "exchange"],
};

export function policyPath({ vhost, name }: InVhost, isOperators: boolean): string {
  return path`/${isOperators ? "operator-policies" : "policies"}/${vhost}/${name}`;
}

export type PolicyBody = Omit<Policy, keyof InVhost>;

interface PolicyChange {
  place: InVhost;
  isOperators: boolean;
  /** The policy as the user has seen it. This is absent for a new policy. */
  seen?: Policy;
  /** If this is absent, the policy is deleted. */
  body?: PolicyBody;
  /** Present if the policy is for one queue or exchange. The preview need not list that one. */
  onlyFor?: PlaceKind;
}

/** Shows what the change would do, and then makes it. Gives `success` if all of it takes effect. */
export async function changePolicy(
  job: Job,
  { place, isOperators, seen, body, onlyFor }: PolicyChange,
  success: string,
): Promise<string | void> {
  const at = policyPath(place, isOperators);
  const condition = seen && (await unchanged(at, seen));
  const preview = await call<Preview & { applies: boolean }>("POST", `/previews${at}`, {
    body: body ?? { definition: null },
  });
  if (onlyFor && body && !preview.applies)
    throw new Error(
      `No policy of its own would apply to this ${onlyFor}. Either another with a higher priority has come since this dialog opened, or it belongs to workflows, whose queues take none.`,
    );
  const isExpected = preview.switches.items.every(
    ({ kind, to }) => kind === onlyFor && (to === null || to === place.name),
  );
  if (isExpected) preview.switches = { count: 0, items: [] };
  reviewEffects(job, [at, body], preview);
  if (!body) await remove(at, condition);
  else if (seen) await put(at, body, condition);
  else await create(at, body);
  if (!preview.remarks.length) return success;
  tell(`The policy is saved, but not all of it takes effect. ${preview.remarks.join(" ")}`, true);
}

export function readPolicy(form: FormData): PolicyBody {
  const [definition, target] = [readSettings(form, "policy"), text(form, "apply-to")];
  // The broker would accept such a policy, and apply it to no queue at all.
  const onlyFor = (subject: Subject): string | undefined =>
    Object.keys(definition)
      .map(settingNamed)
      .find((setting) => setting?.subjects.join() === subject)?.label;
  const [ofQueues, ofStreams] = [onlyFor("queue"), onlyFor("stream")];
  if (ofQueues && (ofStreams || target === "streams")) {
    throw new Error(`“${ofQueues}” is not for streams, which need a policy of their own.`);
  }
  if (ofStreams && target.endsWith("_queues"))
    throw new Error(`“${ofStreams}” is only for streams.`);
  const [pattern, priority] = [text(form, "pattern"), integer(form, "priority")];
  if (!pattern.trim()) throw new Error("The pattern is blank. To match every name, write .*");
  return { pattern, "apply-to": target, priority, definition };
}

export function PolicyFields({
  initial,
  isOperators,
}: {
  initial?: Policy;
  isOperators: boolean;
}): VNode {
  const [target, setTarget] = useState(initial?.["apply-to"] ?? "queues");
  return (
    <>
      <Input
        label="Pattern"
        name="pattern"
        initial={initial?.pattern}
        required
        help="A regular expression, which may match any part of a name. Anchor it with ^ and $."
      />
      <div class="columns">
        <Select
          label="Applies to"
          name="apply-to"
          choices={isOperators ? TARGETS.slice(0, 4) : TARGETS}
          value={target}
          onPick={setTarget}
          help="A TTL keeps a policy from streams. A delivery limit keeps it from classic queues, unless you choose them here."
        />
        <NumberInput
          label="Priority"
          name="priority"
          initial={initial?.priority ?? 0}
          required
          help="Only the highest that matches applies."
        />
      </div>
      <SettingsField
        use={isOperators ? "operator" : "policy"}
        subjects={SUBJECTS[target] ?? ["queue"]}
        initial={initial?.definition}
      />
    </>
  );
}
