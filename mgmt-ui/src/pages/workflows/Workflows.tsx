import type { VNode } from "preact";
import { path } from "../../api/client";
import { useResource, useVhostNames } from "../../api/resource";
import type { Paged } from "../../api/types";
import { count, duration, moment } from "../../format";
import { go, href, useParameter, withQuery } from "../../route";
import { Input, Select, text } from "../../ui/fields";
import { Name } from "../../ui/links";
import { Empty, Loaded, Page, Section } from "../../ui/Page";
import { Table } from "../../ui/Table";
import { Outcome } from "./InstancePage";
import { STREAM_PREFIX, useRecent } from "./records";

function InstanceLink({ vhost, id }: { vhost: string; id: string }): VNode {
  return (
    <a href={href`/workflows/${vhost}/${id}`}>
      <Name text={id} />
    </a>
  );
}

/** Each has a stream, however long ago it started. */
function Running({ vhost }: { vhost: string }): VNode {
  const query = {
    page: 1,
    page_size: 50,
    name: "^flow\\.instance\\.",
    use_regex: "true",
    columns: "name,messages",
  };
  const streams = useResource<Paged<{ name: string; messages?: number }>>(
    withQuery(path`/queues/${vhost}`, query),
  );
  return (
    <Section title="Running">
      <Loaded from={streams}>
        {({ items, filtered_count }) => (
          <>
            <Table
              rows={items}
              keyOf={(it) => [it.name]}
              empty={<Empty title="No instance is running" />}
              columns={[
                {
                  title: "Instance",
                  cell: (it) => (
                    <InstanceLink vhost={vhost} id={it.name.slice(STREAM_PREFIX.length)} />
                  ),
                },
                { title: "Events", style: "number", cell: (it) => count(it.messages) },
              ]}
            />
            {filtered_count > items.length && (
              <p class="muted">
                These are {items.length} of {count(filtered_count)}.
              </p>
            )}
          </>
        )}
      </Loaded>
    </Section>
  );
}

function Instances({ vhost }: { vhost: string }): VNode {
  const recent = useRecent(vhost);
  if (recent.error?.status === 404)
    return (
      <Empty title="No workflows in this vhost">
        Start a peer with <code>lebre flow peer</code>, and a process with{" "}
        <code>lebre flow run</code>.
      </Empty>
    );
  const open = (event: SubmitEvent & { currentTarget: HTMLFormElement }): void => {
    event.preventDefault();
    const id = text(new FormData(event.currentTarget), "id").trim();
    if (id) go(href`/workflows/${vhost}/${id}`);
  };
  return (
    <>
      <Running vhost={vhost} />
      <Section
        title="Recent"
        actions={
          <form onSubmit={open}>
            <Input label="Open an id" name="id" />
          </form>
        }
      >
        <Loaded from={recent}>
          {(rows) => (
            <Table
              rows={rows}
              keyOf={(it) => [it.id]}
              empty={<Empty title="None has started lately" />}
              columns={[
                { title: "Instance", cell: (it) => <InstanceLink vhost={vhost} id={it.id} /> },
                { title: "Process", cell: (it) => <Name text={it.process} /> },
                { title: "State", cell: (it) => <Outcome of={it.ending} /> },
                { title: "Started", style: "minor", cell: (it) => moment(it.started_at) },
                {
                  title: "Took",
                  style: "minor number",
                  cell: (it) => it.ended_at && duration(it.ended_at - it.started_at),
                },
              ]}
            />
          )}
        </Loaded>
      </Section>
    </>
  );
}

export function PageOfVhost(props: {
  title: string;
  at: string;
  children: (vhost: string) => VNode;
}): VNode {
  const names = useVhostNames();
  const vhost = useParameter("vhost") || names?.[0];
  const pick = (vhost: string): void => go(withQuery(props.at, { vhost }));
  return (
    <Page
      title={props.title}
      actions={vhost && <Select label="Vhost" choices={names ?? []} value={vhost} onPick={pick} />}
    >
      {vhost
        ? props.children(vhost)
        : names && <Empty title="No vhost">You have no permission in any.</Empty>}
    </Page>
  );
}

export function Workflows(): VNode {
  return (
    <PageOfVhost title="Workflows" at="#/workflows">
      {(vhost) => <Instances key={vhost} vhost={vhost} />}
    </PageOfVhost>
  );
}
