import type { ComponentChildren, VNode } from "preact";
import type { Sample } from "../api/types";
import { count } from "../format";

/** A list under a sentence, or nothing if it is empty. */
export function Sampled<T>(props: {
  title: ComponentChildren;
  of: Sample<T>;
  line: (item: T) => ComponentChildren;
}): VNode | null {
  const { count: total, items } = props.of;
  if (!total) return null;
  return (
    <div>
      <p>{props.title}</p>
      <ul>
        {items.map((item, index) => (
          <li key={index}>{props.line(item)}</li>
        ))}
        {total > items.length && <li>and {count(total - items.length)} more</li>}
      </ul>
    </div>
  );
}
