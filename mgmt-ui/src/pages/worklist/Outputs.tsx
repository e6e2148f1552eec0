// A form made from a task's outputs.
import type { VNode } from "preact";
import { isTable, parseJson, parseNumber, type Table } from "../../json";
import { Field, Options, text, VERBATIM } from "../../ui/fields";

type Pins = Record<string, string>;

const ANSWERS = [
  ["", ""],
  ["true", "Yes"],
  ["false", "No"],
] as const;
const AS_JSON: Record<string, string> = {
  list: "A list, in JSON",
  object: "An object, in JSON",
  any: "Any value, in JSON",
};

function Output({ name, pin }: { name: string; pin: string }): VNode {
  const [kind, required] = [pin.replace("?", ""), !pin.endsWith("?")];
  const help = [!required && "Optional", AS_JSON[kind]].filter(Boolean).join(". ");
  return (
    <Field label={name} help={help}>
      {(ids) => {
        const common = { ...ids, name: `output ${name}`, required };
        if (kind === "integer" || kind === "number")
          return <input {...common} type="number" step={kind === "integer" ? 1 : "any"} />;
        if (kind === "string") return <textarea {...common} rows={2} />;
        return kind === "boolean" ? (
          <select {...common}>
            <Options choices={ANSWERS} />
          </select>
        ) : (
          <textarea {...VERBATIM} {...common} rows={4} />
        );
      }}
    </Field>
  );
}

export function Outputs({ of }: { of: Pins }): VNode {
  return (
    <>
      {Object.entries(of).map(([name, pin]) => (
        <Output key={name} {...{ name, pin }} />
      ))}
    </>
  );
}

function valueOf(name: string, kind: string, typed: string): unknown {
  if (kind === "string") return typed;
  if (kind === "integer" || kind === "number") return parseNumber(typed);
  let value;
  try {
    value = parseJson(typed);
  } catch {
    throw new Error(`${name} is not JSON.`);
  }
  if ((kind === "list" && !Array.isArray(value)) || (kind === "object" && !isTable(value)))
    throw new Error(`${name} is no ${kind}.`);
  return value;
}

export function readOutputs(form: FormData, pins: Pins): Table {
  return Object.fromEntries(
    Object.entries(pins).flatMap(([name, pin]) => {
      const typed = text(form, `output ${name}`);
      return typed ? [[name, valueOf(name, pin.replace("?", ""), typed)]] : [];
    }),
  );
}
