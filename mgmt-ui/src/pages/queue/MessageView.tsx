import type { VNode } from "preact";
import type { Message } from "../../api/types";
import { moment } from "../../format";
import { asText, isTable, type Table as Pairs } from "../../json";
import { ExchangeLink, Name, QueueLink } from "../../ui/links";
import { Entries, Table } from "../../ui/Table";
import { Body } from "./Body";

const REASONS = new Map([
  ["rejected", "A consumer rejected it"],
  ["expired", "It expired"],
  ["maxlen", "The queue was full"],
  ["delivery_limit", "It was delivered too often"],
]);

/** A move keeps a message's death history under another header name. */
function deathHeader({ properties }: Message): string {
  return properties.headers?.["x-death"] ? "x-death" : "x-death-before-move";
}

/** Newest first. A publisher can write this header too, so nothing in it is taken on trust. */
export function deathsOf(message: Message): Pairs[] {
  const deaths = message.properties.headers?.[deathHeader(message)];
  return Array.isArray(deaths) ? deaths.filter(isTable) : [];
}

function Deaths({ vhost, deaths }: { vhost: string; deaths: Pairs[] }): VNode {
  const keys = (keys: unknown): string =>
    (Array.isArray(keys) ? keys : [keys]).map(asText).join(", ");
  return (
    <Table
      rows={deaths}
      keyOf={(death) => [String(deaths.indexOf(death))]}
      columns={[
        {
          title: "First time",
          cell: (death) =>
            typeof death.time === "number" ? moment(death.time * 1000) : asText(death.time),
        },
        {
          title: "In queue",
          cell: (death) => <QueueLink vhost={vhost} name={asText(death.queue)} />,
        },
        {
          title: "Why",
          cell: (death) => (
            <Name text={REASONS.get(asText(death.reason)) ?? asText(death.reason)} />
          ),
        },
        {
          title: "Published to",
          style: "minor",
          cell: (death) => <ExchangeLink vhost={vhost} name={asText(death.exchange)} />,
        },
        {
          title: "With key",
          style: "minor",
          cell: (death) => <Name text={keys(death["routing-keys"])} />,
        },
        { title: "Times", style: "number", cell: (death) => asText(death.count) },
      ]}
    />
  );
}

interface Props {
  vhost: string;
  message: Message;
  /** Gives access to the whole of a message whose body may have been cut short. */
  loadWhole?: (maxBytes?: number) => Promise<Message>;
}

export function MessageView({ vhost, message, loadWhole }: Props): VNode {
  const { headers = {}, ...properties } = message.properties;
  const deaths = deathsOf(message);
  const others = Object.entries(headers).filter(
    ([name]) => name !== deathHeader(message) || !deaths.length,
  );
  return (
    <div class="message-view">
      <div class="columns">
        <div>
          <h3>Properties</h3>
          <ul class="entries">
            <li>
              <span>exchange:</span> <ExchangeLink vhost={vhost} name={message.exchange} />
            </li>
            <li>
              <span>routing key:</span> <Name text={message.routing_key} />
            </li>
          </ul>
          <Entries of={properties} />
        </div>
        {others.length > 0 && (
          <div>
            <h3>Headers</h3>
            <Entries of={Object.fromEntries(others)} />
          </div>
        )}
      </div>
      {deaths.length > 0 && (
        <div>
          <h3>Death history</h3>
          <Deaths vhost={vhost} deaths={deaths} />
        </div>
      )}
      <Body message={message} loadWhole={loadWhole} />
    </div>
  );
}
