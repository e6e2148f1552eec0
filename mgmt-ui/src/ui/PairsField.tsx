// Headers and arguments of any name and type.
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { asText, parseJson, type Table } from "../json";
import { Options, VERBATIM } from "./fields";

const TYPES = ["Text", "Number", "Boolean", "JSON"];

function typeOf(value: unknown): string {
  const names: Record<string, string> = {
    string: "Text",
    number: "Number",
    bigint: "Number",
    boolean: "Boolean",
  };
  return names[typeof value] ?? "JSON";
}

function parse(key: string, type: string, text: string): unknown {
  if (type === "Text") return text;
  try {
    const value = parseJson(type === "Boolean" ? text.toLowerCase() : text);
    if (type === "JSON" || typeOf(value) === type) return value;
  } catch {
    // The value is refused below, by an error that names it.
  }
  const wanted = { Number: "a number", Boolean: "true or false" }[type] ?? "JSON";
  throw new Error(`The value of “${key}” must be ${wanted}.`);
}

export function readPairs(form: FormData, name: string): Table {
  const [keys = [], types = [], values = []] = ["key", "type", "value"].map(
    (part) => form.getAll(`${name}.${part}`) as string[],
  );
  const entries = keys.flatMap((key, index) => {
    const [type = "", value = ""] = [types[index], values[index]];
    if (!key && value) throw new Error(`The value “${value}” has no name.`);
    if (key && keys.indexOf(key) < index) throw new Error(`“${key}” is given twice.`);
    return key ? [[key, parse(key, type, value)] as const] : [];
  });
  return Object.fromEntries(entries);
}

interface Props {
  name: string;
  /** What one pair is called. */
  noun: string;
  initial?: Table;
  onRemove?: () => void;
}

export function PairsField({ name, noun, initial = {}, onRemove }: Props): VNode {
  const [rows, setRows] = useState(() =>
    Object.entries(initial).map(([key, value], id) => ({ id, key, value })),
  );
  const add = (): void =>
    setRows([...rows, { id: (rows.at(-1)?.id ?? 0) + 1, key: "", value: "" }]);
  const remove = (id: number): void => {
    setRows(rows.filter((row) => row.id !== id));
    if (onRemove) setTimeout(onRemove);
  };
  return (
    <div class="pairs">
      {rows.map(({ id, key, value }) => (
        <div key={id} class="pair">
          <input
            {...VERBATIM}
            name={`${name}.key`}
            aria-label={`Name of the ${noun}`}
            placeholder="Name"
            defaultValue={key}
          />
          <input
            {...VERBATIM}
            name={`${name}.value`}
            aria-label={`Value of the ${noun}`}
            placeholder="Value"
            defaultValue={asText(value)}
          />
          <select name={`${name}.type`} aria-label={`Type of the ${noun}`}>
            <Options choices={[...new Set([typeOf(value), ...TYPES])]} />
          </select>
          <button
            type="button"
            class="quiet"
            aria-label={`Remove the ${noun}`}
            onClick={() => remove(id)}
          >
            ✕
          </button>
        </div>
      ))}
      <button type="button" class="small" onClick={add}>
        Add {noun}
      </button>
    </div>
  );
}
