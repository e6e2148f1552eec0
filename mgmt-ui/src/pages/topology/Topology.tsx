import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { path, reasonOf } from "../../api/client";
import { type Resource, useResource, useVhostNames } from "../../api/resource";
import { count, counted } from "../../format";
import { isTable, parseJson, type Table } from "../../json";
import { useStore } from "../../store";
import { arrivals, go, here, setParameters, useParameter, withQuery } from "../../route";
import { Input, NameInput, Select, text } from "../../ui/fields";
import { Name, QueueLink } from "../../ui/links";
import { Empty, Loaded, Page, Section } from "../../ui/Page";
import { PairsField, readPairs } from "../../ui/PairsField";
import { Drawing } from "./Drawing";
import { compose, idOf, labelOf, type Step, type TopologyAnswer } from "./picture";

const MAX_NAMED = 20;

interface Explanation {
  queues: string[];
  steps: Step[];
  /** Why the user's own publish would be refused. */
  refusal: string | null;
  /** The queues on the route that are full. */
  full: string[];
}

function useHeaders(): Table {
  const text = useParameter("headers");
  try {
    const headers = parseJson(text);
    return isTable(headers) ? headers : {};
  } catch {
    return {};
  }
}

function RouteResult({
  vhost,
  of: { data, error },
}: {
  vhost: string;
  of: Resource<Explanation>;
}): VNode {
  if (error)
    return (
      <p class="notice">
        {error.status === 404 ? "There is no exchange of this name." : error.message}
      </p>
    );
  if (!data)
    return (
      <p class="muted">
        Name an exchange to see where a message would go. Nothing is published. The default exchange
        is <code>amq.default</code>.
      </p>
    );
  if (data.refusal)
    return (
      <p class="notice bad">
        It would be refused: <Name text={data.refusal} />.
      </p>
    );
  if (!data.queues.length)
    return <p class="notice warn">It is unroutable, and would reach no queue.</p>;
  const named = (name: string, index: number): VNode => {
    const step = data.steps.find(
      (step) => step.destination_type === "queue" && step.destination === name,
    );
    const binding = step?.via === "binding" && labelOf(step.via, [step], 1);
    return (
      <>
        {index ? ", " : ""}
        <QueueLink vhost={vhost} name={name} />
        {binding && <Name text={` (by the binding ${binding})`} />}
      </>
    );
  };
  return (
    <p class={data.full.length ? "notice warn" : "notice good"}>
      It would reach {data.steps.some((step) => step.by_chance) && "by chance some of "}
      {counted(data.queues.length, "queue")}
      {data.steps.some((step) => step.via === "delay") && ", after its delay"}:{" "}
      {data.queues.toSorted().slice(0, MAX_NAMED).map(named)}
      {data.queues.length > MAX_NAMED && ", …"}
      {data.full.length > 0 && (
        <b>
          . It would be refused for lack of room in{" "}
          <Name text={data.full.slice(0, MAX_NAMED).join(", ")} />.
        </b>
      )}
    </p>
  );
}

function RouteTest({ vhost, outcome }: { vhost: string; outcome: Resource<Explanation> }): VNode {
  const [form, [problem, setProblem]] = [useRef<HTMLFormElement>(null), useState("")];
  const [via, key, headers] = [useParameter("via"), useParameter("key"), useHeaders()];
  const apply = (): void => {
    const data = new FormData(form.current ?? undefined);
    try {
      const headers = JSON.stringify(readPairs(data, "headers"));
      setParameters({
        via: text(data, "via"),
        key: text(data, "key"),
        headers: headers === "{}" ? null : headers,
      });
      setProblem("");
    } catch (error) {
      setProblem(reasonOf(error));
    }
  };
  return (
    <Section title="Try a route">
      <form
        ref={form}
        class="route-test"
        onInput={apply}
        onSubmit={(event) => event.preventDefault()}
      >
        <NameInput label="Exchange" name="via" initial={via} list={path`/exchanges/${vhost}`} />
        <Input label="Routing key" name="key" initial={key} />
        <PairsField name="headers" noun="header" initial={headers} onRemove={apply} />
      </form>
      <div aria-live="polite">
        {problem ? <p class="notice">{problem}</p> : <RouteResult vhost={vhost} of={outcome} />}
      </div>
    </Section>
  );
}

function Coverage({ topology, focus }: { topology: TopologyAnswer; focus: string }): VNode | null {
  const shown = topology.places.filter((place) => place.kind === "queue").length;
  if (focus)
    return (
      <p class="muted">
        Around{" "}
        <b>
          <Name text={focus} />
        </b>
        . <a href={here({ queue: null, exchange: null })}>Show the whole vhost</a>
      </p>
    );
  if (shown === topology.queue_count) return null;
  return (
    <p class="muted">
      {count(shown)} of {counted(topology.queue_count, "queue")} are drawn. The Topology button of
      any queue or exchange shows what is around it.
    </p>
  );
}

function VhostTopology({ vhost }: { vhost: string }): VNode {
  const [queue, exchange, via] = [
    useParameter("queue"),
    useParameter("exchange"),
    useParameter("via"),
  ];
  const topology = useResource<TopologyAnswer>(
    withQuery(path`/topology/${vhost}`, { queue, exchange }),
  );
  const question = { routing_key: useParameter("key"), headers: useHeaders() };
  const outcome = useResource<Explanation>(
    via ? path`/exchanges/${vhost}/${via}/explain` : null,
    question,
  );
  return (
    <>
      <RouteTest key={useStore(arrivals)} vhost={vhost} outcome={outcome} />
      <div class="card">
        <Loaded from={topology}>
          {(data) => {
            const picture = compose(data, outcome.data?.steps ?? []);
            if (outcome.data) picture.lit.add(idOf("exchange", via));
            if (!picture.places.size)
              return (
                <Empty title="Nothing to draw">
                  Add <a href="#/queues">a queue</a> and <a href="#/exchanges">an exchange</a>, and
                  bind them.
                </Empty>
              );
            return (
              <>
                <Coverage topology={data} focus={queue || exchange} />
                <Drawing vhost={vhost} picture={picture} isTestingRoute={!!outcome.data} />
              </>
            );
          }}
        </Loaded>
      </div>
    </>
  );
}

export function Topology(): VNode {
  const names = useVhostNames();
  const vhost = useParameter("vhost") || names?.[0];
  const picker = vhost && (
    <Select
      label="Vhost"
      choices={names ?? []}
      value={vhost}
      onPick={(vhost) => go(withQuery("#/topology", { vhost }))}
    />
  );
  return (
    <Page title="Topology" actions={picker}>
      {vhost ? (
        <VhostTopology key={vhost} vhost={vhost} />
      ) : (
        names && <Empty title="No vhost">You have no permission in any.</Empty>
      )}
    </Page>
  );
}
