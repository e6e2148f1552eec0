import type { VNode } from "preact";
import { call, exchangeInPath, path } from "../api/client";
import { useRights } from "../api/rights";
import { counted } from "../format";
import { parseNumber } from "../json";
import { Check, Field, Input, NumberInput, Select, text, VERBATIM } from "../ui/fields";
import { Form } from "../ui/Form";
import { tell } from "../ui/notices";
import { Empty, Section } from "../ui/Page";
import { PairsField, readPairs } from "../ui/PairsField";

const TEXTS = {
  content_type: "Content type",
  content_encoding: "Content encoding",
  message_id: "Message id",
  correlation_id: "Correlation id",
  reply_to: "Reply to",
  type: "Type",
  app_id: "Application id",
  user_id: "User id",
};

function properties(form: FormData): object {
  const headers = readPairs(form, "headers");
  const given = (names: string[]): [string, string][] =>
    names.flatMap((name) => (text(form, name) ? [[name, text(form, name)]] : []));
  return {
    delivery_mode: form.has("persistent") ? 2 : 1,
    headers: Object.keys(headers).length ? headers : undefined,
    ...Object.fromEntries(given([...Object.keys(TEXTS), "expiration"])),
    ...Object.fromEntries(
      given(["priority", "timestamp"]).map(([name, it]) => [name, parseNumber(it)]),
    ),
  };
}

interface Publication {
  routed: boolean;
  full: string[];
  duplicate_in: string[];
  /** How many other queues took the message, if `full` or `duplicate_in` lists any. */
  others: number | null;
}

function outcomeOf({ routed, full, duplicate_in: duplicates, others }: Publication): string | void {
  if (!routed) throw new Error("The message matched no binding, and reached no queue.");
  if (others === null) return "The message is published.";
  const reasons = [
    full.length > 0 && `It was refused for lack of room in ${full.join(", ")}.`,
    duplicates.length > 0 && `It was dropped as a duplicate in ${duplicates.join(", ")}.`,
  ];
  const why = reasons.filter(Boolean).join(" ");
  if (!others) throw new Error(`No queue took the message. ${why}`);
  tell(
    `The message is in ${counted(others, "queue")}, which would get it twice if you publish it again. ${why}`,
    true,
  );
}

/** With a queue, the message goes to it through the default exchange. */
export function Publish(props: { vhost: string; exchange: string; queue?: string }): VNode {
  const rights = useRights("exchange", { vhost: props.vhost, name: props.exchange });
  const publish = async (form: FormData): Promise<string | void> => {
    const body = {
      routing_key: props.queue ?? text(form, "key"),
      properties: properties(form),
      payload: text(form, "payload"),
      payload_encoding: text(form, "encoding"),
    };
    const to = path`/exchanges/${props.vhost}/${exchangeInPath(props.exchange)}/publish`;
    return outcomeOf(await call("POST", `${to}?details=true`, { body }));
  };
  if (rights.write === false)
    return (
      <Empty title="You may not publish here">
        That takes the write permission on the exchange.
      </Empty>
    );
  return (
    <Section title="Publish a message">
      <Form submit="Publish" onSubmit={publish}>
        {props.queue === undefined && <Input label="Routing key" name="key" />}
        <Field label="Body">
          {(ids) => <textarea {...VERBATIM} {...ids} name="payload" rows={8} />}
        </Field>
        <Select
          label="Written as"
          name="encoding"
          choices={[
            ["string", "Text"],
            ["base64", "Base64"],
          ]}
        />
        <Check
          label="Persistent"
          name="persistent"
          initial
          help="A durable queue keeps it across a restart."
        />
        <PairsField name="headers" noun="header" />
        <details>
          <summary>Properties</summary>
          <div class="columns">
            {Object.entries(TEXTS).map(([name, label]) => (
              <Input key={name} name={name} label={label} />
            ))}
            <NumberInput label="Priority" name="priority" min={0} max={255} />
            <NumberInput label="Expires after, in ms" name="expiration" min={0} />
            <NumberInput label="Timestamp, in seconds since 1970" name="timestamp" min={0} />
          </div>
        </details>
      </Form>
    </Section>
  );
}
