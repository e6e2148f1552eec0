import type { VNode } from "preact";
import { count } from "../format";

const REASONS = new Map([
  ["rejected", "rejected by a consumer"],
  ["expired", "expired"],
  ["maxlen", "pushed out by the length limit"],
  ["delivery_limit", "delivered too often"],
  ["refused", "refused while the queue was full"],
  ["unroutable", "with no route"],
  ["cycle", "in a cycle of dead letters"],
  ["duplicate", "as duplicates"],
  ["retention", "by the stream’s retention"],
  ["purged", "purged"],
]);

/** A line for each reason for which messages were dropped. */
export function droppedLines(byReason: Record<string, number> = {}): VNode[] | false {
  const lines = Object.entries(byReason).map(([reason, dropped]) => (
    <div key={reason}>
      {count(dropped)} {REASONS.get(reason) ?? reason}
    </div>
  ));
  return lines.length > 0 && lines;
}
