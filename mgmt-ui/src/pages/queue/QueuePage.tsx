import type { VNode } from "preact";
import { path } from "../../api/client";
import { useResource } from "../../api/resource";
import type { InVhost, Queue } from "../../api/types";
import { bytes, count, moment } from "../../format";
import { droppedLines } from "../../ui/drops";
import { ConnectionLink, NodeLink, placeHref, PolicyLink, Breadcrumb } from "../../ui/links";
import { Badge, Facts, Loaded, Page, Section, State, Tabs, Tiles } from "../../ui/Page";
import { Charts, DepthChart, RateChart, useSampled } from "../../ui/trends";
import { BindingsTo } from "../Bindings";
import { ConsumerSection } from "../Consumers";
import { Publish } from "../Publish";
import { Browser } from "./Browser";
import { Holders } from "./Holders";
import { QueueActions } from "./QueueActions";
import { Features, stateOf } from "./Queues";
import { MissingExchange, Settings } from "./Settings";

const TABS: [string, string][] = [
  ["", "Overview"],
  ["messages", "Messages"],
  ["bindings", "Bindings"],
  ["settings", "Settings"],
  ["publish", "Publish"],
];

function Summary({ queue }: { queue: Queue }): VNode {
  const { vhost, policy, operator_policy: cap, owner_pid_details: owner } = queue;
  const mirrors = queue.members?.filter((node) => node !== queue.node) ?? [];
  const mirror = (name: string): VNode => (
    <div key={name}>
      <NodeLink name={name} /> {!queue.online?.includes(name) && <Badge tone="bad">offline</Badge>}
    </div>
  );
  return (
    <>
      <Tiles
        of={[
          [
            queue.type === "stream" ? "Kept" : "Ready",
            count(queue.messages_ready),
            `${placeHref("queue", queue)}/messages`,
          ],
          ["Unacked", count(queue.messages_unacknowledged)],
          ["Consumers", count(queue.consumers)],
          ["Size of bodies", bytes(queue.message_bytes)],
        ]}
      />
      {queue.type !== "stream" && !!queue.messages_unacknowledged && <Holders {...queue} />}
      <Charts>
        <RateChart of={queue.message_stats} isQueue />
        <DepthChart of={queue} />
      </Charts>
      <Section title="Details">
        <Facts
          of={{
            State: <State name={stateOf(queue)} />,
            Features: <Features queue={queue} />,
            Policy: policy && <PolicyLink vhost={vhost} name={policy} />,
            "Operator policy": cap && <PolicyLink vhost={vhost} name={cap} isOperators />,
            [mirrors.length ? "Leader" : "Node"]: <NodeLink name={queue.node} />,
            Mirrors: mirrors.length > 0 && mirrors.map(mirror),
            "Exclusive to": owner && <ConnectionLink name={owner.name} />,
            "Persistent messages": count(queue.messages_persistent),
            "Dead letters under way": !!queue.messages_dlx && count(queue.messages_dlx),
            "Waiting for a retry": !!queue.messages_delayed && count(queue.messages_delayed),
            Dropped: droppedLines(queue.messages_dropped_by_reason),
            "Bodies in memory": bytes(queue.memory),
            "Idle since": queue.idle_since && moment(queue.idle_since),
          }}
        />
      </Section>
      <ConsumerSection of={queue.consumer_details} />
    </>
  );
}

function Tab({ queue, tab }: { queue: Queue; tab: string }): VNode {
  const { vhost, name } = queue;
  switch (tab) {
    case "messages":
      return <Browser queue={queue} />;
    case "bindings":
      return <BindingsTo vhost={vhost} name={name} kind="queue" />;
    case "settings":
      return <Settings queue={queue} />;
    case "publish":
      return <Publish vhost={vhost} exchange="" queue={name} />;
    default:
      return <Summary queue={queue} />;
  }
}

export function QueuePage({ vhost, name, tab }: InVhost & { tab: string }): VNode {
  const resource = useResource<Queue>(useSampled(path`/queues/${vhost}/${name}`));
  return (
    <Page
      title={name}
      above={<Breadcrumb list="queues" title="Queues" vhost={vhost} />}
      actions={resource.data && <QueueActions queue={resource.data} />}
    >
      <Loaded from={resource}>
        {(queue) => (
          <>
            {queue.state === "down" && (
              <p class="notice bad">This queue is down: no node that serves it answers.</p>
            )}
            {queue.paused && (
              <p class="notice warn">This queue is paused. It takes messages, and delivers none.</p>
            )}
            <MissingExchange {...queue} />
            <Tabs base={placeHref("queue", queue)} current={tab} of={TABS} />
            <Tab queue={queue} tab={tab} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
