import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import type { Trend } from "../api/types";
import { moment } from "../format";
import { theme } from "../preferences";
import { useStore } from "../store";

const HEIGHT = 170;
const TIME_STEPS = [10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400, 21_600, 43_200];
const BYTE_STEPS = Array.from({ length: 60 }, (_, power) => 2 ** power);

export interface Line {
  label: string;
  trend?: Trend;
  /** The current figure of a level, which is fresher than its last sample. */
  now?: number;
}

interface Props {
  title: string;
  lines: Line[];
  seconds: number;
  /** The samples are counters, and their rates are drawn. */
  isRate?: boolean;
  inBytes?: boolean;
  format: (value: number) => string;
  formatTick: (value: number) => string;
}

type Points = [times: number[], ...lines: number[][]];

function points({ lines, isRate }: Props): Points {
  const oldestFirst = lines.map((line) => line.trend?.samples?.toReversed() ?? []);
  const times = (oldestFirst.find((samples) => samples.length) ?? []).map(
    (sample) => sample.timestamp / 1000,
  );
  const values = oldestFirst.map((samples) => {
    const levels = new Map(samples.map((sample) => [sample.timestamp / 1000, sample.sample]));
    const level = (time = 0): number => levels.get(time) ?? 0;
    if (!isRate) return times.map(level);
    return times.slice(1).map((time, index) => {
      const before = times[index] ?? 0;
      return Math.max(0, level(time) - level(before)) / (time - before);
    });
  });
  return [isRate ? times.slice(1) : times, ...values];
}

function options(props: Props, onCursor: (index: number | null) => void): uPlot.Options {
  const style = getComputedStyle(document.documentElement);
  const colour = (name: string): string => style.getPropertyValue(`--${name}`);
  const axis = {
    stroke: colour("muted"),
    font: `11px ${style.fontFamily}`,
    ticks: { show: false },
    grid: { stroke: colour("line"), width: 1 },
  };
  const clock = (time: number, step: number): string =>
    moment(time * 1000).slice(11, step < 60 ? 19 : 16);
  return {
    width: 0,
    height: HEIGHT,
    legend: { show: false },
    padding: [10, 26, 0, 0],
    cursor: { y: false, drag: { x: false, y: false } },
    hooks: { setCursor: [(plot) => onCursor(plot.cursor.idx ?? null)] },
    scales: {
      x: {
        range: (plot) => {
          const end = plot.data[0].at(-1) ?? Date.now() / 1000;
          return [end - props.seconds, end];
        },
      },
      y: { range: (_, __, most) => [0, Math.max(most * 1.1, 4)] },
    },
    axes: [
      {
        ...axis,
        size: 24,
        space: 64,
        incrs: TIME_STEPS,
        grid: { show: false },
        values: (_, times, __, ___, step) => times.map((time) => clock(time, step)),
      },
      {
        ...axis,
        ...(props.inBytes && { incrs: BYTE_STEPS }),
        size: 62,
        space: 32,
        values: (_, values) => values.map(props.formatTick),
      },
    ],
    series: [
      {},
      ...props.lines.map((_, index) => ({
        stroke: colour(`series-${index}`),
        fill: index ? undefined : `${colour("series-0")}18`,
        width: 1.75,
        // Lines often coincide, as deliveries and acks do.
        dash: index > 1 ? [4 * devicePixelRatio, 4 * devicePixelRatio] : undefined,
        points: { show: false },
      })),
    ],
  };
}

export function Chart(props: Props): VNode {
  const { title, lines, isRate, format, seconds } = props;
  const [holder, plot, latest] = [useRef<HTMLDivElement>(null), useRef<uPlot>(null), useRef(props)];
  const [cursor, setCursor] = useState<number | null>(null);
  const [colours, data] = [useStore(theme), points(props)];
  latest.current = props;

  useEffect(() => {
    if (!holder.current) return;
    const made = new uPlot(
      options(latest.current, setCursor),
      points(latest.current),
      holder.current,
    );
    const observer = new ResizeObserver(([it]) =>
      made.setSize({ width: it?.contentRect.width ?? 0, height: HEIGHT }),
    );
    observer.observe(holder.current);
    plot.current = made;
    return () => {
      observer.disconnect();
      made.destroy();
    };
  }, [holder, plot, latest, colours, seconds]);
  useEffect(() => plot.current?.setData(points(props)), [plot, props]);

  const time = cursor === null ? undefined : data[0][cursor];
  const value = (line: Line, index: number): number =>
    (cursor === null ? undefined : data[index + 1]?.[cursor]) ??
    (isRate ? line.trend?.rate : line.now) ??
    0;
  return (
    <figure class="chart">
      <figcaption>
        {title} {time && <small>{moment(time * 1000)}</small>}
      </figcaption>
      <div ref={holder} class="plot" aria-hidden />
      <ul class="legend">
        {lines.map((line, index) => (
          <li key={line.label} class={`series-${index}`}>
            {line.label} <strong>{format(value(line, index))}</strong>
          </li>
        ))}
      </ul>
    </figure>
  );
}
