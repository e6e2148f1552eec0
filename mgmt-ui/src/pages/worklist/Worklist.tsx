import { Fragment, type VNode } from "preact";
import { path } from "../../api/client";
import { moment } from "../../format";
import { asShown, asText, type Table as Values } from "../../json";
import { Action } from "../../ui/Action";
import { Input, Select, text } from "../../ui/fields";
import type { Job } from "../../ui/Form";
import { Name } from "../../ui/links";
import { Empty, Facts, Section } from "../../ui/Page";
import { PagedTable } from "../../ui/Table";
import { shortened } from "../topology/picture";
import { PageOfVhost } from "../workflows/Workflows";
import { Outputs, readOutputs } from "./Outputs";
import { ask, type Lease, type Task } from "./requests";

const RULES = [
  ["", "I decide"],
  ["majority", "The majority decides"],
  ["first", "The first counts"],
] as const;

function holder({ user, until, is_done, under, output }: Lease): string {
  if (output) return `${user} gave ${shortened(asText(output), 200)}`;
  if (is_done) return `${user} is done`;
  return under ? `${user} as a delegate` : `${user} until ${moment(until)}`;
}

function Brief({ task }: { task: Task }): VNode {
  const inputs = Object.entries(task.input).map(([name, it]) => [name, asShown(it)]);
  const judged = task.leases.flatMap((lease) =>
    lease.output ? [[`${lease.user} gave`, asText(lease.output)]] : [],
  );
  const facts = [...inputs, ...judged].map(
    ([name = "", it = ""]) => [name, <Name key={name} text={it} />] as const,
  );
  return (
    <>
      {task.role.description && <p>{task.role.description}</p>}
      {task.undoes?.is_outcome_unknown && (
        <p class="notice warn">
          The task that this undoes gave no result, and may not have had its effect.
        </p>
      )}
      <Facts of={Object.fromEntries(facts)} />
    </>
  );
}

function Actions({ vhost, task }: { vhost: string; task: Task }): VNode {
  const title = `${task.node} of ${task.instance}`;
  const request = async (job: Job, action: Values, refused: string): Promise<void> => {
    const refusal = await ask(job, vhost, task, action);
    if (refusal) throw new Error(`${refused}: ${refusal}.`);
  };
  const take = (_: FormData, job: Job): Promise<void> =>
    request(job, { action: "take" }, "You cannot have it");
  const finish = async (form: FormData, job: Job): Promise<string> => {
    const output = readOutputs(form, task.outputs);
    await request(
      job,
      { action: "done", output },
      "Your result is kept in the history, and not applied",
    );
    return "Your result is handed in.";
  };
  const delegate = (form: FormData, job: Job): Promise<void> => {
    const to = text(form, "to")
      .split(",")
      .map((part) => part.trim())
      .filter(Boolean);
    return request(
      job,
      { action: "delegate", to, conflict: text(form, "conflict") || null },
      "It is not delegated",
    );
  };
  const can = (action: string): boolean => task.actions.includes(action);
  return (
    <>
      {can("done") && (
        <Action label="Finish" title={title} submit="Hand in" look="small" onSubmit={finish}>
          <Brief task={task} />
          <Outputs of={task.outputs} />
        </Action>
      )}
      {can("take") && (
        <Action label="Take" title={title} look="small" onSubmit={take}>
          <Brief task={task} />
        </Action>
      )}
      {can("renew") && (
        <Action
          label="Renew"
          title={title}
          look="small"
          onSubmit={(_, job) => request(job, { action: "renew" }, "It is not renewed")}
        >
          <p>Your lease begins again.</p>
        </Action>
      )}
      {can("delegate") && (
        <Action label="Delegate" title={title} look="small" onSubmit={delegate}>
          <Input label="To" name="to" required help="Users of this role, with commas between." />
          <Select label="If their results differ" name="conflict" choices={RULES} />
        </Action>
      )}
      {can("release") && (
        <Action
          label="Release"
          title={title}
          look="small"
          onSubmit={(_, job) => request(job, { action: "release" }, "It is not yours")}
        >
          <p>Someone else can then do it.</p>
        </Action>
      )}
    </>
  );
}

function Tasks({ vhost, isOwn }: { vhost: string; isOwn: boolean }): VNode {
  return (
    <Section title={isOwn ? "Yours" : "For your roles"}>
      <PagedTable<Task>
        path={`${path`/worklist/${vhost}`}?mine=${isOwn}`}
        prefix={isOwn ? "own-" : ""}
        filterHint="Filter by task, instance, process or role"
        keyOf={(task) => [task.id]}
        absent={
          <Empty title="No workflows in this vhost">Tasks that have a role appear here.</Empty>
        }
        empty={<Empty title="No task" />}
        columns={[
          { title: "Task", cell: (task) => <Name text={task.node} /> },
          { title: "Instance", cell: (task) => <Name text={`${task.process} ${task.instance}`} /> },
          { title: "Role", style: "minor", cell: (task) => <Name text={task.role.name} /> },
          {
            title: "Input",
            style: "minor",
            cell: (task) => <Name text={shortened(asText(task.input), 80)} />,
          },
          {
            title: "Due",
            style: "minor",
            cell: (task) => task.overdue_at && moment(task.overdue_at),
          },
          {
            title: "Who",
            style: "minor",
            cell: (task) => <Name text={task.leases.map(holder).join(", ")} />,
          },
          {
            title: "Actions",
            style: "buttons",
            cell: (task) => <Actions vhost={vhost} task={task} />,
          },
        ]}
      />
    </Section>
  );
}

export function Worklist(): VNode {
  return (
    <PageOfVhost title="Worklist" at="#/worklist">
      {(vhost) => (
        <Fragment key={vhost}>
          <Tasks vhost={vhost} isOwn />
          <Tasks vhost={vhost} isOwn={false} />
        </Fragment>
      )}
    </PageOfVhost>
  );
}
