// The ways to take messages out of a queue.
import type { VNode } from "preact";
import { call, path } from "../../api/client";
import type { Message, Queue } from "../../api/types";
import { count, counted } from "../../format";
import { Action } from "../../ui/Action";
import { Check, NameInput, NumberInput, Select, text } from "../../ui/fields";
import type { Job } from "../../ui/Form";
import { findAll } from "./browsing";

const IDS_AT_ONCE = 1000;

interface Moved {
  moved: number;
  left: number;
  reason: string | null;
  resume: string | null;
}

interface Props {
  verb: "Move" | "Replay";
  queue: Queue;
  ids?: string[];
  /** The path of a search, for all that it finds. Without this or ids, it is for all that are ready or delayed. */
  search?: string;
  disabled?: boolean;
}

export function Relocate({ verb, queue, ids: chosen, search, disabled }: Props): VNode {
  const [isMove, done] = verb === "Move" ? [true, "Moved"] : [false, "Replayed"];
  const run = async (form: FormData, job: Job): Promise<string> => {
    const to = path`/queues/${queue.vhost}/${queue.name}/${verb.toLowerCase()}`;
    const request = isMove ? { to: text(form, "to") } : { first: form.has("first") };
    // All are found before any moves, or one that comes back at once would be found again.
    const ids = search ? await findAll(search, job) : chosen;
    const total: Moved = { moved: 0, left: 0, reason: null, resume: null };
    let sent = 0;
    const hasMore = (): boolean => !!total.resume || sent < (ids?.length ?? 0);
    if (ids?.length === 0) return "The search finds nothing that can be moved.";
    do {
      const which = total.resume
        ? { resume: total.resume }
        : { ids: ids?.slice(sent, (sent += IDS_AT_ONCE)) };
      const part = await call<Moved>("POST", to, { body: { ...request, ...which } });
      total.moved += part.moved;
      total.left += part.left;
      total.reason ??= part.reason;
      total.resume = part.resume;
      job.report(`${done} ${count(total.moved)} so far. Closing stops it.`);
    } while (hasMore() && !job.signal.aborted);

    const outcome = `${done} ${counted(total.moved, "message")}.`;
    const gone = (ids?.length ?? 0) - total.moved;
    if (total.left) throw new Error(`${outcome} The rest stay here: ${total.reason}`);
    if (hasMore()) return `${outcome} The rest stay.`;
    return gone > 0 ? `${outcome} ${count(gone)} had been delivered or removed already.` : outcome;
  };
  const all = counted((queue.messages_ready ?? 0) + (queue.messages_delayed ?? 0), "message");
  const [extent, which] = chosen
    ? ["chosen", counted(chosen.length, "message")]
    : search
      ? ["all found", "all that the search finds"]
      : ["all", "the whole queue"];
  return (
    <Action
      label={`${verb} ${extent}`}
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
        {!chosen &&
          !search &&
          ` The queue had ${all} when this opened, and any that have come since go too.`}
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
