import type { VNode } from "preact";
import { call, path, put, remove, unchanged } from "../api/client";
import { useResource } from "../api/resource";
import { may } from "../api/session";
import type { Cluster, Group, Member } from "../api/types";
import { bytes, count, counted } from "../format";
import { Action } from "../ui/Action";
import { Input, NumberInput, text } from "../ui/fields";
import { Name, NodeLink } from "../ui/links";
import { Badge, Empty, Loaded, Page, Section, State, Tiles } from "../ui/Page";
import { Table } from "../ui/Table";
import { NodeTable } from "./Nodes";

function Replica({ of, node }: { of: Group; node: string }): VNode {
  const replica = of.replicas.find((replica) => replica.node === node);
  if (!replica) return <span class="muted">–</span>;
  if (!replica.is_reachable) return <Badge tone="bad">unreachable</Badge>;
  if (replica.role === "leader") return <Badge tone="good">leader</Badge>;
  return (
    <span class="badges">
      {replica.role === "learner" ? <Badge tone="warn">filling</Badge> : <Badge>mirror</Badge>}
      <span class="muted">
        {replica.lag === null ? "lag unknown" : `lag ${count(replica.lag)}`}
      </span>
    </span>
  );
}

function MemberActions({ member: { name, state } }: { member: Member }): VNode {
  const drain = path`/cluster/nodes/${name}/drain`;
  return (
    <>
      {state.startsWith("drain") ? (
        <Action label="Revive" title={`Revive ${name}`} look="small" onSubmit={() => remove(drain)}>
          <p>It takes clients and leads shards again.</p>
        </Action>
      ) : (
        <Action
          label="Drain"
          title={`Drain ${name}?`}
          look="small"
          isDestructive
          onSubmit={() => put(drain)}
        >
          <p>
            It hands over the shards that it leads, and closes its clients’ connections. Their
            exclusive queues are lost. It keeps its mirrors, and serves again when it is revived or
            restarted.
          </p>
        </Action>
      )}
      <Action
        label="Remove"
        title={`Remove ${name}?`}
        look="small"
        isDestructive
        onSubmit={() => remove(path`/cluster/nodes/${name}`)}
      >
        <p>
          Its mirrors move to the other nodes, and the queues that are not durable and live on it
          are lost. With fewer nodes the cluster survives fewer failures. The node can return only
          with an empty data folder.
        </p>
      </Action>
    </>
  );
}

function ClusterActions({ replicas }: Cluster): VNode {
  const join = (form: FormData): Promise<void> =>
    put(path`/cluster/nodes/${text(form, "name")}`, { address: text(form, "address") });
  const rebalance = async (form: FormData): Promise<void> => {
    await unchanged<Cluster>("/cluster", replicas, (cluster) => cluster.replicas);
    await call("POST", "/cluster/rebalance", {
      body: { replicas: Number(text(form, "replicas")) },
    });
  };
  return (
    <>
      <Action label="Rebalance" onSubmit={rebalance}>
        <NumberInput
          label="Copies of each shard"
          name="replicas"
          initial={replicas}
          min={1}
          required
          help="The copies are spread evenly over the nodes. Fewer survive fewer failures. A node holds at most one."
        />
      </Action>
      <Action label="Add node" onSubmit={join}>
        <Input label="Name" name="name" required help="As the new node was started with." />
        <Input
          label="Address"
          name="address"
          required
          help="The host and port on which it listens for other nodes."
        />
      </Action>
    </>
  );
}

function Mirrors({ nodes, groups, copies }: Cluster): VNode {
  return (
    <>
      <Section title="Members">
        <Table
          rows={nodes}
          keyOf={(member) => [member.name]}
          columns={[
            { title: "Node", cell: (member) => <NodeLink name={member.name} /> },
            {
              title: "State",
              cell: (member) => (
                <>
                  <State name={member.state} /> {member.problem}
                </>
              ),
            },
            { title: "Address", style: "minor", cell: (member) => member.address },
            {
              title: "Leads",
              style: "minor number",
              cell: (member) => counted(member.leaders, "shard"),
            },
            {
              title: "Holds",
              style: "minor number",
              cell: (member) => counted(member.replicas, "shard"),
            },
            may("administrator") && {
              title: "Actions",
              style: "buttons",
              cell: (member) => <MemberActions member={member} />,
            },
          ]}
        />
      </Section>
      {copies.length > 0 && (
        <Section title="Copies under way">
          <Table
            rows={copies}
            keyOf={(copy) => [copy.group, copy.to]}
            columns={[
              { title: "Shard", cell: (copy) => copy.group },
              { title: "From", cell: (copy) => <NodeLink name={copy.from} /> },
              { title: "To", cell: (copy) => <NodeLink name={copy.to} /> },
              {
                title: "Sent",
                cell: (copy) => (
                  <>
                    <progress value={copy.sent_bytes} max={copy.estimated_bytes} />{" "}
                    {bytes(copy.sent_bytes)} of about {bytes(copy.estimated_bytes)}
                  </>
                ),
              },
            ]}
          />
        </Section>
      )}
      <Section
        title="Shards"
        actions={<span class="muted">Lag is in log entries behind the leader</span>}
      >
        <Table
          rows={groups}
          keyOf={(group) => [group.name]}
          columns={[
            { title: "Shard", cell: (group) => group.name },
            ...nodes.map(({ name }) => ({
              title: name,
              cell: (group: Group) => <Replica of={group} node={name} />,
            })),
            { title: "Term", style: "minor number", cell: (group) => count(group.term) },
            {
              title: "Can lose",
              style: "number",
              cell: (group) =>
                group.tolerates_losses < 0 ? (
                  <Badge tone="bad">no majority</Badge>
                ) : (
                  counted(group.tolerates_losses, "node")
                ),
            },
          ]}
        />
      </Section>
    </>
  );
}

/** A cluster may be set to want more copies than it has nodes. */
function copiesText({ groups, replicas: wanted }: Cluster): string {
  const fewest = Math.min(wanted, ...groups.map((group) => group.replicas.length));
  return fewest < wanted ? `${count(fewest)} of ${count(wanted)} wanted` : count(fewest);
}

export function ClusterPage(): VNode {
  const resource = useResource<Cluster>("/cluster");
  const actions = resource.data?.id && may("administrator") && (
    <ClusterActions {...resource.data} />
  );
  return (
    <Page title="Cluster" actions={actions}>
      <Loaded from={resource}>
        {(cluster) => (
          <>
            {cluster.problems.map((problem) => (
              <p key={problem} class="notice bad">
                <Name text={problem} />
              </p>
            ))}
            <Tiles
              of={[
                [
                  "Nodes running",
                  `${cluster.nodes.filter((member) => member.state === "running").length} of ${cluster.nodes.length}`,
                ],
                ["Copies of each shard", copiesText(cluster)],
                [
                  "Can still lose",
                  (cluster.tolerates_losses ?? -1) < 0
                    ? "No majority"
                    : counted(cluster.tolerates_losses ?? 0, "node"),
                ],
                ["Leaders", cluster.is_balanced ? "Balanced" : "Moving"],
              ]}
            />
            {cluster.nodes[0]?.address ? (
              <Mirrors {...cluster} />
            ) : (
              <div class="card">
                <Empty title="This is a single node, so nothing is mirrored">
                  Start three nodes with <code>--peers</code> to keep every durable queue on all of
                  them.
                </Empty>
              </div>
            )}
            <Section title="Resources">
              <NodeTable />
            </Section>
          </>
        )}
      </Loaded>
    </Page>
  );
}
