import type { VNode } from "preact";
import { path } from "../api/client";
import { useResource } from "../api/resource";
import type { BrokerNode, Overview } from "../api/types";
import { bytes, count, duration, yesNo } from "../format";
import { NodeLink, Breadcrumb } from "../ui/links";
import { Badge, Empty, Facts, Loaded, Page, Section, State } from "../ui/Page";
import { Table } from "../ui/Table";
import { Charts, TrendChart, useSampled } from "../ui/trends";

function NodeState({ node }: { node: BrokerNode }): VNode {
  return (
    <span class="badges">
      <State name={node.running ? (node.being_drained ? "drained" : "running") : "down"} />
      {node.mem_alarm && <Badge tone="bad">memory alarm</Badge>}
      {node.disk_free_alarm && <Badge tone="bad">disk alarm</Badge>}
    </span>
  );
}

function Usage(props: { used?: number; limit: number; format: (value?: number) => string }): VNode {
  const { used = 0, limit, format } = props;
  return (
    <div class="usage">
      <span>
        {format(used)} <span class="muted">of {format(limit)}</span>
      </span>
      <meter value={used} max={limit} high={limit * 0.8} optimum={0} aria-hidden />
    </div>
  );
}

export function NodeTable(): VNode {
  return (
    <Loaded from={useResource<BrokerNode[]>("/nodes")}>
      {(nodes) => (
        <Table
          rows={nodes}
          keyOf={(node) => [node.name]}
          columns={[
            { title: "Node", cell: (node) => <NodeLink name={node.name} /> },
            { title: "State", cell: (node) => <NodeState node={node} /> },
            {
              title: "Memory",
              cell: (node) =>
                node.running && (
                  <Usage used={node.mem_used} limit={node.mem_limit} format={bytes} />
                ),
            },
            {
              title: "Open files",
              style: "minor",
              cell: (node) =>
                node.running && <Usage used={node.fd_used} limit={node.fd_total} format={count} />,
            },
            { title: "Free disk", style: "minor number", cell: (node) => bytes(node.disk_free) },
            {
              title: "Up for",
              style: "minor number",
              cell: (node) => node.running && duration(node.uptime),
            },
          ]}
        />
      )}
    </Loaded>
  );
}

function Listeners({ node }: { node: string }): VNode {
  return (
    <Section title="Listeners">
      <Loaded from={useResource<Overview>("/overview?columns=listeners")}>
        {({ listeners = [] }) => (
          <Table
            rows={listeners.filter((listener) => listener.node === node)}
            keyOf={(listener) => [listener.ip_address, String(listener.port)]}
            columns={[
              { title: "Protocol", cell: (listener) => listener.protocol },
              { title: "Address", cell: (listener) => listener.ip_address },
              { title: "Port", cell: (listener) => listener.port },
              { title: "TLS", cell: (listener) => yesNo(listener.tls) },
            ]}
          />
        )}
      </Loaded>
    </Section>
  );
}

function RunningNode({ node }: { node: BrokerNode }): VNode {
  return (
    <>
      <Section title="Details">
        <Facts
          of={{
            State: <NodeState node={node} />,
            "Up for": duration(node.uptime),
            "Memory limit": bytes(node.mem_limit),
            "Least free disk": bytes(node.disk_free_limit),
            "Limit of open files": count(node.fd_total),
            Cores: node.processors,
            Process: node.os_pid,
            "Data folder": node.db_dir,
          }}
        />
      </Section>
      <Charts keepsADay>
        <TrendChart title="Memory" of={node} inBytes labels={{ mem_used: "Used" }} />
        <TrendChart title="Disk" of={node} inBytes labels={{ disk_free: "Free" }} />
        <TrendChart title="Files and sockets" of={node} labels={{ fd_used: "Open" }} />
        <TrendChart
          title="Connection churn"
          of={node}
          isRate
          labels={{ connection_created: "Opened", connection_closed: "Closed" }}
        />
        <TrendChart
          title="Channel churn"
          of={node}
          isRate
          labels={{ channel_created: "Opened", channel_closed: "Closed" }}
        />
        <TrendChart
          title="Queue churn"
          of={node}
          isRate
          labels={{ queue_created: "Created", queue_deleted: "Deleted" }}
        />
      </Charts>
      <Listeners node={node.name} />
    </>
  );
}

export function NodePage({ name }: { name: string }): VNode {
  return (
    <Page title={name} above={<Breadcrumb list="cluster" title="Cluster" />}>
      <Loaded from={useResource<BrokerNode>(useSampled(path`/nodes/${name}`))}>
        {(node) =>
          node.running ? (
            <RunningNode node={node} />
          ) : (
            <Empty title="This node is down">
              It does not answer the node that serves this page.
            </Empty>
          )
        }
      </Loaded>
    </Page>
  );
}
