// What is wrong, worst first, with what it means and where to look.
import type { ComponentChildren, VNode } from "preact";
import { useResource } from "../api/resource";
import { may } from "../api/session";
import type { Cluster, InVhost, Sample } from "../api/types";
import { count, counted } from "../format";
import { here, setParameters, useParameter, withQuery } from "../route";
import { type Choices, Select } from "../ui/fields";
import { ExchangeLink, Name, NodeLink, QueueLink } from "../ui/links";
import { Loaded, Section, type Tone } from "../ui/Page";

interface ProblemQueue extends InVhost {
  messages_ready: number;
  consumers: number;
  growth: number;
  stuck_holders: number;
  stuck_messages: number;
}

interface Losses extends InVhost {
  dropped: number;
  returned: number;
}

type Findings = Record<
  "down" | "stuck" | "growing" | "no_consumer" | "paused",
  Sample<ProblemQueue>
> & {
  alarms: { node: string; resource: string }[];
  unroutable: Sample<Losses>;
  /** How much of the requested period the broker has history for. */
  seconds: number;
};

const KINDS = ["down", "stuck", "growing", "no_consumer", "paused", "unroutable"] as const;
const MOST_LISTED = 200;
const WINDOWS: Choices = [
  ["10", "10 seconds"],
  ["60", "1 minute"],
  ["600", "10 minutes"],
];

function Finding<T>(props: {
  tone: Tone;
  title: string;
  advice: ComponentChildren;
  of: Sample<T>;
  line: (item: T) => ComponentChildren;
}): VNode | null {
  const { count: total, items } = props.of;
  if (!total) return null;
  return (
    <section class={`finding ${props.tone}`} aria-label={props.title}>
      <h3>{props.title}</h3>
      <p>{props.advice}</p>
      <ul>
        {items.map((item) => (
          <li>{props.line(item)}</li>
        ))}
        {total > items.length && (
          <li class="muted">
            and {count(total - items.length)} more
            {items.length < MOST_LISTED && <a href={here({ listed: MOST_LISTED })}>List more</a>}
          </li>
        )}
      </ul>
    </section>
  );
}

function all<T>(items: T[]): Sample<T> {
  return { count: items.length, items };
}

function Where({ vhost }: InVhost): VNode | null {
  return vhost === "/" ? null : (
    <span class="muted">
      {" "}
      in <Name text={vhost} />
    </span>
  );
}

function queueLine(figure: (queue: ProblemQueue) => string): (queue: ProblemQueue) => VNode {
  return (queue) => (
    <>
      <span>
        <QueueLink {...queue} />
        <Where {...queue} />
      </span>
      <span>{figure(queue)}</span>
    </>
  );
}

function lossLine({ dropped, returned, ...exchange }: Losses): VNode {
  const figures = [
    dropped && `${count(dropped)} dropped`,
    returned && `${count(returned)} returned`,
  ];
  return (
    <>
      <span>
        <ExchangeLink {...exchange} />
        <Where {...exchange} />
      </span>
      <span>{figures.filter(Boolean).join(", ")}</span>
    </>
  );
}

function Problems({ found }: { found: Findings }): VNode {
  const ready = queueLine((queue) => `${count(queue.messages_ready)} ready`);
  return (
    <>
      <Finding
        tone="bad"
        title="Alarms"
        of={all(found.alarms)}
        advice="Publishers are blocked until the alarm ends. Consumers go on."
        line={({ node, resource }) => [
          <NodeLink name={node} />,
          <span>{resource === "disk" ? "low on disk space" : "over its memory limit"}</span>,
        ]}
      />
      <Finding
        tone="bad"
        title="Queues that are down"
        of={found.down}
        line={queueLine(() => "")}
        advice="No node that serves them answers."
      />
      <Finding
        tone="warn"
        title="Unroutable messages"
        of={found.unroutable}
        line={lossLine}
        advice="They matched no binding. Add one, or an alternate exchange."
      />
      <Finding
        tone="warn"
        title="Stuck unacked messages"
        of={found.stuck}
        advice="Some consumers hold messages and have settled none. The queue’s page names them, and closing their connections requeues the messages."
        line={queueLine(
          (queue) =>
            `${count(queue.stuck_messages)} unacked, with ${counted(queue.stuck_holders, "holder")}`,
        )}
      />
      <Finding
        tone="warn"
        title="Growing queues"
        of={found.growing}
        advice="Messages arrive faster than they are consumed."
        line={queueLine(
          (queue) => `+${count(queue.growth)}, ${counted(queue.consumers, "consumer")}`,
        )}
      />
      <Finding
        tone="warn"
        title="Queues with no consumer"
        of={found.no_consumer}
        line={ready}
        advice="Messages wait, and nothing is subscribed."
      />
      <Finding
        tone="plain"
        title="Paused queues"
        of={found.paused}
        line={ready}
        advice="They deliver nothing until they are resumed."
      />
    </>
  );
}

export function Attention(): VNode {
  const seconds = useParameter("window") || "60";
  const findings = useResource<Findings>(
    withQuery("/attention", { seconds, count: useParameter("listed") }),
  );
  const cluster = useResource<Cluster>(may("monitoring") ? "/cluster" : null);
  const problems = cluster.error
    ? [`Its state is unknown: ${cluster.error.message}`]
    : (cluster.data?.problems ?? []);
  const isKnown = !findings.error && (cluster.data || !may("monitoring"));
  const isWell = (found: Findings): boolean =>
    !!isKnown &&
    !problems.length &&
    !found.alarms.length &&
    KINDS.every((kind) => !found[kind].count);
  const known = findings.data?.seconds ?? Infinity;
  const picker = (
    <Select
      label="Over"
      choices={WINDOWS}
      value={seconds}
      onPick={(window) => setParameters({ window })}
    />
  );
  return (
    <Section title="Needs attention" actions={picker}>
      <div class="findings">
        <Finding
          tone="bad"
          title="Cluster"
          of={all(problems)}
          line={(problem) => <Name text={problem} />}
          advice={<a href="#/cluster">See each shard’s leader, mirrors and lag</a>}
        />
        <Loaded from={findings}>
          {(found) =>
            isWell(found) ? (
              <p class="notice good">
                <strong>Nothing needs attention</strong>
                {may("administrator") ? "." : " in the vhosts that you may enter."}
              </p>
            ) : (
              <Problems found={found} />
            )
          }
        </Loaded>
      </div>
      {known < Number(seconds) && <small>Only the last {known} seconds are known.</small>}
    </Section>
  );
}
