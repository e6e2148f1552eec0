import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { create, listPath, path } from "../api/client";
import { useResource } from "../api/resource";
import { useAnyRights, useRights } from "../api/rights";
import type { Exchange, InVhost } from "../api/types";
import { count, counted, yesNo } from "../format";
import { go, useParameter, withQuery } from "../route";
import { readSettings, SettingsField } from "../settings/SettingsField";
import { Action } from "../ui/Action";
import { rateColumn, VHOST_COLUMN } from "../ui/columns";
import { droppedLines } from "../ui/drops";
import { Check, type Choices, Input, Select, text, VhostSelect } from "../ui/fields";
import {
  ExchangeLink,
  exchangeTitle,
  Name,
  placeHref,
  PolicyLink,
  Breadcrumb,
  VhostOnPhone,
} from "../ui/links";
import { Badges, Empty, Facts, Loaded, Page, Section, Tabs } from "../ui/Page";
import { Entries, PagedTable, VhostFilter } from "../ui/Table";
import { Charts, TrendChart, useSampled } from "../ui/trends";
import { ChangeSettings, usePolicy } from "./admin/ChangeSettings";
import { BindingsFrom, BindingsTo } from "./Bindings";
import { Dependents, removeWithPolicy } from "./Dependents";
import { Publish } from "./Publish";

const ALTERNATE = "alternate-exchange";
const DELAYED = "x-delayed-message";
const TYPES: Choices = [
  ["direct", "Direct: by an equal routing key"],
  ["topic", "Topic: by a pattern of words"],
  ["fanout", "Fanout: to every binding"],
  ["headers", "Headers: by a message’s headers"],
  ["x-consistent-hash", "Consistent hash: to one binding, by a hash"],
  ["x-local-random", "Random: to one binding"],
];

function TypeFields(): VNode {
  const [type, setType] = useState("direct");
  return (
    <>
      <Select
        label="Type"
        name="type"
        choices={[...TYPES, [DELAYED, "Delayed: after the x-delay header"]]}
        onPick={setType}
      />
      {type === DELAYED && <Select label="Then routes as" name="delayed-type" choices={TYPES} />}
    </>
  );
}

async function add(form: FormData): Promise<string> {
  const [vhost, name] = [text(form, "vhost"), text(form, "name")];
  const delayed = form.has("delayed-type") && { "x-delayed-type": text(form, "delayed-type") };
  await create(path`/exchanges/${vhost}/${name}`, {
    type: text(form, "type"),
    durable: form.has("durable"),
    auto_delete: form.has("auto_delete"),
    internal: form.has("internal"),
    arguments: { ...delayed, ...readSettings(form, "argument") },
  });
  go(placeHref("exchange", { vhost, name }));
  return "The exchange is added.";
}

export function Exchanges(): VNode {
  const addition = useAnyRights().configure && (
    <Action label="Add exchange" look="solid" onSubmit={add}>
      <Input label="Name" name="name" required />
      <VhostSelect />
      <TypeFields />
      <Check label="Durable" name="durable" initial help="It outlives a restart." />
      <Check label="Auto-delete" name="auto_delete" help="It is deleted with its last binding." />
      <Check label="Internal" name="internal" help="Clients cannot publish to it." />
      <SettingsField use="argument" subjects={["exchange"]} />
    </Action>
  );
  return (
    <Page title="Exchanges" actions={addition}>
      <div class="card">
        <PagedTable<Exchange>
          path={listPath("/exchanges", useParameter("vhost"))}
          keyOf={(exchange) => [exchange.vhost, exchange.name]}
          tools={<VhostFilter />}
          empty={<Empty title="No exchanges">You have no permission in any vhost.</Empty>}
          columns={[
            {
              title: "Name",
              sort: "name",
              cell: (exchange) => (
                <>
                  <ExchangeLink {...exchange} />
                  <VhostOnPhone {...exchange} />
                </>
              ),
            },
            VHOST_COLUMN,
            { title: "Type", sort: "type", cell: (exchange) => exchange.type },
            {
              title: "Features",
              style: "minor",
              cell: (exchange) => (
                <Badges
                  of={{
                    transient: !exchange.durable,
                    "auto-delete": exchange.auto_delete,
                    internal: exchange.internal,
                    alternate: exchange.arguments[ALTERNATE],
                    policy: exchange.policy,
                  }}
                />
              ),
            },
            rateColumn("In", "publish_in", "number"),
            rateColumn("Out", "publish_out"),
          ]}
        />
      </div>
    </Page>
  );
}

