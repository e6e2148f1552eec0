// What the graph shows, and where.
import { Graph, layout } from "@dagrejs/dagre";
import type { Binding, MessageStats, PlaceKind } from "../../api/types";
import { asShown, type Table } from "../../json";

export interface Place {
  kind: PlaceKind;
  name: string;
  type?: string;
  messages?: number;
  consumers?: number;
  hidden_links?: number;
  message_stats?: MessageStats;
}

type Match = Pick<Binding, "routing_key" | "arguments">;

export interface TopologyAnswer {
  places: Place[];
  links: { from: number; to: number; via: string; binding_count: number; bindings: Match[] }[];
  queue_count: number;
}

export interface Step {
  source: string;
  destination: string;
  destination_type: PlaceKind;
  via: string;
  routing_key?: string;
  arguments?: Table;
  by_chance: boolean;
}

export interface Link {
  from: string;
  to: string;
  via: string;
  label: string;
}

export interface Picture {
  places: Map<string, Place>;
  links: Map<string, Link>;
  /** The ids of the places and links that the tested message passes. */
  lit: Set<string>;
}

export const BOX = { width: 190, height: 52 };
const MAX_STEPS = 100;
const MAX_LABEL = 22;

export function idOf(kind: PlaceKind, name: string): string {
  return `${kind} ${name}`;
}

export function shortened(text: string, most: number): string {
  const letters = [...text];
  return letters.length > most ? `${letters.slice(0, most - 1).join("")}…` : text;
}

/** Names that belong together mostly differ at their ends, so it is the middle that is cut. */
export function shortenedName(name: string, most: number): string {
  const letters = [...name];
  if (letters.length <= most) return name;
  const head = Math.floor((most - 1) / 2);
  return [...letters.slice(0, head), "…", ...letters.slice(head + 1 - most)].join("");
}

export function labelOf(via: string, matches: Partial<Match>[], count: number): string {
  if (via !== "binding")
    return { "alternate-exchange": "unmatched", "dead-letter": "dead letters" }[via] ?? "";
  const words = matches.map(
    ({ routing_key: key, arguments: pairs = {} }) =>
      key ||
      Object.entries(pairs)
        .filter(([name]) => name !== "x-match")
        .map(([name, it]) => `${name}=${asShown(it)}`)
        .join(" "),
  );
  return words.join(", ") + (count > matches.length ? ` +${count - matches.length}` : "");
}

/** The steps may pass through places that the broker left out of the topology. */
export function compose(topology: TopologyAnswer, steps: Step[]): Picture {
  const ids = topology.places.map((place) => idOf(place.kind, place.name));
  const places = new Map(topology.places.map((place) => [idOf(place.kind, place.name), place]));
  const [links, lit] = [new Map<string, Link>(), new Set<string>()];
  const join = (link: Link): string => {
    const id = JSON.stringify([link.from, link.to, link.via]);
    // The first step along a link names the binding that matched, in place of all that it has.
    if (!lit.has(id)) links.set(id, link);
    return id;
  };
  const visit = (kind: PlaceKind, name: string): string => {
    const id = idOf(kind, name);
    if (!places.has(id)) places.set(id, { kind, name });
    lit.add(id);
    return id;
  };
  for (const { from, to, via, bindings, binding_count } of topology.links) {
    join({
      from: ids[from] ?? "",
      to: ids[to] ?? "",
      via,
      label: labelOf(via, bindings, binding_count),
    });
  }
  for (const step of steps.filter((step) => step.via !== "delay").slice(0, MAX_STEPS)) {
    const [from, to] = [
      visit("exchange", step.source),
      visit(step.destination_type, step.destination),
    ];
    lit.add(join({ from, to, via: step.via, label: labelOf(step.via, [step], 1) }));
  }
  return { places, links, lit };
}

export interface Point {
  x: number;
  y: number;
}

export interface Line {
  points: Point[];
  label: Point & { width: number };
}

export interface Layout {
  width: number;
  height: number;
  centres: Map<string, Point>;
  lines: Map<string, Line>;
}

export function labelText(link: Link): string {
  return shortenedName(link.label, MAX_LABEL);
}

export function arrange({ places, links }: Picture): Layout {
  const graph = new Graph({ multigraph: true });
  const whole = {
    rankdir: "LR",
    nodesep: 14,
    ranksep: 64,
    edgesep: 10,
    marginx: 8,
    marginy: 8,
    width: 0,
    height: 0,
  } as const;
  graph.setGraph(whole);
  // Places are passed by number, since the library keeps names as the keys of plain objects.
  const ids = [...places.keys()].sort();
  const boxes = ids.map(() => ({ ...BOX, x: 0, y: 0 }));
  boxes.forEach((box, index) => graph.setNode(String(index), box));
  const edges = [...links]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([id, link], index) => {
      const edge = {
        width: labelText(link).length * 6.8,
        height: 26,
        labelpos: "c",
        points: [] as Point[],
        x: 0,
        y: 0,
      };
      graph.setEdge(
        String(ids.indexOf(link.from)),
        String(ids.indexOf(link.to)),
        edge,
        String(index),
      );
      return [id, edge] as const;
    });
  layout(graph);
  return {
    width: whole.width,
    height: whole.height,
    centres: new Map(ids.map((id, index) => [id, boxes[index] ?? { x: 0, y: 0 }])),
    lines: new Map(edges.map(([id, edge]) => [id, { points: edge.points, label: edge }])),
  };
}
