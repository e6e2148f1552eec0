// The charts that several pages share, and how far back they go.
import type { ComponentChildren, VNode } from "preact";
import type { DataFlow, Figures, Lengths, MessageStats, Trend } from "../api/types";
import { byteRate, bytes, compact, count, rate } from "../format";
import { setParameters, useParameter, withQuery } from "../route";
import { Chart, type Line } from "./Chart";
import { Select } from "./fields";
import { Section } from "./Page";

interface Range {
  label: string;
  seconds: number;
  step: number;
}

const USUAL: Range = { label: "5 minutes", seconds: 300, step: 5 };
const RANGES: Range[] = [
  { label: "1 minute", seconds: 60, step: 5 },
  USUAL,
  { label: "1 hour", seconds: 3600, step: 60 },
  { label: "8 hours", seconds: 28_800, step: 600 },
  { label: "1 day", seconds: 86_400, step: 1800 },
];

function useRange(): Range {
  const seconds = Number(useParameter("range"));
  return RANGES.find((range) => range.seconds === seconds) ?? USUAL;
}

/** The path, asking for the samples that charts need. */
export function useSampled(path: string): string {
  const { seconds, step } = useRange();
  const families = ["lengths", "msg_rates", "data_rates", "node_stats"];
  const query = families.flatMap(
    (family) =>
      [
        [`${family}_age`, seconds + step],
        [`${family}_incr`, step],
      ] as const,
  );
  return withQuery(path, Object.fromEntries(query));
}

/** The broker keeps a day of nodes, vhosts and totals, and an hour of the rest. */
export function Charts(props: { keepsADay?: boolean; children: ComponentChildren }): VNode {
  const ranges = RANGES.filter((range) => props.keepsADay || range.seconds <= 3600);
  const choices = ranges.map((range) => [String(range.seconds), range.label] as const);
  const picker = (
    <Select
      label="Last"
      choices={choices}
      value={String(useRange().seconds)}
      onPick={(range) => setParameters({ range })}
    />
  );
  return (
    <Section title="Activity" actions={picker}>
      <div class="charts">{props.children}</div>
    </Section>
  );
}

interface Props<Name extends string> {
  title: string;
  of: Figures<NoInfer<Name>> | undefined;
  labels: Record<Name, string>;
  isRate?: boolean;
  inBytes?: boolean;
}

export function TrendChart<Name extends string>({
  of,
  labels,
  inBytes,
  ...rest
}: Props<Name>): VNode {
  const lines = (Object.keys(labels) as Name[]).map((name): Line => ({
    label: labels[name],
    trend: of?.[`${name}_details`] as Trend | undefined,
    now: of?.[name],
  }));
  const [level, flow] = inBytes ? [bytes, byteRate] : [count, rate];
  return (
    <Chart
      {...rest}
      lines={lines}
      inBytes={inBytes}
      seconds={useRange().seconds}
      format={rest.isRate ? flow : level}
      formatTick={inBytes ? bytes : compact}
    />
  );
}

export function DepthChart({ of }: { of: Lengths }): VNode {
  return (
    <TrendChart
      title="Queued messages"
      of={of}
      labels={{ messages_ready: "Ready", messages_unacknowledged: "Unacked" }}
    />
  );
}

const FLOW = {
  publish: "Published",
  deliver_get: "Delivered",
  ack: "Acked",
  redeliver: "Redelivered",
};
const OUTCOMES = {
  confirm: "Confirmed",
  drop_unroutable: "Dropped",
  return_unroutable: "Returned",
};

export function RateChart({ of, isQueue }: { of?: MessageStats; isQueue?: boolean }): VNode {
  return (
    <TrendChart
      title="Message rates"
      of={of}
      isRate
      labels={isQueue ? FLOW : { ...FLOW, ...OUTCOMES }}
    />
  );
}

export function DataChart({ of }: { of: DataFlow }): VNode {
  return (
    <TrendChart
      title="Data rates"
      of={of}
      isRate
      inBytes
      labels={{ recv_oct: "From clients", send_oct: "To clients" }}
    />
  );
}
