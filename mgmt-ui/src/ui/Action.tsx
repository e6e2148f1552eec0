// A button that asks in a dialog before it acts.
import type { VNode } from "preact";
import { useErrorBoundary, useLayoutEffect, useRef, useState } from "preact/hooks";
import { reasonOf, sessionKey } from "../api/client";
import { route } from "../route";
import { Store, useStore } from "../store";
import { Form, type FormProps } from "./Form";
import { Name } from "./links";

interface Props extends Omit<FormProps, "submit" | "onClose"> {
  label: string;
  /** The dialog's title and its button, if they differ from the label. */
  title?: string;
  submit?: string;
  look?: "solid" | "small";
  disabled?: boolean;
}

/** `id` tells one opening of a dialog from the next. */
type Question = Props & { id: symbol };

/** The dialog as it was at the click, so that a refresh cannot change what is being confirmed. */
const asking = new Store<Question | null>(null);
route.follow(() => asking.set(null));
sessionKey.follow(() => asking.set(null));

export function Action(props: Props): VNode {
  const style = `${props.look ?? ""} ${props.isDestructive ? "danger" : ""}`;
  return (
    <button
      type="button"
      class={style}
      aria-haspopup="dialog"
      disabled={props.disabled}
      onClick={() => asking.set({ ...props, id: Symbol() })}
    >
      {props.label}
    </button>
  );
}

function Dialog({ id, label, title = label, submit = label, ...form }: Question): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const [isEdited, setEdited] = useState(false);
  const [isKept, setKept] = useState(false);
  const [fault] = useErrorBoundary() as [unknown, unknown];
  const keep = (event: KeyboardEvent): void => {
    if (event.key !== "Escape" || !isEdited) return;
    event.preventDefault();
    setKept(true);
  };
  return (
    <dialog
      ref={dialog}
      aria-labelledby="dialog-title"
      // The close event can come after the next dialog has been asked for.
      onClose={() => asking.value?.id === id && asking.set(null)}
      onInput={() => setEdited(true)}
      // A button within a group of fields adds or removes one.
      onClickCapture={({ target }) =>
        (target as Element).closest(":is(fieldset, .pairs) button") && setEdited(true)
      }
      onKeyDown={keep}
    >
      <h2 id="dialog-title">
        <Name text={title} />
      </h2>
      {fault ? (
        <p class="notice bad">This dialog could not be drawn: {reasonOf(fault)}</p>
      ) : (
        <Form {...form} submit={submit} onClose={() => dialog.current?.close()} />
      )}
      {isKept && <small role="status">What you have typed is kept. Cancel discards it.</small>}
    </dialog>
  );
}

export function DialogHost(): VNode | null {
  const props = useStore(asking);
  return props && <Dialog key={props.id} {...props} />;
}
