import type { ComponentChildren, VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError, reasonOf } from "../api/client";
import { refresh } from "../api/resource";
import { tell } from "./notices";

/** For work that takes several requests. */
export interface Job {
  report: (progress: string) => void;
  /** Set once the form has been closed. */
  signal: AbortSignal;
  /** Stops the work and shows `content`, unless the user has already confirmed what `key` stands for. */
  review: (key: string, content: VNode) => void;
}

class Review extends Error {
  constructor(
    readonly key: string,
    readonly content: VNode,
  ) {
    super();
  }
}

/** A browser says nothing of an invalid field that it cannot show. */
function unfold({ target }: Event): void {
  (target as Element).closest("details")?.setAttribute("open", "");
}

export interface FormProps {
  submit: string;
  /** The form's dialog opens with the focus on Cancel, so that a second Enter does no harm. */
  isDestructive?: boolean;
  /** Any text that this returns is shown to the user. */
  onSubmit: (form: FormData, job: Job) => Promise<string | void>;
  /** If this is given, the form can be cancelled. */
  onClose?: () => void;
  children?: ComponentChildren;
}

export function Form({ submit, isDestructive, onSubmit, onClose, children }: FormProps): VNode {
  const [progress, setProgress] = useState("");
  const [error, setError] = useState("");
  const [review, setReview] = useState<Review>();
  const isSending = useRef(false);
  const [closed] = useState(() => new AbortController());
  useEffect(() => () => closed.abort(), [closed]);

  const send = async (form: HTMLFormElement): Promise<void> => {
    if (isSending.current) return;
    isSending.current = true;
    setProgress("Working…");
    setError("");
    try {
      const outcome = await onSubmit(new FormData(form), {
        report: setProgress,
        signal: closed.signal,
        review: (key, content) => {
          if (closed.signal.aborted || key !== review?.key) throw new Review(key, content);
        },
      });
      if (outcome) tell(outcome);
      if (!closed.signal.aborted) onClose?.();
    } catch (error) {
      const doubt =
        error instanceof ApiError && !error.status ? " It may have acted all the same." : "";
      if (error instanceof Review) setReview(error);
      else if (closed.signal.aborted) tell(reasonOf(error) + doubt, true);
      else setError(reasonOf(error) + doubt);
    }
    isSending.current = false;
    setProgress("");
    refresh();
  };
  return (
    <form
      class="form"
      onInput={() => setReview(undefined)}
      onInvalidCapture={unfold}
      onSubmit={(event) => {
        event.preventDefault();
        void send(event.currentTarget);
      }}
    >
      {children}
      {review && (
        <section
          class="notice warn review"
          aria-label="What it would do"
          aria-live="polite"
          ref={(section) => section?.scrollIntoView({ block: "nearest" })}
        >
          {review.content}
        </section>
      )}
      <div class="form-end">
        {error && (
          <p class="notice bad" role="alert">
            {error}
          </p>
        )}
        {onClose && (
          <button type="button" autofocus={isDestructive} onClick={onClose}>
            {progress ? "Close" : "Cancel"}
          </button>
        )}
        <button
          class={isDestructive ? "danger solid" : "solid"}
          aria-disabled={!!progress}
          // The first click of a double click may be done before the second comes.
          onClick={(event) => event.detail > 1 && event.preventDefault()}
        >
          {review ? "Confirm" : submit}
        </button>
        <span aria-live="polite">{progress}</span>
      </div>
    </form>
  );
}
