import type { VNode } from "preact";
import { path } from "../api/client";
import { useResource } from "../api/resource";
import type { Channel } from "../api/types";
import { count, rate } from "../format";
import { useParameter } from "../route";
import { countColumn, rateColumn, VHOST_COLUMN } from "../ui/columns";
import { ChannelLink, ConnectionLink, NodeLink, Breadcrumb, UserLink } from "../ui/links";
import { Badges, Empty, Facts, Loaded, Page, Section, State } from "../ui/Page";
import { PagedTable, VhostFilter } from "../ui/Table";
import { Charts, RateChart, useSampled } from "../ui/trends";
import { ConsumerSection, prefetch } from "./Consumers";

export function ChannelTable(props: { path: string; isAll?: boolean }): VNode {
  return (
    <PagedTable<Channel>
      path={props.path}
      keyOf={(channel) => [channel.name]}
      tools={props.isAll && <VhostFilter />}
      empty={
        <Empty title="No channels">
          A client opens one on its connection to publish or consume.
        </Empty>
      }
      columns={[
        { title: "Channel", sort: "name", cell: (channel) => <ChannelLink {...channel} /> },
        !!props.isAll && VHOST_COLUMN,
        !!props.isAll && {
          title: "User",
          sort: "user",
          style: "minor",
          cell: (channel) => <UserLink name={channel.user} />,
        },
        {
          title: "Mode",
          style: "minor",
          cell: (channel) => (
            <Badges
              of={{
                confirms: channel.confirm,
                transactions: channel.transactional,
                "held back": channel.state === "flow",
              }}
            />
          ),
        },
        {
          title: "Prefetch",
          sort: "prefetch_count",
          style: "minor number",
          cell: (channel) => prefetch(channel.prefetch_count),
        },
        countColumn("Unacked", "messages_held", "number"),
        rateColumn("Published", "publish", "number"),
        {
          title: "Unroutable",
          sort: "message_stats.drop_unroutable_details.rate",
          style: "minor number",
          cell: ({ message_stats: it }) =>
            rate(
              (it?.drop_unroutable_details?.rate ?? 0) + (it?.return_unroutable_details?.rate ?? 0),
            ),
        },
        rateColumn("Delivered", "deliver_get"),
      ]}
    />
  );
}

export function Channels(): VNode {
  const vhost = useParameter("vhost");
  return (
    <Page title="Channels">
      <div class="card">
        <ChannelTable isAll path={vhost ? path`/vhosts/${vhost}/channels` : "/channels"} />
      </div>
    </Page>
  );
}

export function ChannelPage({ name }: { name: string }): VNode {
  const resource = useResource<Channel>(useSampled(path`/channels/${name}`));
  return (
    <Page
      title={name}
      above={<Breadcrumb list="channels" title="Channels" vhost={resource.data?.vhost} />}
    >
      <Loaded from={resource}>
        {(channel) => (
          <>
            <Section title="Details">
              <Facts
                of={{
                  State: <State name={channel.state} />,
                  Connection: <ConnectionLink name={channel.connection_details.name} />,
                  User: <UserLink name={channel.user} />,
                  Node: <NodeLink name={channel.node} />,
                  "Prefetch of a consumer": prefetch(channel.prefetch_count),
                  "Prefetch of the channel": prefetch(channel.global_prefetch_count),
                  Unacked: count(channel.messages_held),
                  "Unacked, of streams and deleted queues":
                    channel.messages_unacknowledged > channel.messages_held &&
                    count(channel.messages_unacknowledged - channel.messages_held),
                  Unconfirmed: channel.confirm
                    ? count(channel.messages_unconfirmed)
                    : "Confirms are off",
                  "Uncommitted messages":
                    channel.transactional && count(channel.messages_uncommitted),
                  "Uncommitted acks": channel.transactional && count(channel.acks_uncommitted),
                }}
              />
            </Section>
            <Charts>
              <RateChart of={channel.message_stats} />
            </Charts>
            <ConsumerSection of={channel.consumer_details} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
