import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import { call, listPath, path, remove } from "../api/client";
import { useAnyRights, useRights } from "../api/rights";
import type { Binding, InVhost, PlaceKind } from "../api/types";
import { useParameter } from "../route";
import { Action } from "../ui/Action";
import { VHOST_COLUMN } from "../ui/columns";
import { Input, NameInput, Select, text } from "../ui/fields";
import { ExchangeLink, Name, QueueLink, VhostOnPhone } from "../ui/links";
import { Badge, Empty, Facts, Page, Section } from "../ui/Page";
import { PairsField, readPairs } from "../ui/PairsField";
import { Entries, PagedTable, VhostFilter } from "../ui/Table";

type Ends = Pick<Binding, "vhost" | "source" | "destination" | "destination_type">;

function between({ vhost, source, destination, destination_type: kind }: Ends): string {
  return path`/bindings/${vhost}/e/${source}/${kind === "queue" ? "q" : "e"}/${destination}`;
}

function Unbind(binding: Binding): VNode {
  const unbind = async (): Promise<string> => {
    await remove(between(binding) + path`/${binding.properties_key}`);
    return "The binding is removed.";
  };
  return (
    <Action
      label="Unbind"
      title="Remove this binding?"
      look="small"
      isDestructive
      onSubmit={unbind}
    >
      <Facts
        of={{
          From: <Name text={binding.source} />,
          To: <Name text={binding.destination} />,
          Vhost: <Name text={binding.vhost} />,
          Key: binding.routing_key && <Name text={binding.routing_key} />,
        }}
      />
      <Entries of={binding.arguments} />
      <p>
        Messages that then match no binding are dropped, or returned. An auto-delete exchange is
        deleted with its last binding.
      </p>
    </Action>
  );
}

function BindingTable(props: {
  path: string;
  prefix?: string;
  isAll?: boolean;
  mayUnbind: boolean;
  empty: ComponentChildren;
}): VNode {
  return (
    <PagedTable<Binding>
      {...props}
      keyOf={(binding) => [
        binding.vhost,
        binding.source,
        binding.destination_type,
        binding.destination,
        binding.properties_key,
      ]}
      filterHint="Filter by either end or key"
      tools={props.isAll && <VhostFilter />}
      columns={[
        {
          title: "From",
          sort: "source",
          cell: (binding) => (
            <>
              <ExchangeLink vhost={binding.vhost} name={binding.source} />
              {props.isAll && <VhostOnPhone {...binding} />}
            </>
          ),
        },
        {
          title: "To",
          sort: "destination",
          cell: ({ vhost, destination: name, destination_type: kind }) =>
            kind === "queue" ? (
              <QueueLink {...{ vhost, name }} />
            ) : (
              <>
                <ExchangeLink {...{ vhost, name }} /> <Badge>exchange</Badge>
              </>
            ),
        },
        {
          title: "Key",
          sort: "routing_key",
          cell: (binding) => (
            <>
              <code>
                <Name text={binding.routing_key} />
              </code>
              <Entries of={binding.arguments} />
            </>
          ),
        },
        !!props.isAll && VHOST_COLUMN,
        props.mayUnbind && {
          title: "Actions",
          style: "buttons",
          cell: (binding) => binding.source && <Unbind {...binding} />,
        },
      ]}
    />
  );
}

function DestinationFields({ vhost }: { vhost: string }): VNode {
  const [kind, setKind] = useState("queue");
  return (
    <>
      <Select
        label="Kind of destination"
        name="kind"
        choices={[
          ["queue", "Queue or stream"],
          ["exchange", "Exchange"],
        ]}
        onPick={setKind}
      />
      <NameInput label={`To ${kind}`} name="other" required list={listPath(`/${kind}s`, vhost)} />
    </>
  );
}

function Bind(props: {
  ends: (other: string, form: FormData) => Ends;
  children: ComponentChildren;
}): VNode {
  const bind = async (form: FormData): Promise<string> => {
    const body = { routing_key: text(form, "key"), arguments: readPairs(form, "arguments") };
    const at = between(props.ends(text(form, "other"), form));
    const count = async (): Promise<number> => (await call<Binding[]>("GET", at)).length;
    // If an end is missing, the request to bind says which.
    const before = await count().catch(() => 0);
    await call("POST", at, { body });
    return (await count()) > before ? "The binding is added." : "The binding exists already.";
  };
  return (
    <Action label="Add binding" onSubmit={bind}>
      {props.children}
      <Input
        label="Routing key"
        name="key"
        help="For a topic exchange, * stands for one word and # for any number. For a consistent hash it is a weight."
      />
      <PairsField name="arguments" noun="argument" />
    </Action>
  );
}

export function BindingsTo({ vhost, name, kind }: InVhost & { kind: PlaceKind }): VNode {
  const list =
    kind === "queue"
      ? path`/queues/${vhost}/${name}/bindings`
      : path`/exchanges/${vhost}/${name}/bindings/destination`;
  const bind = useRights(kind, { vhost, name }).write && (
    <Bind ends={(source) => ({ vhost, source, destination: name, destination_type: kind })}>
      <NameInput label="From exchange" name="other" required list={path`/exchanges/${vhost}`} />
    </Bind>
  );
  return (
    <Section title="Incoming bindings" actions={bind}>
      <BindingTable
        mayUnbind={!!bind}
        path={list}
        prefix="in-"
        empty={<Empty title="No exchange leads here">Clients publish to it directly.</Empty>}
      />
    </Section>
  );
}

export function BindingsFrom({ vhost, name }: InVhost): VNode {
  const bind = useRights("exchange", { vhost, name }).read && (
    <Bind
      ends={(destination, form) => ({
        vhost,
        source: name,
        destination,
        destination_type: text(form, "kind") as PlaceKind,
      })}
    >
      <DestinationFields vhost={vhost} />
    </Bind>
  );
  return (
    <Section title="Outgoing bindings" actions={bind}>
      <BindingTable
        mayUnbind={!!bind}
        path={path`/exchanges/${vhost}/${name}/bindings/source`}
        empty={
          <Empty title="It leads nowhere">
            Without a binding or an alternate exchange, all that is published here is unroutable.
          </Empty>
        }
      />
    </Section>
  );
}

export function AllBindings(): VNode {
  const { read, write } = useAnyRights(useParameter("vhost"));
  return (
    <Page title="Bindings">
      <div class="card">
        <BindingTable
          isAll
          mayUnbind={!!read && !!write}
          path={`${listPath("/bindings", useParameter("vhost"))}?explicit=true`}
          empty={<Empty title="No bindings">Add one on the page of an exchange or a queue.</Empty>}
        />
      </div>
    </Page>
  );
}
