import type { VNode } from "preact";
import { path } from "../../api/client";
import type { InVhost } from "../../api/types";
import { duration } from "../../format";
import { countColumn } from "../../ui/columns";
import { ChannelLink, Name } from "../../ui/links";
import { Empty, Section } from "../../ui/Page";
import { PagedTable } from "../../ui/Table";

interface Holder {
  kind: "consumer" | "cancelled_consumer" | "get";
  consumer_tag: string | null;
  messages_unacknowledged: number;
  idle_seconds: number;
  channel_details: { name: string; user: string };
}

const who = ({ kind, consumer_tag: tag }: Holder): string =>
  tag ?? (kind === "get" ? "(basic.get)" : "(a cancelled consumer)");

export function Holders({ vhost, name }: InVhost): VNode {
  return (
    <Section title="Who holds the unacked messages">
      <PagedTable<Holder>
        path={path`/queues/${vhost}/${name}/holders`}
        prefix="holders-"
        filterHint="Filter by tag or channel"
        keyOf={(holder) => [holder.channel_details.name, who(holder)]}
        empty={<Empty title="They are on their way to a client, or back" />}
        columns={[
          {
            title: "Consumer",
            sort: "consumer_tag",
            cell: (holder) => <Name text={who(holder)} />,
          },
          {
            title: "Channel",
            style: "minor",
            cell: (holder) => <ChannelLink {...holder.channel_details} />,
          },
          countColumn("Unacked", "messages_unacknowledged", "number"),
          {
            title: "Has settled none for",
            sort: "idle_seconds",
            style: "number",
            cell: (holder) => duration(holder.idle_seconds * 1000),
          },
        ]}
      />
    </Section>
  );
}
