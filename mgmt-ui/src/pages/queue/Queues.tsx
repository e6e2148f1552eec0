import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { create, listPath, path } from "../../api/client";
import { useAnyRights } from "../../api/rights";
import type { Queue } from "../../api/types";
import { go, useParameter } from "../../route";
import { readSettings, SettingsField } from "../../settings/SettingsField";
import { Action } from "../../ui/Action";
import { countColumn, rateColumn, VHOST_COLUMN } from "../../ui/columns";
import { Check, type Choices, Input, Select, text, VhostSelect } from "../../ui/fields";
import { placeHref, QueueLink, VhostOnPhone } from "../../ui/links";
import { Badges, Empty, Page, State } from "../../ui/Page";
import { PagedTable, VhostFilter } from "../../ui/Table";

const TYPES: Choices = [
  ["", "The vhost’s default"],
  ["classic", "Classic"],
  ["quorum", "Quorum: keeps every message on disk"],
  ["stream", "Stream: reading removes nothing"],
];

export function stateOf(queue: Queue): string {
  return queue.state === "running" && queue.paused ? "paused" : queue.state;
}

export function Features({ queue }: { queue: Queue }): VNode {
  const has = (name: string): boolean =>
    `x-${name}` in queue.arguments || name in queue.effective_policy_definition;
  return (
    <Badges
      of={{
        [queue.type]: true,
        transient: !queue.durable,
        exclusive: queue.exclusive,
        "auto-delete": queue.auto_delete,
        TTL: has("message-ttl") || has("max-age"),
        limit: has("max-length") || has("max-length-bytes"),
        "dead-letters": has("dead-letter-exchange"),
        priorities: has("max-priority"),
      }}
    />
  );
}

function QueueFields(): VNode {
  const [type, setType] = useState("");
  const isAlwaysDurable = type === "quorum" || type === "stream";
  return (
    <>
      <Input label="Name" name="name" required />
      <VhostSelect />
      <Select label="Type" name="type" choices={TYPES} onPick={setType} />
      {isAlwaysDurable ? (
        <input key="fixed" type="hidden" name="durable" />
      ) : (
        <>
          <Check
            label="Durable"
            name="durable"
            initial
            help="It outlives a restart, and a cluster mirrors it."
          />
          <Check
            label="Auto-delete"
            name="auto_delete"
            help="It is deleted when its last consumer leaves."
          />
        </>
      )}
      <SettingsField use="argument" subjects={[type === "stream" ? "stream" : "queue"]} />
    </>
  );
}

async function add(form: FormData): Promise<string> {
  const [vhost, name, type] = [text(form, "vhost"), text(form, "name"), text(form, "type")];
  await create(path`/queues/${vhost}/${name}`, {
    durable: form.has("durable"),
    auto_delete: form.has("auto_delete"),
    arguments: { "x-queue-type": type || undefined, ...readSettings(form, "argument") },
  });
  go(placeHref("queue", { vhost, name }));
  return "The queue is added.";
}

export function Queues(): VNode {
  const mayAdd = useAnyRights().configure;
  return (
    <Page
      title="Queues and streams"
      actions={
        mayAdd && (
          <Action label="Add queue" look="solid" onSubmit={add}>
            <QueueFields />
          </Action>
        )
      }
    >
      <div class="card">
        <PagedTable<Queue>
          path={listPath("/queues", useParameter("vhost"))}
          keyOf={(queue) => [queue.vhost, queue.name]}
          tools={<VhostFilter />}
          empty={<Empty title="No queues yet">Add one here, or let a client declare it.</Empty>}
          columns={[
            {
              title: "Name",
              sort: "name",
              cell: (queue) => (
                <>
                  <QueueLink {...queue} />{" "}
                  {stateOf(queue) !== "running" && <State name={stateOf(queue)} />}
                  <VhostOnPhone {...queue} />
                </>
              ),
            },
            VHOST_COLUMN,
            {
              title: "Features",
              sort: "type",
              style: "minor",
              cell: (queue) => <Features queue={queue} />,
            },
            countColumn("Ready", "messages_ready", "number"),
            countColumn("Unacked", "messages_unacknowledged", "number"),
            countColumn("Consumers", "consumers"),
            rateColumn("In", "publish"),
            rateColumn("Out", "deliver_get"),
          ]}
        />
      </div>
    </Page>
  );
}
