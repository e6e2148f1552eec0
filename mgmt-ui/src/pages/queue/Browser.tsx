import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { call, path } from "../../api/client";
import { refresh } from "../../api/resource";
import { useRights } from "../../api/rights";
import type { Message, Queue, BrowsedMessage } from "../../api/types";
import { bytes, counted, moment } from "../../format";
import { asText } from "../../json";
import {
  arrivals,
  pushParameters,
  route,
  setParameters,
  useParameter,
  withQuery,
} from "../../route";
import { useStore } from "../../store";
import { Input, NumberInput, text } from "../../ui/fields";
import { Name } from "../../ui/links";
import { Badge, Badges, Empty, Loaded, Section } from "../../ui/Page";
import { type Browsed, useBrowsing, useMatches } from "./browsing";
import { deathsOf, MessageView } from "./MessageView";
import { Relocate, Take } from "./Relocate";

const FILTERS = ["contains", "header", "header_value"];

function Search(): VNode {
  const { query } = useStore(route);
  const initial = (name: string): string => query.get(name) ?? "";
  const search = (form: FormData): void => {
    const filters = Object.fromEntries(
      [...FILTERS, "skip"].map((name) => [name, text(form, name)]),
    );
    // A field named `contains` would hide the form's own method of that name.
    pushParameters({ ...filters, contains: text(form, "text"), from: null, open: null });
    refresh();
  };
  return (
    <form
      class="search"
      role="search"

      onSubmit={(event) => {
        event.preventDefault();
        search(new FormData(event.currentTarget));
      }}
    >
      <Input
        label="Text in body or properties"
        type="search"
        name="text"
        initial={initial("contains")}
      />
      <Input label="Has header" name="header" initial={initial("header")} />
      <Input label="With value" name="header_value" initial={initial("header_value")} />
      <NumberInput label="Skip" name="skip" min={0} initial={initial("skip")} />
      <button>Search</button>
    </form>
  );
}

interface RowProps {
  queue: Queue;
  message: BrowsedMessage;
  isChosen: boolean;
  onChoose: () => void;
}

function Row({ queue, message, isChosen, onChoose }: RowProps): VNode {
  const { id, state } = message;
  const [isOpen, death] = [useParameter("open") === id, deathsOf(message)[0]];
  const loadWhole = async (truncate?: number): Promise<Message> => {
    const from = withQuery(path`/queues/${queue.vhost}/${queue.name}/messages`, {
      from: id,
      count: 1,
      truncate,
    });
    const [whole] = (await call<Browsed>("GET", from)).items;
    if (whole?.id !== id) throw new Error("The message has left the queue.");
    return whole;
  };
  return (
    <li class="message">
      <div class="message-line">
        {queue.type !== "stream" && (
          <input
            type="checkbox"
            aria-label={`Choose message ${id}`}
            checked={isChosen}
            disabled={state === "unacked"}
            onChange={onChoose}
          />
        )}
        <button aria-expanded={isOpen} onClick={() => setParameters({ open: isOpen ? null : id })}>
          <span class="muted">{moment(message.enqueued_at)}</span>
          <span class="key">
            <Name text={message.routing_key} />
          </span>
          <code>
            {message.payload_encoding === "string" ? message.payload.slice(0, 200) : "(binary)"}
          </code>
          <span class="badges">
            {death && <Badge tone="warn">{asText(death.reason).slice(0, 20)}</Badge>}
            <Badges of={{ [state]: state !== "ready", redelivered: message.redelivered }} />
            <span class="muted">{bytes(message.payload_bytes)}</span>
          </span>
        </button>
      </div>
      {isOpen && <MessageView vhost={queue.vhost} message={message} loadWhole={loadWhole} />}
    </li>
  );
}

