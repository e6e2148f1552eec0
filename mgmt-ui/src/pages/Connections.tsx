import type { VNode } from "preact";
import { call, path } from "../api/client";
import { useResource } from "../api/resource";
import { may, user } from "../api/session";
import type { Connection } from "../api/types";
import { byteRate, bytes, count, counted, moment } from "../format";
import { go, useParameter } from "../route";
import { Action } from "../ui/Action";
import { countColumn, VHOST_COLUMN } from "../ui/columns";
import { Input, text } from "../ui/fields";
import { ConnectionLink, NodeLink, Breadcrumb, UserLink } from "../ui/links";
import { Badges, Empty, Facts, Loaded, Page, Section, State } from "../ui/Page";
import { Entries, PagedTable, VhostFilter } from "../ui/Table";
import { Charts, DataChart, useSampled } from "../ui/trends";
import { ChannelTable } from "./Channels";

export function Connections(): VNode {
  const vhost = useParameter("vhost");
  return (
    <Page title="Connections">
      <div class="card">
        <PagedTable<Connection>
          path={vhost ? path`/vhosts/${vhost}/connections` : "/connections"}
          keyOf={(connection) => [connection.name]}
          filterHint="Filter by name, address or user"
          tools={<VhostFilter />}
          empty={
            <Empty title="No connections">
              {may("monitoring")
                ? "Clients appear here once they have logged in."
                : "You see only your own."}
            </Empty>
          }
          columns={[
            {
              title: "Connection",
              sort: "user_provided_name",
              cell: (connection) => (
                <>
                  <ConnectionLink
                    name={connection.name}
                    text={connection.user_provided_name || undefined}
                  />
                  {connection.user_provided_name && <small>{connection.name}</small>}
                </>
              ),
            },
            VHOST_COLUMN,
            {
              title: "User",
              sort: "user",
              style: "minor",
              cell: (connection) => <UserLink name={connection.user} />,
            },
            {
              title: "State",
              sort: "state",
              cell: (connection) => (
                <>
                  <State name={connection.state} /> <Badges of={{ TLS: connection.ssl }} />
                </>
              ),
            },
            countColumn("Channels", "channels"),
            {
              title: "From client",
              sort: "recv_oct_details.rate",
              style: "number",
              cell: (connection) => byteRate(connection.recv_oct_details?.rate),
            },
            {
              title: "To client",
              sort: "send_oct_details.rate",
              style: "minor number",
              cell: (connection) => byteRate(connection.send_oct_details?.rate),
            },
            {
              title: "Since",
              sort: "connected_at",
              style: "minor number",
              cell: (connection) => moment(connection.connected_at),
            },
          ]}
        />
      </div>
    </Page>
  );
}

function Close({ name, channels }: Connection): VNode {
  const close = async (form: FormData): Promise<string> => {
    // A header holds bytes, each as one character.
    const reason = String.fromCharCode(...new TextEncoder().encode(text(form, "reason")));
    await call("DELETE", path`/connections/${name}`, { headers: { "x-reason": reason } });
    go("#/connections");
    return "The connection is closed.";
  };
  return (
    <Action label="Close connection" title="Close this connection?" isDestructive onSubmit={close}>
      <p>
        Its exclusive queues are deleted with their messages, and so are auto-delete queues that
        lose their last consumer. What is unacked on its {counted(channels, "channel")} is requeued.
        The client may well connect again.
      </p>
      <Input
        label="Reason"
        name="reason"
        initial="Closed from the console"
        help="The client is told."
      />
    </Action>
  );
}

function Details(connection: Connection): VNode {
  return (
    <Section title="Details">
      <Facts
        of={{
          State: <State name={connection.state} />,
          Address: connection.name,
          User: <UserLink name={connection.user} />,
          Node: <NodeLink name={connection.node} />,
          Since: moment(connection.connected_at),
          Protocol: connection.protocol,
          "Logged in by": connection.auth_mechanism,
          Heartbeat: connection.timeout ? `${connection.timeout} s` : "None",
          "Largest frame": bytes(connection.frame_max),
          "Most channels": count(connection.channel_max),
          "Waiting to be sent": bytes(connection.send_pend),
          TLS: connection.ssl ? `${connection.ssl_protocol}, ${connection.ssl_cipher}` : "No",
          "Certificate of": connection.peer_cert_subject,
          "Issued by": connection.peer_cert_issuer,
          Valid: connection.peer_cert_validity,
        }}
      />
    </Section>
  );
}

export function ConnectionPage({ name }: { name: string }): VNode {
  const resource = useResource<Connection>(useSampled(path`/connections/${name}`));
  const { data } = resource;
  const mayClose = may("administrator") || data?.user === user.value?.name;
  return (
    <Page
      title={data?.user_provided_name || name}
      above={<Breadcrumb list="connections" title="Connections" vhost={data?.vhost} />}
      actions={data && mayClose && <Close {...data} />}
    >
      <Loaded from={resource}>
        {(connection) => (
          <>
            <Details {...connection} />
            <Charts>
              <DataChart of={connection} />
            </Charts>
            <Section title="Channels">
              <ChannelTable path={path`/connections/${name}/channels`} />
            </Section>
            <Section title="Client properties">
              <Entries of={connection.client_properties} />
            </Section>
          </>
        )}
      </Loaded>
    </Page>
  );
}