function Actions(exchange: Exchange): VNode {
  const { vhost, name, messages_delayed: delayed } = exchange;
  const at = path`/exchanges/${vhost}/${name}`;
  const rights = useRights("exchange", exchange);
  const { own } = usePolicy("exchange", exchange);
  const destroy = async (form: FormData): Promise<string> => {
    const outcome = await removeWithPolicy(at, "exchange", form, own);
    go("#/exchanges");
    return outcome;
  };
  return (
    <>
      <a class="button" href={withQuery("#/topology", { vhost, exchange: name, via: name })}>
        Topology
      </a>
      <ChangeSettings subject="exchange" of={exchange} />
      {rights.configure && !name.startsWith("amq.") && (
        <Action
          label="Delete"
          title={`Delete ${name}?`}
          submit="Delete exchange"
          isDestructive
          onSubmit={destroy}
        >
          <p>
            All its bindings are deleted
            {exchange.type === DELAYED && (
              <b>
                , and every message that waits for its delay is lost
                {delayed !== undefined && ` (now ${counted(delayed, "message")})`}
              </b>
            )}
            . Queues keep their messages. Clients that publish to it get an error.
          </p>
          <Dependents at={at} policy={own} />
        </Action>
      )}
    </>
  );
}

function Summary(exchange: Exchange): VNode {
  const { vhost, name, policy } = exchange;
  const { current } = usePolicy("exchange", exchange);
  const alternate = exchange.arguments[ALTERNATE] ?? current?.definition[ALTERNATE];
  const isNamed = typeof alternate === "string" && alternate !== "";
  const found = useResource(isNamed ? path`/exchanges/${vhost}/${alternate}?columns=name` : null);
  return (
    <>
      {isNamed && found.error?.status === 404 && (
        <p class="notice bad">
          Its alternate exchange <Name text={alternate} /> does not exist, so what matches no
          binding is unroutable.
        </p>
      )}
      <Section title="Details">
        <Facts
          of={{
            Type: exchange.type,
            Durable: yesNo(exchange.durable),
            "Auto-delete": yesNo(exchange.auto_delete),
            Internal: yesNo(exchange.internal),
            Policy: policy && <PolicyLink vhost={vhost} name={policy} />,
            "Delayed messages":
              exchange.messages_delayed !== undefined && count(exchange.messages_delayed),
            Dropped: droppedLines(exchange.messages_dropped_by_reason),
            Arguments: Object.keys(exchange.arguments).length > 0 && (
              <Entries of={exchange.arguments} />
            ),
          }}
        />
      </Section>
      <Charts>
        <TrendChart
          title="Message rates"
          of={exchange.message_stats}
          isRate
          labels={{ publish_in: "In", publish_out: "Out, to queues" }}
        />
      </Charts>
      {name ? (
        <>
          <BindingsFrom vhost={vhost} name={name} />
          <BindingsTo vhost={vhost} name={name} kind="exchange" />
        </>
      ) : (
        <p class="notice">
          The default exchange leads to every queue, by its name as the routing key. It takes no
          bindings.
        </p>
      )}
    </>
  );
}

export function ExchangePage({ vhost, name, tab }: InVhost & { tab: string }): VNode {
  const resource = useResource<Exchange>(useSampled(path`/exchanges/${vhost}/${name}`));
  const { data } = resource;
  return (
    <Page
      title={exchangeTitle(data?.name ?? name)}
      above={<Breadcrumb list="exchanges" title="Exchanges" vhost={vhost} />}
      actions={data?.name && <Actions {...data} />}
    >
      <Loaded from={resource}>
        {(exchange) => (
          <>
            {!exchange.internal && (
              <Tabs
                base={placeHref("exchange", exchange)}
                current={tab}
                of={[
                  ["", "Overview"],
                  ["publish", "Publish"],
                ]}
              />
            )}
            {tab === "publish" ? (
              <Publish vhost={vhost} exchange={exchange.name} />
            ) : (
              <Summary {...exchange} />
            )}
          </>
        )}
      </Loaded>
    </Page>
  );
}
