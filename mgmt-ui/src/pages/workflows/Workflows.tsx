import { Fragment, type VNode } from "preact";
import { path } from "../../api/client";
import { useResource, useVhostNames } from "../../api/resource";
import { count, duration, moment } from "../../format";
import { go, href, pushParameters, setParameters, useParameter, withQuery } from "../../route";
import { type Choices, Select } from "../../ui/fields";
import { Name } from "../../ui/links";
import { Empty, Loaded, Page, Section } from "../../ui/Page";
import { Filter, PagedTable, Table } from "../../ui/Table";
import { Outcome } from "./InstancePage";
import type { Summary } from "./types";

const OUTCOMES: Choices = [["", "Any"], "completed", "failed", "cancelled"];
const NO_WORKFLOWS = (
  <Empty title="No workflows in this vhost">
    Start a peer with <code>lebre flow peer</code>, and a process with <code>lebre flow run</code>.
  </Empty>
);

function InstanceLink({ vhost, id }: { vhost: string; id: string }): VNode {
  return (
    <a href={href`/workflows/${vhost}/${id}`}>
      <Name text={id} />
    </a>
  );
}

function Running({ vhost }: { vhost: string }): VNode {
  return (
    <Section title="Running">
      <PagedTable<{ id: string; process?: string; started_at?: number; events?: number }>
        path={path`/workflows/${vhost}/running`}
        prefix="running-"
        filterHint="Filter by id"
        keyOf={({ id }) => [id]}
        absent={NO_WORKFLOWS}
        empty={<Empty title="No instance is running" />}
        columns={[
          {
            title: "Instance",
            sort: "id",
            cell: ({ id }) => <InstanceLink vhost={vhost} id={id} />,
          },
          { title: "Process", cell: ({ process }) => <Name text={process ?? ""} /> },
          { title: "Started", style: "minor", cell: ({ started_at: at }) => at && moment(at) },
          { title: "Events", style: "minor number", cell: ({ events }) => count(events) },
        ]}
      />
    </Section>
  );
}

function Ended({ vhost }: { vhost: string }): VNode | null {
  const [contains, outcome] = [useParameter("filter"), useParameter("outcome")];
  // The filter's field resets this parameter.
  const before = useParameter("page");
  const resource = useResource<{ items: Summary[]; next: number | null }>(
    withQuery(path`/workflows/${vhost}/ended`, { contains, outcome, before }),
  );
  if (resource.error?.status === 404) return null;
  const next = resource.data?.next ?? null;
  return (
    <Section title="Ended">
      <div class="toolbar">
        <Filter prefix="" hint="Filter by id or process" isPlain />
        <Select
          label="Outcome"
          choices={OUTCOMES}
          value={outcome}
          onPick={(outcome) => setParameters({ outcome, page: null })}
        />
      </div>
      <Loaded from={resource}>
        {({ items }) => (
          <Table
            rows={items}
            keyOf={({ id }) => [id]}
            empty={
              <Empty
                title={next === null ? "None is found" : "None so far; there may be older ones"}
              />
            }
            columns={[
              { title: "Instance", cell: ({ id }) => <InstanceLink vhost={vhost} id={id} /> },
              { title: "Process", cell: ({ process }) => <Name text={process} /> },
              { title: "State", cell: ({ ending }) => <Outcome of={ending} /> },
              { title: "Started", style: "minor", cell: (row) => moment(row.started_at) },
              {
                title: "Took",
                style: "minor number",
                cell: (row) => duration(row.ended_at - row.started_at),
              },
            ]}
          />
        )}
      </Loaded>
      <div class="pager">
        <button class="small" disabled={!before} onClick={() => pushParameters({ page: null })}>
          Latest
        </button>
        <button
          class="small"
          disabled={next === null}
          onClick={() => pushParameters({ page: next })}
        >
          Older
        </button>
      </div>
    </Section>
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
      {(vhost) => (
        <Fragment key={vhost}>
          <Running vhost={vhost} />
          <Ended vhost={vhost} />
        </Fragment>
      )}
    </PageOfVhost>
  );
}
