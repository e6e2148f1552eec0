import type { VNode } from "preact";
import { count, moment } from "../../format";
import { withQuery } from "../../route";
import { Name } from "../../ui/links";
import { Badge, Empty, Facts, Loaded, Page, Section } from "../../ui/Page";
import { Table } from "../../ui/Table";
import { shortened } from "../topology/picture";
import { Diagram } from "./Diagram";
import { progressOf, provider } from "./progress";
import { type Ending, type Entry, useEntries } from "./records";

const SHOWN_EVENTS = 200;
const TONES = { completed: "good", failed: "bad", cancelled: "warn" } as const;

export function Outcome({ of }: { of?: Ending | null }): VNode {
  return <Badge tone={of ? TONES[of.outcome] : "plain"}>{of?.outcome ?? "running"}</Badge>;
}

const glimpse = (value: unknown, characters = 2000): string =>
  value === undefined ? "" : shortened(JSON.stringify(value), characters);

function describe(entry: Entry): string {
  switch (entry.event) {
    case "started":
      return "started";
    case "began":
      return `${entry.node} is running, attempt ${entry.attempt}`;
    case "fired":
      return entry.output
        ? `${entry.node} gave ${glimpse(entry.output, 200)}${entry.is_default ? " by default" : ""}`
        : `${entry.node} passed`;
    case "failed":
      return `${entry.node} failed attempt ${entry.attempt}: ${entry.error}`;
    case "moved":
      return `${entry.node} moves to ${provider(entry.to)}: ${entry.reason}`;
    case "asked": {
      const detail = entry.to?.join(", ") ?? entry.error ?? glimpse(entry.output, 200);
      const deed = `${entry.node}: ${entry.action} ${detail}`.trimEnd();
      return entry.refusal ? `${deed}, which is not applied: ${entry.refusal}` : deed;
    }
    case "lapsed":
      return `${entry.user}'s lease on ${entry.node} has run out`;
    case "revoked":
      return `${entry.user}'s lease on ${entry.node} is revoked`;
    case "overdue":
      return `${entry.node} is overdue`;
    case "stopped":
      return `stopping, ${entry.outcome}: ${entry.reason ?? ""}`;
    case "ended":
      return entry.outcome;
  }
}

function Instance({ entries }: { entries: Entry[] }): VNode {
  const progress = progressOf(entries);
  if (!progress) return <Empty title="It is starting" />;
  const { plan, startedAt, ending } = progress;
  const code = (value: unknown): VNode | false =>
    value !== undefined && <Name text={glimpse(value)} />;
  return (
    <>
      <Section title="Progress">
        <Facts
          of={{
            Process: <Name text={plan.process.name} />,
            State: <Outcome of={ending} />,
            Started: moment(startedAt),
            Input: code(plan.input),
            Result: code(ending?.result),
            Reason: ending?.reason && <Name text={ending.reason} />,
          }}
        />
        <Diagram progress={progress} />
      </Section>
      <Section title="Events">
        {entries.length > SHOWN_EVENTS && (
          <p class="muted">
            These are the last {SHOWN_EVENTS} of {count(entries.length)}.{" "}
            <code>lebre flow history</code> has all.
          </p>
        )}
        <Table
          rows={[...entries.entries()].slice(-SHOWN_EVENTS)}
          keyOf={([index]) => [String(index)]}
          columns={[
            {
              title: "After",
              style: "number",
              cell: ([, it]) => `${((it.at - startedAt) / 1000).toFixed(3)} s`,
            },
            { title: "By", style: "minor", cell: ([, it]) => <Name text={it.by} /> },
            { title: "Event", cell: ([, it]) => <Name text={describe(it)} /> },
          ]}
        />
      </Section>
    </>
  );
}

export function InstancePage({ vhost, id }: { vhost: string; id: string }): VNode {
  return (
    <Page title={id} above={<a href={withQuery("#/workflows", { vhost })}>Workflows</a>}>
      <Loaded from={useEntries(vhost, id)}>{(entries) => <Instance entries={entries} />}</Loaded>
    </Page>
  );
}
