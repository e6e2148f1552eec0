import type { VNode } from "preact";
import { useEffect, useMemo, useRef } from "preact/hooks";
import { compact, counted } from "../../format";
import { exchangeTitle, placeHref } from "../../ui/links";
import { Arrowhead } from "./Arrowhead";
import {
  arrange,
  BOX,
  labelText,
  type Line,
  type Picture,
  type Place,
  type Point,
  shortenedName,
} from "./picture";

/** Below this the text is too small to read, and the picture scrolls instead. */
const LEAST_SCALE = 0.72;

function figures({ kind, type, messages, consumers, message_stats: stats }: Place): string[] {
  const [into, out] =
    kind === "queue"
      ? [stats?.publish_details, stats?.deliver_get_details]
      : [stats?.publish_in_details, stats?.publish_out_details];
  const flow =
    into?.rate || out?.rate
      ? `in ${compact(into?.rate ?? 0)}/s · out ${compact(out?.rate ?? 0)}/s`
      : "";
  const stock =
    messages === undefined
      ? type
      : `${compact(messages)} queued · ${counted(consumers ?? 0, "consumer")}`;
  return [stock ?? kind, flow].filter(Boolean);
}

function Box(props: { vhost: string; place: Place; at: Point; isLit: boolean }): VNode {
  const { vhost, place, at, isLit } = props;
  const [title, lines] = [exchangeTitle(place.name), figures(place)];
  return (
    <a
      href={placeHref(place.kind, { vhost, name: place.name })}
      class={`place ${place.kind} ${isLit ? "lit" : ""}`}
      aria-label={`${place.kind} ${title}`}
    >
      <title>{title}</title>
      <svg x={at.x - BOX.width / 2} y={at.y - BOX.height / 2} {...BOX}>
        <rect
          x={1}
          y={1}
          width={BOX.width - 2}
          height={BOX.height - 2}
          rx={place.kind === "queue" ? 4 : 18}
        />
        <text class="title" x={14} y={lines.length > 1 ? 17 : 23}>
          {shortenedName(title, place.hidden_links ? 17 : 23)}
        </text>
        {lines.map((line, index) => (
          <text key={index} x={14} y={(lines.length > 1 ? 31 : 38) + 13 * index}>
            {line}
          </text>
        ))}
      </svg>
      {!!place.hidden_links && (
        <text x={at.x + BOX.width / 2 - 10} y={at.y - 9} text-anchor="end">
          <title>{counted(place.hidden_links, "more link")}, not drawn</title>+
          {compact(place.hidden_links)}
        </text>
      )}
    </a>
  );
}

/** Leaves and enters each box at its side, and runs level below its label. */
function curve({ points, label }: Line, from?: Point, to?: Point): string {
  const heading = Math.sign((to?.x ?? 0) - (from?.x ?? 0));
  const underLabel = (point: Point): Point[] =>
    [-1, 1].map((end) => ({ x: point.x + (end * heading * label.width) / 2, y: point.y }));
  const middle = points
    .slice(1, -1)
    .flatMap((point) => (point.x === label.x ? underLabel(point) : [point]));
  const side = (box?: Point, towards?: Point): Point[] =>
    box && towards ? [{ x: box.x + (Math.sign(towards.x - box.x) * BOX.width) / 2, y: box.y }] : [];
  const all =
    from === to ? points : [...side(from, middle[0]), ...middle, ...side(to, middle.at(-1))];
  return all
    .map(({ x, y }, index) => {
      const last = all[index - 1];
      return last
        ? `C${(last.x + x) / 2},${last.y} ${(last.x + x) / 2},${y} ${x},${y}`
        : `M${x},${y}`;
    })
    .join("");
}

export function Drawing(props: {
  vhost: string;
  picture: Picture;
  isTestingRoute: boolean;
}): VNode {
  const { vhost, picture, isTestingRoute } = props;
  const { places, links, lit } = picture;
  const shape = JSON.stringify([[...places.keys()], [...links.values()]]);
  // eslint-disable-next-line react-hooks/exhaustive-deps -- New rates must not move anything.
  const { width, height, centres, lines } = useMemo(() => arrange(picture), [shape]);
  const frame = useRef<HTMLDivElement>(null);
  const litPath = JSON.stringify([...lit]);
  useEffect(() => {
    const target =
      frame.current?.querySelector(".lit.queue") ?? frame.current?.querySelector(".place.lit");
    target?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }, [litPath, shape]);
  return (
    <div ref={frame} class="scroller topology">
      <svg
        class={isTestingRoute ? "graph testing-route" : "graph"}
        viewBox={`0 0 ${width} ${height}`}
        style={{ maxWidth: `${width}px`, minWidth: `${width * LEAST_SCALE}px` }}
        role="group"
        aria-label="Topology"
      >
        <Arrowhead tip={7} />
        {[...links].map(([id, link]) => {
          const line = lines.get(id);
          return (
            line && (
              <g key={id} class={`link ${link.via} ${lit.has(id) ? "lit" : ""}`}>
                <title>{link.label}</title>
                <path
                  d={curve(line, centres.get(link.from), centres.get(link.to))}
                  marker-end="url(#arrow)"
                />
                {link.label && (
                  <text x={line.label.x} y={line.label.y - 5} text-anchor="middle">
                    {labelText(link)}
                  </text>
                )}
              </g>
            )
          );
        })}
        {[...centres].map(([id, at]) => {
          const place = places.get(id);
          return place && <Box key={id} vhost={vhost} place={place} at={at} isLit={lit.has(id)} />;
        })}
      </svg>
    </div>
  );
}
