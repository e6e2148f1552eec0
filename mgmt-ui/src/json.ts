// JSON that keeps 64-bit integers exact. They are common in headers, as ids and as times.

export type Table = Record<string, unknown>;

/** An integer that a number cannot hold is a bigint. */
export type Integer = number | bigint;

// Without this, JSON.stringify refuses a bigint.
Object.defineProperty(BigInt.prototype, "toJSON", {
  value(this: bigint): unknown {
    return JSON.rawJSON?.(String(this));
  },
});

export function parseJson(text: string): unknown {
  return JSON.parse(text, (_, value: unknown, context?: { source?: string }) => {
    const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return isRounded && context?.source ? parseNumber(context.source) : value;
  });
}

export function parseNumber(text: string): Integer {
  const number = Number(text);
  return Number.isSafeInteger(number) || !/^-?\d+$/.test(text) ? number : BigInt(text);
}

export function isTable(value: unknown): value is Table {
  return typeof value === "object" && !!value && !Array.isArray(value);
}

/** Text that would pass for a value of another type is quoted. */
export function asShown(value: unknown): string {
  const isAmbiguous = typeof value === "string" && (value === "" || indented(value));
  return isAmbiguous ? JSON.stringify(value) : asText(value);
}

export function asText(value: unknown): string {
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "");
}

export interface Token {
  kind: "key" | "string" | "literal" | "mark";
  text: string;
}

/** Indents a document without rewriting any of it, or gives nothing if it is not JSON. */
export function indented(text: string): Token[] | undefined {
  try {
    JSON.parse(text);
  } catch {
    return undefined;
  }
  const words = text.match(/"(?:[^"\\]+|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g) ?? [];
  let depth = 0;
  const newLine = (change: number): string => `\n${"  ".repeat(Math.min((depth += change), 32))}`;
  return words.map((word, index): Token => {
    if (word === "{" || word === "[") return { kind: "mark", text: word + newLine(1) };
    if (word === "}" || word === "]") return { kind: "mark", text: newLine(-1) + word };
    if (word === ",") return { kind: "mark", text: word + newLine(0) };
    if (word === ":") return { kind: "mark", text: ": " };
    if (!word.startsWith('"')) return { kind: "literal", text: word };
    return { kind: words[index + 1] === ":" ? "key" : "string", text: word };
  });
}
