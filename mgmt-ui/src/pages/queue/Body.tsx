// A message's body as JSON, text or hex.
import type { VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import { reasonOf } from "../../api/client";
import type { Message } from "../../api/types";
import { download } from "../../download";
import { bytes } from "../../format";
import { indented, type Token } from "../../json";
import { tell } from "../../ui/notices";

/** Showing more than this would make the page slow. The whole body can still be downloaded. */
const MAX_SHOWN = 256 * 1024;
const MAX_COLOURED_TOKENS = 5000;

function bytesOf({ payload, payload_encoding }: Message): Uint8Array<ArrayBuffer> {
  if (payload_encoding === "string") return new TextEncoder().encode(payload);
  const binary = atob(payload);
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
}

function hexDump(data: Uint8Array): string {
  const hex = (value: number, digits: number): string => value.toString(16).padStart(digits, "0");
  const lines = Array.from({ length: Math.ceil(data.length / 16) }, (_, line) => {
    const row = [...data.subarray(line * 16, line * 16 + 16)];
    const letters = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "."));
    return `${hex(line * 16, 8)}  ${row
      .map((byte) => hex(byte, 2))
      .join(" ")
      .padEnd(47)}  ${letters.join("")}`;
  });
  return lines.join("\n");
}

function coloured(tokens: Token[]): VNode[] | string {
  if (tokens.length > MAX_COLOURED_TOKENS) return tokens.map((token) => token.text).join("");
  return tokens.map((token) => <span class={`json-${token.kind}`}>{token.text}</span>);
}

export function Body(props: {
  message: Message;
  loadWhole?: (maxBytes?: number) => Promise<Message>;
}): VNode {
  const [whole, setWhole] = useState<Message>();
  const [chosen, setChosen] = useState<string>();
  const message = whole ?? props.message;
  const { data, views } = useMemo(() => {
    const [data, isText] = [bytesOf(message), message.payload_encoding === "string"];
    const shown = data.subarray(0, MAX_SHOWN);
    const tokens =
      isText && shown.length === message.payload_bytes ? indented(message.payload) : undefined;
    const views = new Map<string, () => VNode[] | string>();
    if (tokens) views.set("JSON", () => coloured(tokens));
    if (isText)
      views.set("Text", () =>
        new TextDecoder("utf-8", { ignoreBOM: true }).decode(shown, { stream: true }),
      );
    return { data, views: views.set("Hex", () => hexDump(shown)) };
  }, [message]);
  const view = chosen ?? [...views.keys()][0] ?? "";
  const content = useMemo(() => views.get(view)?.(), [views, view]);

  const [isCut, shownBytes] = [
    data.length < message.payload_bytes,
    Math.min(data.length, MAX_SHOWN),
  ];
  const withWhole = (act: (message: Message) => void, maxBytes?: number): void => {
    if (isCut)
      props.loadWhole?.(maxBytes).then(act, (error: unknown) => tell(reasonOf(error), true));
    else act(message);
  };
  return (
    <div>
      <div class="toolbar">
        <h3>Body</h3>
        <span class="muted">
          {shownBytes < message.payload_bytes && `The first ${bytes(shownBytes)} of `}
          {bytes(message.payload_bytes)}
        </span>
        <div class="actions">
          {[...views.keys()].map((option) => (
            <button
              key={option}
              class="small"
              aria-pressed={option === view}
              onClick={() => setChosen(option)}
            >
              {option}
            </button>
          ))}
          {isCut && !whole && (
            <button class="small" onClick={() => withWhole(setWhole, MAX_SHOWN)}>
              Show more
            </button>
          )}
          <button
            class="small"
            onClick={() => withWhole((whole) => download(bytesOf(whole), "message.bin"))}
          >
            Save
          </button>
        </div>
      </div>
      <pre class={view === "Hex" ? "body hex" : "body"} tabIndex={0}>
        {content}
      </pre>
    </div>
  );
}
