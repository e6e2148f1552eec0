import type { VNode } from "preact";
import { path } from "../../api/client";
import { useResource } from "../../api/resource";
import { count, moment } from "../../format";
import { withQuery } from "../../route";
import { Name } from "../../ui/links";
import { Badge, Facts, Loaded, Page, Section } from "../../ui/Page";
import { Table } from "../../ui/Table";
import { shortened } from "../topology/picture";
import { Diagram } from "./Diagram";
import type { Ending, Instance } from "./types";

const SHOWN_CHARACTERS = 2000;
const TONES = { completed: "good", failed: "bad", cancelled: "warn" } as const;

export function Outcome({ of }: { of?: Ending | null }): VNode {
  return <Badge tone={of ? TONES[of.outcome] : "plain"}>{of?.outcome ?? "running"}</Badge>;
}

function Progress(instance: Instance): VNode {
  const { process, steps, started_at: startedAt, stopping, ending, events } = instance;
  const code = (value: unknown): VNode | false =>
    value !== undefined && <Name text={shortened(JSON.stringify(value), SHOWN_CHARACTERS)} />;
  const reason = (ending ?? stopping)?.reason;
  return (
    <>
      {steps.map(
        ({ state, detail }, index) =>
          state === "unprovided" && (
            <p key={index} class="notice bad">
              <Name text={`${process.nodes[index]?.name} is ${detail}.`} />
            </p>
          ),
      )}
      <Section title="Progress">
        <Facts
          of={{
            Process: <Name text={process.name} />,
            State: stopping ? <Badge tone="warn">being undone</Badge> : <Outcome of={ending} />,
            Started: moment(startedAt),
            Input: code(instance.input),
            Result: code(ending?.result),
            Reason: reason && <Name text={reason} />,
          }}
        />
        <Diagram {...instance} />
      </Section>
      <Section title="Events">
        {instance.event_count > events.length && (
          <p class="muted">
            These are the last {events.length} of {count(instance.event_count)}.{" "}
            <code>lebre flow history</code> has all.
          </p>
        )}
        <Table
          rows={events}
          keyOf={(event) => [String(event.number)]}
          columns={[
            {
              title: "After",
              style: "number",
              cell: (event) => `${((event.at - startedAt) / 1000).toFixed(3)} s`,
            },
            { title: "By", style: "minor", cell: (event) => <Name text={event.by} /> },
            {
              title: "Event",
              cell: (event) => (
                <>
                  <small class="phone">
                    <Name text={event.by} />
                  </small>
                  <Name text={event.text} />
                </>
              ),
            },
          ]}
        />
      </Section>
    </>
  );
}

const hasEnded = (instance: Instance): boolean => !!instance.ending;

export function InstancePage({ vhost, id }: { vhost: string; id: string }): VNode {
  const resource = useResource<Instance>(
    path`/workflows/${vhost}/instances/${id}`,
    undefined,
    hasEnded,
  );
  return (
    <Page title={id} above={<a href={withQuery("#/workflows", { vhost })}>Workflows</a>}>
      <Loaded from={resource}>{(instance) => <Progress {...instance} />}</Loaded>
    </Page>
  );
}
