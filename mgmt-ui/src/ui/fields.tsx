// Labelled controls. They keep their own values, which a form reads by name when it is sent.
import type { ComponentChildren, VNode } from "preact";
import { useId, useState } from "preact/hooks";
import { useResource, useVhostNames } from "../api/resource";
import type { Paged } from "../api/types";
import { type Integer, parseNumber } from "../json";
import { useParameter, withQuery } from "../route";

export type Choices = readonly (string | readonly [value: string, label: string])[];

export function text(form: FormData, name: string): string {
  const value = form.get(name);
  return typeof value === "string" ? value : "";
}

export function integer(form: FormData, name: string): Integer {
  return parseNumber(text(form, name));
}

interface Labelled {
  label: string;
  help?: ComponentChildren;
}

interface Ids {
  id: string;
  "aria-describedby"?: string;
}

export function Field(props: Labelled & { children: (ids: Ids) => ComponentChildren }): VNode {
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{props.label}</label>
      {props.children({ id, "aria-describedby": props.help ? `${id}-help` : undefined })}
      {props.help && <small id={`${id}-help`}>{props.help}</small>}
    </div>
  );
}

/** Names are exact, so a phone's keyboard must not improve them. */
export const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: false } as const;

interface InputProps extends Labelled {
  name: string;
  initial?: string | Integer;
  required?: boolean;
}

export function Input(
  props: InputProps & { type?: "password" | "search"; autocomplete?: string },
): VNode {
  const { label, help, initial, type, ...rest } = props;
  return (
    <Field label={label} help={help}>
      {(ids) => (
        <input
          {...VERBATIM}
          {...ids}
          {...rest}
          {...(type === "password" ? { type } : type && { type })}
          defaultValue={initial?.toString()}
        />
      )}
    </Field>
  );
}

export function NumberInput(props: InputProps & { min?: number; max?: number }): VNode {
  const { label, help, initial, ...rest } = props;
  return (
    <Field label={label} help={help}>
      {(ids) => <input {...ids} {...rest} type="number" defaultValue={initial?.toString()} />}
    </Field>
  );
}

export function Options({ choices }: { choices: Choices }): VNode {
  const pairs = choices.map((choice) => (typeof choice === "string" ? [choice, choice] : choice));
  return (
    <>
      {pairs.map(([value, label]) => (
        <option key={value} value={value}>
          {label}
        </option>
      ))}
    </>
  );
}

interface SelectProps extends Labelled {
  choices: Choices;
  name?: string;
  required?: boolean;
  /** If this is absent, the control keeps its own value. */
  value?: string;
  initial?: string;
  onPick?: (value: string) => void;
}

export function Select(props: SelectProps): VNode {
  const { label, help, choices, name, required, value, initial, onPick } = props;
  const [picked, setPicked] = useState(initial);
  const values = choices.map((choice) => (typeof choice === "string" ? choice : choice[0]));
  const shown = value ?? picked ?? values[0];
  // A value that is not on offer must not silently become another.
  const all = shown === undefined || values.includes(shown) ? choices : [...choices, shown];
  const pick = (value: string): void => {
    setPicked(value);
    onPick?.(value);
  };
  return (
    <Field label={label} help={help}>
      {(ids) => (
        <select
          {...ids}
          name={name}
          required={required}
          value={shown}
          onChange={(event) => pick(event.currentTarget.value)}
        >
          <Options choices={all} />
        </select>
      )}
    </Field>
  );
}

export function Check(props: Labelled & { name: string; initial?: boolean }): VNode {
  return (
    <label class="check">
      <input type="checkbox" name={props.name} defaultChecked={props.initial} />
      <span>
        {props.label}
        {props.help && <small>{props.help}</small>}
      </span>
    </label>
  );
}

/** Starts at the vhost that the list behind it shows or, if the choice must be deliberate, at none. */
export function VhostSelect({ isDeliberate }: { isDeliberate?: boolean }): VNode {
  const shown = useParameter("vhost") || undefined;
  const names = useVhostNames() ?? [];
  const choices: Choices = isDeliberate ? [["", "Choose one"], ...names] : names;
  return (
    <Select
      label="Vhost"
      name="vhost"
      required
      choices={choices}
      initial={isDeliberate ? "" : shown}
    />
  );
}

/** A name, with suggestions from a list that may be far too long to fetch. */
export function NameInput(props: InputProps & { list: string }): VNode {
  const { label, help, initial = "", list, ...rest } = props;
  const [typed, setTyped] = useState(String(initial));
  const [isFocused, setFocused] = useState(false);
  const query = { page: 1, page_size: 20, columns: "name", name: typed };
  const found = useResource<Paged<{ name: string }>>(isFocused ? withQuery(list, query) : null);
  const names = found.data?.items.map((item) => item.name).filter(Boolean) ?? [];
  return (
    <Field label={label} help={help}>
      {(ids) => (
        <>
          <input
            {...VERBATIM}
            {...ids}
            {...rest}
            list={`${ids.id}-names`}
            value={typed}
            onInput={(event) => setTyped(event.currentTarget.value)}
            onFocus={() => setFocused(true)}
            onBlur={() => setFocused(false)}
          />
          <datalist id={`${ids.id}-names`}>
            <Options choices={names} />
          </datalist>
        </>
      )}
    </Field>
  );
}
