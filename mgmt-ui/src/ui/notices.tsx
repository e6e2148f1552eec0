import type { VNode } from "preact";
import { brokerNotice, sessionKey, unreachableSince } from "../api/client";
import { moment } from "../format";
import { route } from "../route";
import { Store, useStore } from "../store";

interface Toast {
  text: string;
  isWarning: boolean;
}

const SHOWN_MS = 6000;
const toasts = new Store<Toast[]>([]);

function dismiss(toast: Toast): void {
  toasts.set(toasts.value.filter((other) => other !== toast));
}

/** A warning stays until it is dismissed, or the page is left. */
export function tell(text: string, isWarning = false): void {
  const toast = { text, isWarning };
  toasts.set([...toasts.value.filter((other) => other.isWarning && other.text !== text), toast]);
  if (!isWarning) setTimeout(() => dismiss(toast), SHOWN_MS);
}

brokerNotice.follow((text) => tell(`Note: ${text}`, true));
route.follow(() => toasts.set(toasts.value.filter((toast) => !toast.isWarning)));
sessionKey.follow(() => toasts.set([]));

export function Toasts(): VNode {
  return (
    <div class="toasts" role="status">
      {useStore(toasts).map((toast) => (
        <div key={toast.text} class={toast.isWarning ? "toast warn" : "toast"}>
          <span>{toast.text}</span>
          <button class="quiet small" aria-label="Dismiss" onClick={() => dismiss(toast)}>
            ✕
          </button>
        </div>
      ))}
    </div>
  );
}

export function Unreachable(): VNode | null {
  const since = useStore(unreachableSince);
  if (since === null) return null;
  return (
    <p class="notice bad sticky" role="alert">
      <strong>The broker is unreachable.</strong> It has not answered since {moment(since)}, so what
      is shown may be out of date. The console keeps trying.
    </p>
  );
}
