// Arguments and policy keys as labelled fields with units.
import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { BYTE_UNITS, exactUnit, TIME_UNITS } from "../format";
import type { Table } from "../json";
import { type Choices, Field, Options, text, VERBATIM } from "../ui/fields";
import { PairsField, readPairs } from "../ui/PairsField";
import { argumentName, type Setting, SETTINGS, type Subject } from "./known";

export type Use = "argument" | "policy" | "operator";

const AGE_UNITS: Choices = [
  ["D", "days"],
  ["s", "seconds"],
  ["m", "minutes"],
  ["h", "hours"],
  ["M", "months"],
  ["Y", "years"],
];
const FLAGS: Choices = [
  ["true", "Yes"],
  ["false", "No"],
];
const AGE = /^(\d+)([smhDMY])$/;

function keyOf(setting: Setting, use: Use): string {
  return use === "argument" ? argumentName(setting) : setting.name;
}

/** A value of another shape is edited as a plain pair, so that saving does not change it. */
function fits({ kind, choices }: Setting, value: unknown): boolean {
  if (kind === "choice") return !!choices?.some((choice) => choice[0] === value);
  if (kind === "age") return typeof value === "string" && AGE.test(value);
  return kind === "text"
    ? typeof value === "string"
    : kind === "flag"
      ? typeof value === "boolean"
      : Number.isInteger(value);
}

function read(form: FormData, { name, kind, label }: Setting): unknown {
  const [value, unit] = [text(form, `setting.${name}`), text(form, `unit.${name}`)];
  if (kind === "flag") return value === "true";
  if (kind === "age") return `${Number(value)}${unit}`;
  if (kind === "text" || kind === "choice") return value;
  const amount = Math.round(Number(value) * Number(unit || 1));
  if (!Number.isSafeInteger(amount)) throw new Error(`“${label}” is too large.`);
  return amount;
}

export function readSettings(form: FormData, use: Use): Table {
  const others = readPairs(form, "other");
  const given = SETTINGS.filter((setting) => form.has(`setting.${setting.name}`));
  const twice = given.find((setting) => Object.hasOwn(others, keyOf(setting, use)));
  if (twice) throw new Error(`“${twice.label}” is given twice.`);
  return {
    ...others,
    ...Object.fromEntries(given.map((setting) => [keyOf(setting, use), read(form, setting)])),
  };
}

/** Puts first the choice to start with. */
function startingWith(choices: Choices, first: unknown): Choices {
  return choices.toSorted((a, b) => Number(b[0] === first) - Number(a[0] === first));
}

function amountOf({ kind }: Setting, initial: unknown): { amount?: number; units?: Choices } {
  if (kind === "age") {
    const [, amount, unit] = AGE.exec(typeof initial === "string" ? initial : "") ?? [];
    return { amount: amount ? Number(amount) : undefined, units: startingWith(AGE_UNITS, unit) };
  }
  const value = typeof initial === "number" ? initial : undefined;
  if (kind === "count") return { amount: value };
  const [units, usual] = kind === "time" ? [TIME_UNITS, 1000] : [BYTE_UNITS, 1024 ** 2];
  const [, size] = exactUnit(value ?? usual, units);
  const choices = units.map(([name, size]) => [String(size), name] as const);
  return { amount: value && value / size, units: startingWith(choices, String(size)) };
}

function Control(props: { setting: Setting; initial: unknown; id: string }): VNode {
  const { setting, initial, ...ids } = props;
  const [name, { kind }] = [`setting.${setting.name}`, setting];
  if (kind === "text")
    return <input {...VERBATIM} {...ids} name={name} defaultValue={initial as string} />;
  if (kind === "choice" || kind === "flag") {
    return (
      <select {...ids} name={name}>
        <Options choices={startingWith(setting.choices ?? FLAGS, String(initial))} />
      </select>
    );
  }
  const { amount, units } = amountOf(setting, initial);
  const step = kind === "time" || kind === "bytes" ? "any" : 1;
  return (
    <>
      <input {...ids} name={name} type="number" step={step} required defaultValue={amount} />
      {units ? (
        <select name={`unit.${setting.name}`} aria-label={`Unit of ${setting.label}`}>
          <Options choices={units} />
        </select>
      ) : (
        <span>{setting.unit}</span>
      )}
    </>
  );
}

export function SettingsField(props: { use: Use; subjects: Subject[]; initial?: Table }): VNode {
  const { use, subjects, initial = {} } = props;
  const usable = SETTINGS.filter(
    (setting) =>
      use === "argument" ||
      (use === "operator" ? setting.scope === use : setting.scope !== "argument"),
  );
  const [first] = useState(() =>
    usable.filter((setting) => fits(setting, initial[keyOf(setting, use)])),
  );
  const [shown, setShown] = useState(first);
  const others = Object.entries(initial).filter(([key]) =>
    first.every((setting) => keyOf(setting, use) !== key),
  );
  const offered = usable.filter(
    (setting) =>
      !shown.includes(setting) && setting.subjects.some((subject) => subjects.includes(subject)),
  );
  const fields = useRef<HTMLFieldSetElement>(null);
  const add = (setting: Setting): void => {
    setShown([...shown, setting]);
    setTimeout(() =>
      fields.current?.querySelector<HTMLElement>(`[name="setting.${setting.name}"]`)?.focus(),
    );
  };
  return (
    <fieldset ref={fields}>
      <legend>Settings</legend>
      {shown.map((setting) => (
        <Field
          key={setting.name}
          label={setting.label}
          help={
            <>
              <code>{keyOf(setting, use)}</code> {setting.help}
            </>
          }
        >
          {(ids) => (
            <div class="joined">
              <Control
                {...ids}
                setting={setting}
                initial={first.includes(setting) ? initial[keyOf(setting, use)] : undefined}
              />
              <button
                type="button"
                class="quiet"
                aria-label={`Remove ${setting.label}`}
                onClick={() => setShown(shown.filter((other) => other !== setting))}
              >
                ✕
              </button>
            </div>
          )}
        </Field>
      ))}
      {offered.length > 0 && (
        <details>
          <summary>Add a setting</summary>
          <div class="actions">
            {offered.map((setting) => (
              <button
                key={setting.name}
                type="button"
                class="small"
                title={setting.help}
                onClick={() => add(setting)}
              >
                {setting.label}
              </button>
            ))}
          </div>
        </details>
      )}
      <PairsField
        name="other"
        noun={use === "argument" ? "custom argument" : "custom key"}
        initial={Object.fromEntries(others)}
      />
    </fieldset>
  );
}
