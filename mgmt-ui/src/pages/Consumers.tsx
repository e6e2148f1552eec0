import type { VNode } from "preact";
import { listPath } from "../api/client";
import type { Consumer } from "../api/types";
import { count } from "../format";
import { useParameter } from "../route";
import { ChannelLink, Name, QueueLink, VhostLink } from "../ui/links";
import { Badges, Empty, Page, Section } from "../ui/Page";
import { type Column, Entries, PagedTable, Table, VhostFilter } from "../ui/Table";

const MAX_SHOWN = 100;

export function prefetch(limit: number): string {
  return limit ? count(limit) : "No limit";
}

const keyOf = (consumer: Consumer): string[] => [
  consumer.channel_details.name,
  consumer.consumer_tag,
];
const NONE = (
  <Empty title="No consumers">
    A client becomes one with <code>basic.consume</code>.
  </Empty>
);
const COLUMNS: Column<Consumer>[] = [
  { title: "Tag", sort: "consumer_tag", cell: (consumer) => <Name text={consumer.consumer_tag} /> },
  { title: "Queue", sort: "queue.name", cell: (consumer) => <QueueLink {...consumer.queue} /> },
  {
    title: "Vhost",
    sort: "queue.vhost",
    style: "minor",
    cell: (consumer) => <VhostLink name={consumer.queue.vhost} />,
  },
  {
    title: "Channel",
    sort: "channel_details.name",
    cell: (consumer) => <ChannelLink {...consumer.channel_details} />,
  },
  {
    title: "Features",
    style: "minor",
    cell: (consumer) => (
      <>
        <Badges
          of={{
            acks: consumer.ack_required,
            "no acks": !consumer.ack_required,
            exclusive: consumer.exclusive,
            active: consumer.activity_status === "single_active",
            standby: consumer.activity_status === "waiting",
          }}
        />
        <Entries of={consumer.arguments} />
      </>
    ),
  },
  {
    title: "Prefetch",
    sort: "prefetch_count",
    style: "minor number",
    cell: (consumer) => prefetch(consumer.prefetch_count),
  },
];

export function ConsumerSection({ of = [] }: { of?: Consumer[] }): VNode {
  const rest = of.length > MAX_SHOWN && (
    <a href="#/consumers">
      {MAX_SHOWN} of {count(of.length)} are shown here
    </a>
  );
  return (
    <Section title="Consumers" actions={rest}>
      <Table
        rows={of.slice(0, MAX_SHOWN)}
        keyOf={keyOf}
        empty={NONE}
        columns={COLUMNS.filter((column) => column.title !== "Vhost")}
      />
    </Section>
  );
}

export function Consumers(): VNode {
  return (
    <Page title="Consumers">
      <div class="card">
        <PagedTable
          path={listPath("/consumers", useParameter("vhost"))}
          keyOf={keyOf}
          columns={COLUMNS}
          empty={NONE}
          filterHint="Filter by tag or queue"
          tools={<VhostFilter />}
        />
      </div>
    </Page>
  );
}
