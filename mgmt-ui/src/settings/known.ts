// The settings that have an effect, by their names in policies. As arguments they start with `x-`.
import { BYTE_UNITS, count, exactly, TIME_UNITS } from "../format";
import { asShown } from "../json";
import type { Choices } from "../ui/fields";

export type Subject = "queue" | "stream" | "exchange";

export interface Setting {
  name: string;
  label: string;
  help: string;
  kind: "time" | "bytes" | "age" | "count" | "text" | "flag" | "choice";
  subjects: Subject[];
  /** What a count is of. */
  unit?: string;
  choices?: Choices;
  /** Who may set it besides a declaration: by default, a policy. */
  scope?: "argument" | "operator";
}

const QUEUES: Subject[] = ["queue"];
const BOTH: Subject[] = ["queue", "stream"];

// prettier-ignore
export const SETTINGS: Setting[] = [
  { name: "message-ttl", label: "Message TTL", kind: "time", subjects: QUEUES, scope: "operator",
    help: "A message that has waited this long is dead-lettered, or dropped." },
  { name: "expires", label: "Delete when unused for", kind: "time", subjects: QUEUES, scope: "operator",
    help: "With no consumer, get or declare for this long, the queue and its messages are deleted." },
  { name: "max-length", label: "Maximum length", kind: "count", unit: "messages", subjects: QUEUES, scope: "operator",
    help: "Counts ready messages. Beyond it the oldest go, unless “When full” says otherwise." },
  { name: "max-length-bytes", label: "Maximum size", kind: "bytes", subjects: BOTH, scope: "operator",
    help: "Counts bodies. Beyond it the oldest go, unless “When full” says otherwise." },
  { name: "overflow", label: "When full", kind: "choice", subjects: QUEUES, scope: "operator",
    choices: [["drop-head", "Drop the oldest"], ["reject-publish", "Refuse new ones"], ["reject-publish-dlx", "Refuse and dead-letter new ones"]],
    help: "What happens at the maximum length or size." },
  { name: "max-age", label: "Keep for", kind: "age", subjects: ["stream"],
    help: "Older messages are dropped from the stream." },
  { name: "dead-letter-exchange", label: "Dead-letter exchange", kind: "text", subjects: QUEUES,
    help: "Takes what is rejected, expires or is over a limit. Empty means the default exchange." },
  { name: "dead-letter-routing-key", label: "Dead-letter routing key", kind: "text", subjects: QUEUES,
    help: "Replaces a dead letter’s own key." },
  { name: "dead-letter-strategy", label: "Undeliverable dead letters", kind: "choice", subjects: QUEUES,
    choices: [["at-least-once", "Keep and retry"], ["at-most-once", "Drop"]],
    help: "What happens to one that is unroutable, or whose target is full." },
  { name: "delivery-limit", label: "Delivery limit", kind: "count", unit: "redeliveries", subjects: QUEUES, scope: "operator",
    help: "After these a message is dead-lettered, or dropped. -1 is no limit." },
  { name: "delayed-retry-type", label: "Delay retries of", kind: "choice", subjects: QUEUES,
    choices: [["all", "All that come back"], ["failed", "Rejected, or of a lost channel"], ["returned", "Nacked or recovered"], ["disabled", "None"]],
    help: "Such messages wait before they are delivered again. Needs a first retry delay." },
  { name: "delayed-retry-min", label: "First retry delay", kind: "time", subjects: QUEUES,
    help: "The wait grows by this much each time a message comes back." },
  { name: "delayed-retry-max", label: "Longest retry delay", kind: "time", subjects: QUEUES,
    help: "The wait grows no further." },
  { name: "consumer-timeout", label: "Consumer timeout", kind: "time", subjects: BOTH,
    help: "A channel that leaves a delivery unacked for this long is closed." },
  { name: "single-active-consumer", label: "Single active consumer", kind: "flag", subjects: QUEUES, scope: "argument",
    help: "One consumer gets everything, and the next takes over when it leaves." },
  { name: "max-priority", label: "Highest priority", kind: "count", subjects: QUEUES, scope: "argument",
    help: "Up to 255. Messages of a higher priority go first." },
  { name: "queue-discipline", label: "Order of service", kind: "choice", subjects: QUEUES,
    choices: [["fifo", "Oldest first"], ["lifo", "Newest first"], ["random", "Random"]],
    help: "Within each priority." },
  { name: "message-deduplication", label: "Drop duplicates", kind: "flag", subjects: BOTH,
    help: "By the header x-deduplication-header." },
  { name: "cache-ttl", label: "Remember ids for", kind: "time", subjects: BOTH,
    help: "Without it, an id is remembered while its message is in the queue. Streams need it." },
  { name: "alternate-exchange", label: "Alternate exchange", kind: "text", subjects: ["exchange"],
    help: "Takes the messages that match no binding." },
];

export function argumentName(setting: Setting): string {
  return setting.subjects.includes("exchange") ? setting.name : `x-${setting.name}`;
}

/** Finds a setting by its name as an argument or in a policy. */
export function settingNamed(name: string): Setting | undefined {
  return SETTINGS.find((setting) => setting.name === name || argumentName(setting) === name);
}

export function describeValue(setting: Setting | undefined, value: unknown): string {
  if (typeof value === "bigint")
    return [count(value), { time: "ms", bytes: "B" }[setting?.kind as string] ?? setting?.unit]
      .filter(Boolean)
      .join(" ");
  if (typeof value === "number") {
    if (setting?.kind === "time") return exactly(value, TIME_UNITS);
    if (setting?.kind === "bytes") return exactly(value, BYTE_UNITS);
    if (setting?.unit) return value < 0 ? "No limit" : `${count(value)} ${setting.unit}`;
  }
  if (value === "" && setting?.name === "dead-letter-exchange") return "(default exchange)";
  if (typeof value === "boolean" && setting) return value ? "Yes" : "No";
  return setting?.choices?.find((choice) => choice[0] === value)?.[1] ?? asShown(value);
}