/** `search` is the path of the search, if there is one. */
function Rows({ queue, page, search }: { queue: Queue; page: Browsed; search?: string }): VNode {
  const mayMove = useRights("exchange", { vhost: queue.vhost, name: "" }).write;
  const [ticked, setTicked] = useState<string[]>([]);
  const movable = page.items.filter((message) => message.state !== "unacked");
  const chosen = movable.filter((message) => ticked.includes(message.id));
  const isAllChosen = movable.length > 0 && chosen.length === movable.length;
  const toggle = (id: string): void =>
    setTicked(ticked.includes(id) ? ticked.filter((other) => other !== id) : [...ticked, id]);
  const hasDead = (messages: BrowsedMessage[]): boolean =>
    messages.some((message) => deathsOf(message).length);
  return (
    <>
      {mayMove && queue.type !== "stream" && (
        <div class="toolbar">
          <label class="check">
            <input
              type="checkbox"
              checked={isAllChosen}
              onChange={() => setTicked(isAllChosen ? [] : movable.map((message) => message.id))}
            />
            {chosen.length ? `${counted(chosen.length, "message")} chosen` : "Choose this page"}
          </label>
          <div class="actions">
            <Relocate
              verb="Replay"
              queue={queue}
              ids={chosen.map((message) => message.id)}
              disabled={!hasDead(chosen)}
            />
            <Relocate
              verb="Move"
              queue={queue}
              ids={chosen.map((message) => message.id)}
              disabled={!chosen.length}
            />
            <Relocate verb="Replay" queue={queue} search={search} disabled={!hasDead(page.items)} />
            <Relocate verb="Move" queue={queue} search={search} />
          </div>
        </div>
      )}
      <ol class="messages">
        {page.items.map((message) => (
          <Row
            key={message.id}
            queue={queue}
            message={message}
            isChosen={chosen.includes(message)}
            onChoose={() => toggle(message.id)}
          />
        ))}
      </ol>
    </>
  );
}

/** `next` is undefined while the page is being read. */
function Pager({ next }: { next?: string | null }): VNode {
  const [from, skip] = [useParameter("from"), useParameter("skip")];
  // The broker reads forwards only, so the way back is the pages that were visited.
  const previous = (history.state as { isNextPage?: boolean } | null)?.isNextPage;
  const turn = (from: string | null): void =>
    pushParameters({ from, skip: null, open: null }, { isNextPage: !!from });
  return (
    <div class="pager">
      <button class="small" disabled={!from && !skip} onClick={() => turn(null)}>
        First
      </button>
      <button class="small" disabled={!previous} onClick={() => history.back()}>
        Previous
      </button>
      <button class="small" disabled={next === null} onClick={() => next && turn(next)}>
        Next
      </button>
    </div>
  );
}

export function Browser({ queue }: { queue: Queue }): VNode {
  const { query } = useStore(route);
  const wanted = Object.fromEntries(
    [...FILTERS, "from", "skip"].map((name) => [name, query.get(name)]),
  );
  const address = withQuery(path`/queues/${queue.vhost}/${queue.name}/messages`, wanted);
  const page = useBrowsing(address);
  const isSearch = FILTERS.some((name) => wanted[name]);
  const search = isSearch ? withQuery(address, { from: null, skip: null }) : undefined;
  const matches = useMatches(search ?? null);
  const mayTake = useRights("queue", queue).read;
  const [taken, setTaken] = useState<Message[]>([]);
  const actions = (
    <>
      <button onClick={refresh}>Refresh</button>
      {mayTake && queue.type !== "stream" && (
        <Take queue={queue} onTaken={(more) => setTaken([...taken, ...more])} />
      )}
    </>
  );
  const nothing = Object.values(wanted).some(Boolean) ? (
    <Empty title="No message found">
      The search minds upper and lower case, and a header’s value must match whole.
    </Empty>
  ) : (
    <Empty title="The queue is empty">No message is ready, unacked or waiting.</Empty>
  );
  return (
    <>
      {taken.length > 0 && (
        <Section
          title="Taken messages"
          actions={
            <span class="muted">
              They have left the queue, and are gone when you leave this page
            </span>
          }
        >
          {taken.map((message) => (
            <MessageView vhost={queue.vhost} message={message} />
          ))}
        </Section>
      )}
      <Section title="Messages" actions={actions}>
        <p class="muted">Looking changes nothing: no message is delivered, moved or marked.</p>
        <Search key={useStore(arrivals)} />
        {search && !page.error && (
          <p class="muted">
            The search {matches.isWhole ? "finds" : "has so far found"}{" "}
            {counted(matches.found, "message")}.
          </p>
        )}
        {page.reached ? (
          <p class="loading" aria-busy>
            Searching… at message {page.reached}
          </p>
        ) : (
          <Loaded from={page}>
            {(data) =>
              data.items.length ? <Rows queue={queue} page={data} search={search} /> : nothing
            }
          </Loaded>
        )}
        <Pager next={page.data?.next} />
      </Section>
    </>
  );
}
