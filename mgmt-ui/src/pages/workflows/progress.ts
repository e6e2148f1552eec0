// How far each node of an instance has come.
import type { Ending, Entry, Plan, Seat } from "./records";

export type StepState =
  "idle" | "waiting" | "ready" | "running" | "retrying" | "done" | "failed" | "stopped";

export interface Step {
  name: string;
  kind: string;
  peer: string;
  state: StepState;
  /** How often it has fired. */
  runs: number;
}

export interface Progress {
  plan: Plan;
  startedAt: number;
  steps: Step[];
  /** For each edge, how many tokens it has carried. */
  carried: number[];
  ending?: Ending;
}

const WAITS_FOR_ALL = ["task", "timer", "fork", "join"];

export const provider = (seat?: Seat): string => (seat?.worker ?? seat?.agent)?.peer ?? "";

export function progressOf(entries: Entry[]): Progress | undefined {
  const start = entries.find((it) => it.event === "started");
  if (!start) return undefined;
  const { plan } = start;
  const { nodes, edges } = plan.process;
  const carried = edges.map(() => 0);
  const steps = nodes.map(({ name, kind, role }, index): Step => ({
    name,
    kind,
    peer: role?.name ?? provider(plan.seats[index]),
    state: "idle",
    runs: 0,
  }));
  const named = new Map(steps.map((it) => [it.name, it]));
  const ending = entries.find((it) => it.event === "ended");
  const fired = new Set<string>();
  for (const entry of entries) {
    if (entry === ending) break;
    const step = "node" in entry && named.get(entry.node);
    if (!step || ("round" in entry && fired.has(`${entry.round} ${step.name}`))) continue;
    if (entry.event === "moved") [step.peer, step.state] = [provider(entry.to), "idle"];
    else if (entry.event === "began" || (entry.event === "asked" && entry.action === "take"))
      step.state = "running";
    else if (entry.event === "failed" || (entry.event === "asked" && entry.action === "fail"))
      step.state = "retrying";
    else if (
      entry.event === "lapsed" ||
      entry.event === "revoked" ||
      (entry.event === "asked" && entry.action === "release")
    )
      step.state = "idle";
    else if (entry.event === "fired") {
      fired.add(`${entry.round} ${step.name}`);
      [step.state, step.runs] = ["idle", step.runs + 1];
      for (const edge of entry.edges) if (edge in carried) carried[edge] = (carried[edge] ?? 0) + 1;
    }
  }
  for (const step of steps) {
    const tokens = carried.filter((_, index) => edges[index]?.to === step.name);
    const all = step.kind === "start" ? 1 : tokens.reduce((a, b) => a + b, 0);
    const [due, begun] =
      WAITS_FOR_ALL.includes(step.kind) && tokens.length
        ? [Math.min(...tokens), Math.max(...tokens)]
        : [all, all];
    if (ending?.reason?.includes(`${step.kind} ${JSON.stringify(step.name)} failed`))
      step.state = "failed";
    else if ((begun > step.runs || step.state !== "idle") && ending) step.state = "stopped";
    else if (step.state === "idle" && begun > step.runs)
      step.state = due > step.runs && step.kind !== "timer" ? "ready" : "waiting";
    else if (step.state === "idle" && step.runs) step.state = "done";
  }
  return { plan, startedAt: start.at, steps, carried, ending };
}
