import type { VNode } from "preact";
import { user } from "../../api/session";
import { moment } from "../../format";
import { asText, type Table as Values } from "../../json";
import { useStore } from "../../store";
import { Action } from "../../ui/Action";
import { Input, Select, text } from "../../ui/fields";
import { Name } from "../../ui/links";
import { Empty, Facts, Loaded, Section } from "../../ui/Page";
import { Table } from "../../ui/Table";
import { shortened } from "../topology/picture";
import { PageOfVhost } from "../workflows/Workflows";
import { type Board, type Lease, randomId, type Task, useBoard } from "./board";
import { Outputs, readOutputs } from "./Outputs";

const SHOWN_TASKS = 200;
const RULES = [
  ["", "I decide"],
  ["majority", "The majority decides"],
  ["first", "The first counts"],
] as const;

interface Props {
  board: Board;
  task: Task;
  me: string;
}

const ownLease = ({ leases }: Task, me: string): Lease | undefined =>
  leases.find((it) => it.user === me && !it.is_done);

function holder({ user, until, is_done, under, output }: Lease): string {
  if (output) return `${user} gave ${shortened(asText(output), 200)}`;
  if (is_done) return `${user} is done`;
  return under ? `${user} as a delegate` : `${user} until ${moment(until)}`;
}

function Brief({ task }: { task: Task }): VNode {
  const inputs = Object.entries(task.input).map(([name, it]) => [name, asText(it)]);
  const judged = task.leases.flatMap((it) =>
    it.output ? [[`${it.user} gave`, asText(it.output)]] : [],
  );
  const facts = [...inputs, ...judged].map(
    ([name = "", it = ""]) => [name, <Name key={name} text={it} />] as const,
  );
  return (
    <>
      {task.role.description && <p>{task.role.description}</p>}
      <Facts of={Object.fromEntries(facts)} />
    </>
  );
}

function Actions({ board, task, me }: Props): VNode | null {
  const [lease, title] = [ownLease(task, me), `${task.node} of ${task.instance}`];
  const ask = async (action: Values, refused: string): Promise<void> => {
    const refusal = await board.ask(task, me, lease?.id ?? randomId(), action);
    if (refusal) throw new Error(`${refused}: ${refusal}.`);
  };
  const take = (): Promise<void> => ask({ action: "take" }, "You cannot have it");
  const finish = async (form: FormData): Promise<string> => {
    const output = readOutputs(form, task.outputs);
    await ask({ action: "done", output }, "Your result is kept in the history, and not applied");
    return "Your result is handed in.";
  };
  const delegate = (form: FormData): Promise<void> => {
    const to = text(form, "to")
      .split(",")
      .map((it) => it.trim())
      .filter(Boolean);
    return ask(
      { action: "delegate", to, conflict: text(form, "conflict") || null },
      "It is not delegated",
    );
  };
  const hasPart = task.role.joint && task.leases.some((it) => it.user === me);
  if (!lease && (!task.free || hasPart)) return null;
  return (
    <>
      {lease?.id ? (
        <Action label="Finish" title={title} submit="Hand in" look="small" onSubmit={finish}>
          <Brief task={task} />
          <Outputs of={task.outputs} />
        </Action>
      ) : (
        <Action label="Take" title={title} look="small" onSubmit={take}>
          <Brief task={task} />
        </Action>
      )}
      {lease?.id && (
        <Action
          label="Renew"
          title={title}
          look="small"
          onSubmit={() => ask({ action: "renew" }, "It is not renewed")}
        >
          <p>Your lease begins again.</p>
        </Action>
      )}
      {lease?.id && !lease.under && (
        <Action label="Delegate" title={title} look="small" onSubmit={delegate}>
          <Input label="To" name="to" required help="Users of this role, with commas between." />
          <Select label="If their results differ" name="conflict" choices={RULES} />
        </Action>
      )}
      {lease && (
        <Action
          label="Release"
          title={title}
          look="small"
          onSubmit={() => ask({ action: "release" }, "It is not yours")}
        >
          <p>Someone else can then do it.</p>
        </Action>
      )}
    </>
  );
}

function Tasks({
  title,
  tasks,
  ...props
}: Omit<Props, "task"> & { title: string; tasks: Task[] }): VNode {
  return (
    <Section title={title}>
      <Table
        rows={tasks.slice(0, SHOWN_TASKS)}
        keyOf={(it) => [it.id]}
        empty={<Empty title="No task" />}
        columns={[
          { title: "Task", cell: (it) => <Name text={it.node} /> },
          { title: "Instance", cell: (it) => <Name text={`${it.process} ${it.instance}`} /> },
          { title: "Role", style: "minor", cell: (it) => <Name text={it.role.name} /> },
          {
            title: "Input",
            style: "minor",
            cell: (it) => <Name text={shortened(asText(it.input), 80)} />,
          },
          { title: "Due", style: "minor", cell: (it) => it.overdue_at && moment(it.overdue_at) },
          {
            title: "Who",
            style: "minor",
            cell: (it) => <Name text={it.leases.map(holder).join(", ")} />,
          },
          {
            title: "Actions",
            style: "buttons",
            cell: (task) => <Actions {...props} task={task} />,
          },
        ]}
      />
      {tasks.length > SHOWN_TASKS && (
        <p class="muted">
          These are the oldest {SHOWN_TASKS} of {tasks.length}.
        </p>
      )}
    </Section>
  );
}

function Lists({ vhost }: { vhost: string }): VNode {
  const [[board, tasks], me] = [useBoard(vhost), useStore(user)?.name ?? ""];
  if (tasks.error?.status === 404)
    return <Empty title="No workflows in this vhost">Tasks that have a role appear here.</Empty>;
  return (
    <Loaded from={tasks}>
      {(all) => (
        <>
          <Tasks title="Yours" tasks={all.filter((it) => ownLease(it, me))} {...{ board, me }} />
          <Tasks
            title="For your roles"
            tasks={all.filter((it) => !ownLease(it, me))}
            {...{ board, me }}
          />
        </>
      )}
    </Loaded>
  );
}

export function Worklist(): VNode {
  return (
    <PageOfVhost title="Worklist" at="#/worklist">
      {(vhost) => <Lists key={vhost} vhost={vhost} />}
    </PageOfVhost>
  );
}
