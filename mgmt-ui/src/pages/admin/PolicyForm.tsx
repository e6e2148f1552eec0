import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { create, path, put } from "../../api/client";
import { useResource } from "../../api/resource";
import { may } from "../../api/session";
import type { InVhost, Policy } from "../../api/types";
import { settingNamed, type Subject } from "../../settings/known";
import { readSettings, SettingsField } from "../../settings/SettingsField";
import { Action } from "../../ui/Action";
import { type Choices, Input, NumberInput, Select, text } from "../../ui/fields";
import { Name } from "../../ui/links";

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

export function readPolicy(form: FormData): object {
  const [definition, target] = [readSettings(form, "policy"), text(form, "apply-to")];
  // The broker would accept such a policy, and apply it to no queue at all.
  const onlyFor = (subject: Subject): string | undefined =>
    Object.keys(definition)
      .map(settingNamed)
      .find((it) => it?.subjects.join() === subject)?.label;
  const [ofQueues, ofStreams] = [onlyFor("queue"), onlyFor("stream")];
  if (ofQueues && (ofStreams || target === "streams")) {
    throw new Error(`“${ofQueues}” is not for streams, which need a policy of their own.`);
  }
  if (ofStreams && target.endsWith("_queues"))
    throw new Error(`“${ofStreams}” is only for streams.`);
  const priority = Number(text(form, "priority"));
  return { pattern: text(form, "pattern"), "apply-to": target, priority, definition };
}

function Caution(): VNode {
  return (
    <p class="notice warn">
      It takes effect at once. A lower length limit or a shorter age drops messages that are
      waiting, unless the queue refuses new ones when full.
    </p>
  );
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
        required={!initial}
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
      <Caution />
    </>
  );
}

/** Arguments are fixed at the declaration, so one queue or exchange is changed by a policy of its own. */
export function ChangeSettings(props: {
  subject: Subject;
  of: InVhost & { type: string; policy?: string | null };
}): VNode | null {
  const {
    subject,
    of: { vhost, name, type, policy },
  } = props;
  const isAllowed = may("policymaker");
  const current = useResource<Policy>(
    isAllowed && policy ? policyPath({ vhost, name: policy }, false) : null,
  ).data;
  if (!isAllowed) return null;
  const pattern = `^${name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$`;
  // Only a policy that names the queue's type applies with any of the settings that are offered.
  const target = { exchange: "exchanges", stream: "streams", queue: `${type}_queues` }[subject];
  const isOwn = current?.pattern === pattern && [target, "queues"].includes(current["apply-to"]);
  const own = isOwn ? current : undefined;
  const save = async (form: FormData): Promise<string> => {
    const priority = own?.priority ?? (current ? current.priority + 1 : 0);
    const body = {
      pattern,
      "apply-to": target,
      priority,
      definition: readSettings(form, "policy"),
    };
    if (own) await put(policyPath(own, false), body);
    else await create(policyPath({ vhost, name: text(form, "name") }, false), body);
    return "The settings are changed.";
  };
  return (
    <Action
      label="Change settings"
      title={`Change the settings of ${name}`}
      submit="Save"
      disabled={!!policy && current?.name !== policy}
      onSubmit={save}
    >
      <p>
        Arguments cannot change, so this saves a policy for this {subject} alone. Where an argument
        says otherwise, the lower number or else the argument usually holds.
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
      {!own && <Input label="Name of the policy" name="name" initial={name} required />}
      <SettingsField use="policy" subjects={[subject]} initial={current?.definition} />
      {subject !== "exchange" && <Caution />}
    </Action>
  );
}
