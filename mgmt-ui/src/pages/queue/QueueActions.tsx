import type { VNode } from "preact";
import { path, put, remove } from "../../api/client";
import { useResource } from "../../api/resource";
import { useRights } from "../../api/rights";
import type { Queue } from "../../api/types";
import { bytes, count, counted } from "../../format";
import { go, withQuery } from "../../route";
import { Action } from "../../ui/Action";
import { Check } from "../../ui/fields";
import { Loaded } from "../../ui/Page";
import { usePolicy } from "../admin/ChangeSettings";
import { Dependents, removeWithPolicy } from "../Dependents";

/** Says what a purge or a delete would lose, by the counts of this moment. */
function Loss({ at, isPurge }: { at: string; isPurge?: boolean }): VNode {
  return (
    <Loaded from={useResource<Queue>(at)}>
      {({ messages, messages_ready: ready = 0, consumers = 0, ...queue }) => {
        if (messages === undefined)
          return (
            <p>The queue is down, so its messages cannot be counted. All of them will be lost.</p>
          );
        const [lost, size] = isPurge
          ? [ready, queue.message_bytes_ready]
          : [messages, queue.message_bytes];
        return (
          <p>
            <b>
              {counted(lost, isPurge ? "ready message" : "message")} ({bytes(size)})
            </b>{" "}
            will be lost for good, with{" "}
            {isPurge && !!queue.messages_delayed && (
              <b>{count(queue.messages_delayed)} waiting for a retry and </b>
            )}
            any that arrive meanwhile. None is dead-lettered.{" "}
            {isPurge
              ? "Unacked messages stay."
              : `Its bindings are deleted${consumers ? `, and ${counted(consumers, "consumer")} cancelled` : ""}.`}
            {!isPurge && !!queue.messages_delayed && (
              <b> The count includes {count(queue.messages_delayed)} waiting for a retry.</b>
            )}
            {!isPurge && !!queue.messages_dlx && (
              <b>
                {" "}
                The count includes {counted(queue.messages_dlx, "dead letter")} that no queue has
                taken yet.
              </b>
            )}
          </p>
        );
      }}
    </Loaded>
  );
}

export function QueueActions({ queue }: { queue: Queue }): VNode {
  const { vhost, name, paused, type, exclusive } = queue;
  const rights = useRights("queue", queue);
  const { own } = usePolicy(type === "stream" ? "stream" : "queue", queue);
  const at = path`/queues/${vhost}/${name}`;
  const purge = async (): Promise<string> => {
    await remove(`${at}/contents`);
    return "The queue is purged.";
  };
  const destroy = async (form: FormData): Promise<string> => {
    const conditions = {
      "if-empty": String(form.has("if-empty")),
      "if-unused": String(form.has("if-unused")),
    };
    const outcome = await removeWithPolicy(withQuery(at, conditions), "queue", form, own);
    go("#/queues");
    return outcome;
  };
  return (
    <>
      <a class="button" href={withQuery("#/topology", { vhost, queue: name })}>
        Topology
      </a>
      {!rights.configure || exclusive ? null : paused ? (
        <Action label="Resume" title={`Resume ${name}?`} onSubmit={() => remove(`${at}/pause`)}>
          <p>Its consumers get messages again.</p>
        </Action>
      ) : (
        <Action label="Pause" title={`Pause ${name}?`} onSubmit={() => put(`${at}/pause`)}>
          <p>
            Consumers stay subscribed, and get nothing until it is resumed. Publishing, expiry and
            length limits go on.
          </p>
        </Action>
      )}
      {rights.read && !exclusive && type !== "stream" && (
        <Action
          label="Purge"
          title={`Purge ${name}?`}
          submit="Purge messages"
          isDestructive
          onSubmit={purge}
        >
          <Loss at={at} isPurge />
        </Action>
      )}
      {rights.configure && !exclusive && (
        <Action
          label="Delete"
          title={`Delete ${name}?`}
          submit="Delete queue"
          isDestructive
          onSubmit={destroy}
        >
          <Loss at={at} />
          <Dependents at={at} policy={own} />
          <Check
            label="Only if no message is ready or waiting"
            name="if-empty"
            help="Unacked messages do not count."
          />
          <Check label="Only if it has no consumer" name="if-unused" />
        </Action>
      )}
    </>
  );
}
