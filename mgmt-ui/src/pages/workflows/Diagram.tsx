// An instance as an activity diagram.
import { Graph, layout } from "@dagrejs/dagre";
import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import { Arrowhead } from "../topology/Arrowhead";
import { type Point, shortened, shortenedName } from "../topology/picture";
import type { Instance, Process, Step } from "./types";

const GUARD_CHARACTERS = 32;

type Box = Point & { width: number; height: number };
type Line = { from: string; to: string; text: string; guard?: string; isAid?: boolean };

function sizeOf(kind: string): { width: number; height: number } {
  if (kind === "task" || kind === "timer") return { width: 184, height: 46 };
  return kind === "fork" || kind === "join" ? { width: 72, height: 7 } : { width: 24, height: 24 };
}

const guardText = (guard?: string): string =>
  guard ? `[${shortened(guard, GUARD_CHARACTERS)}]` : "";

/** The edges, and after them a line from each task to those that aid it. */
function linesOf({ nodes, edges }: Process): Line[] {
  const aids = nodes.flatMap(({ name, compensation, role }) => [
    { from: name, to: compensation, text: "to undo" },
    {
      from: name,
      to: typeof role?.joint === "object" ? role.joint?.task : undefined,
      text: "on conflict",
    },
  ]);
  return [
    ...edges.map((edge) => ({ ...edge, text: guardText(edge.guard) })),
    ...aids.flatMap(({ to, ...line }) => (to ? [{ ...line, to, isAid: true }] : [])),
  ];
}

function arrange(process: Process): {
  whole: { width: number; height: number };
  boxes: Box[];
  lines: (Line & Box & { points: Point[] })[];
} {
  const { nodes } = process;
  const graph = new Graph({ multigraph: true });
  const whole = { nodesep: 28, ranksep: 30, marginx: 10, marginy: 10, width: 0, height: 0 };
  graph.setGraph(whole);
  const boxes = nodes.map(({ kind }) => ({ ...sizeOf(kind), x: 0, y: 0 }));
  boxes.forEach((box, index) => graph.setNode(String(index), box));
  const places = new Map(nodes.map(({ name }, index) => [name, String(index)]));
  const lines = linesOf(process).map((edge, index) => {
    const line = {
      ...edge,
      width: edge.text.length * 6.8,
      height: edge.text ? 16 : 0,
      labelpos: "c",
      points: [] as Point[],
      x: 0,
      y: 0,
    };
    graph.setEdge(places.get(edge.from) ?? "0", places.get(edge.to) ?? "0", line, String(index));
    return line;
  });
  layout(graph);
  return { whole, boxes, lines };
}

type Node = Process["nodes"][number] & Step;

const STATES: Record<string, string> = {
  idle: "not reached",
  unprovided: "no provider",
  offered: "on the worklist",
  in_conflict: "in conflict",
  defaulted: "gave its default",
  undoing: "being undone",
};

function Shape({ step, box: { width, height } }: { step: Node; box: Box }): VNode {
  const frame = { x: -width / 2, y: -height / 2, width, height };
  switch (step.kind) {
    case "task":
    case "timer":
      return (
        <>
          <rect {...frame} rx={step.kind === "task" ? 10 : 23} />
          <text class="title" y={-3}>
            {shortenedName(step.name, 21)}
          </text>
          <text y={13}>
            {shortened(
              [STATES[step.state] ?? step.state, step.runs > 1 && `×${step.runs}`, step.executor]
                .filter(Boolean)
                .join(" · "),
              28,
            )}
          </text>
        </>
      );
    case "fork":
    case "join":
      return <rect class="solid" {...frame} />;
    case "start":
      return <circle class="solid" r={10} />;
    case "end":
      return (
        <>
          <circle r={12} />
          <circle class="solid" r={7} />
        </>
      );
    case "stop":
      return (
        <>
          <circle r={12} />
          <path d="M-8,-8L8,8M-8,8L8,-8" />
        </>
      );
    default:
      return <path d="M0,-14L14,0L0,14L-14,0z" />;
  }
}

export function Diagram({ id, process, steps, carried }: Instance): VNode {
  // eslint-disable-next-line react-hooks/exhaustive-deps -- An instance's process never changes.
  const { whole, boxes, lines } = useMemo(() => arrange(process), [id]);
  return (
    <div class="scroller">
      <svg
        class="graph"
        viewBox={`0 0 ${whole.width} ${whole.height}`}
        style={{ maxWidth: `${whole.width}px`, minWidth: `${whole.width * 0.72}px` }}
        role="group"
        aria-label="Diagram"
      >
        <Arrowhead tip={8} />
        {lines.map(({ points, x, y, text, guard, isAid }, index) => (
          <g key={index} class={carried[index] ? "link taken" : "link"}>
            <title>{guard}</title>
            <path
              d={`M${points.map((point) => `${point.x},${point.y}`).join("L")}`}
              marker-end="url(#arrow)"
              stroke-dasharray={isAid ? 4 : undefined}
            />
            {text && (
              <text x={x} y={y + 4} text-anchor="middle">
                {text}
              </text>
            )}
          </g>
        ))}
        {process.nodes.map((node, index) => {
          const step = { ...node, ...(steps[index] as Step) };
          const [box, label] = [boxes[index], `${step.kind} ${step.name}: ${step.state}`];
          return (
            box && (
              <g
                key={index}
                class={`step ${step.state}`}
                transform={`translate(${box.x},${box.y})`}
                role="img"
                aria-label={label}
              >
                <title>{`${step.name}: ${step.detail ?? STATES[step.state] ?? step.state} (${step.executor})`}</title>
                <Shape step={step} box={box} />
              </g>
            )
          );
        })}
      </svg>
    </div>
  );
}
