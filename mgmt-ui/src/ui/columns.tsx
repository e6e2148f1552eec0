// Columns that several lists have.
import type { MessageStats } from "../api/types";
import { count, rate } from "../format";
import { VhostLink } from "./links";
import type { Column } from "./Table";

type Style = "number" | "minor number";
type Counter = Exclude<keyof MessageStats, `${string}_details`>;

export const VHOST_COLUMN: Column<{ vhost: string }> = {
  title: "Vhost",
  sort: "vhost",
  style: "minor",
  cell: (row) => <VhostLink name={row.vhost} />,
};

export function countColumn<Field extends string>(
  title: string,
  field: Field,
  style: Style = "minor number",
): Column<Partial<Record<Field, number>>> {
  return { title, sort: field, style, cell: (row) => count(row[field]) };
}

export function rateColumn(
  title: string,
  counter: Counter,
  style: Style = "minor number",
): Column<{ message_stats?: MessageStats }> {
  const trend = `${counter}_details` as const;
  return {
    title,
    sort: `message_stats.${trend}.rate`,
    style,
    cell: (row) => rate(row.message_stats?.[trend]?.rate),
  };
}
