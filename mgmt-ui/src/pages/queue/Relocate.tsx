// The ways to take messages out of a queue.
import type { VNode } from "preact";
import { call, path } from "../../api/client";
import type { Message, Queue } from "../../api/types";
import { count, counted } from "../../format";
import { Action } from "../../ui/Action";
import { Check, NameInput, NumberInput, Select, text } from "../../ui/fields";
import type { Job } from "../../ui/Form";

interface Moved {
  moved: number;
  left: number;
  reason: string | null;
  resume: string | null;
}

interface Props {
  verb: "Move" | "Replay";
  queue: Queue;
  /** Without them, all that are ready or delayed. */
  ids?: string[];
  disabled?: boolean;
}

export function Relocate({ verb, queue, ids, disabled }: Props): VNode {
  const [isMove, done] = verb === "Move" ? [true, "Moved"] : [false, "Replayed"];
  const run = async (form: FormData, job: Job): Promise<string> => {
    const to = path`/queues/${queue.vhost}/${queue.name}/${verb.toLowerCase()}`;
    const request = isMove ? { to: text(form, "to"), ids } : { first: form.has("first"), ids };
    const total: Moved = { moved: 0, left: 0, reason: null, resume: null };
    do {
      const part = await call<Moved>("POST", to, { body: { ...request, resume: total.resume } });
      total.moved += part.moved;
      total.left += part.left;
      total.reason ??= part.reason;
      total.resume = part.resume;
      job.report(`${done} ${count(total.moved)} so far. Closing stops it.`);
    } while (total.resume && !job.signal.aborted);

    const outcome = `${done} ${counted(total.moved, "message")}.`;
    const gone = (ids?.length ?? 0) - total.moved;
    if (total.left) throw new Error(`${outcome} The rest stay here: ${total.reason}`);
    if (total.resume) return `${outcome} The rest stay.`;
    return gone > 0 ? `${outcome} ${count(gone)} had been delivered or removed already.` : outcome;
  };
  const which = ids
    ? counted(ids.length, "message")
    : `all ${counted((queue.messages_ready ?? 0) + (queue.messages_delayed ?? 0), "message")}`;
  return (
    <Action
      label={`${verb} ${ids ? "chosen" : "all"}`}
      title={`${verb} ${which}?`}
      submit={verb}
      look="small"
      disabled={disabled}
      onSubmit={run}
    >
      <p>
        {isMove
          ? "Each goes to the other queue."
          : "Each goes back to the queue in which it last died, and to no other."}{" "}
        It leaves this queue only once it is there, and starts afresh, with no deaths or deliveries
        counted. That queue’s own TTL and length limit apply.
        {!ids && <b> This takes the whole queue, whatever the search shows.</b>}
      </p>
      {isMove ? (
        <NameInput label="To queue" name="to" required list={path`/queues/${queue.vhost}`} />
      ) : (
        <Check label="To the queue in which it first died instead" name="first" />
      )}
    </Action>
  );
}

export function Take({
  queue,
  onTaken,
}: {
  queue: Queue;
  onTaken: (messages: Message[]) => void;
}): VNode {
  const take = async (form: FormData): Promise<string> => {
    const body = {
      count: Number(text(form, "count")),
      ackmode: text(form, "mode"),
      encoding: "auto",
    };
    const messages = await call<Message[]>("POST", path`/queues/${queue.vhost}/${queue.name}/get`, {
      body,
    });
    onTaken(messages);
    return `Took ${counted(messages.length, "message")}.`;
  };
  return (
    <Action
      label="Get and remove"
      title={`Take messages out of ${queue.name}?`}
      isDestructive
      onSubmit={take}
    >
      <p>
        The next messages in the order of service are shown here once, and{" "}
        <b>no consumer will get them</b>.
      </p>
      <NumberInput label="How many" name="count" initial={1} min={1} max={100} required />
      <Select
        label="Then"
        name="mode"
        choices={[
          ["ack_requeue_false", "Ack them: they are lost"],
          ["reject_requeue_false", "Reject them: they are dead-lettered, if the queue does that"],
        ]}
      />
    </Action>
  );
}
