import type { VNode } from "preact";

/** For `marker-end="url(#arrow)"`. `tip` is how much of its 8 units lies on the line. */
export function Arrowhead({ tip }: { tip: number }): VNode {
  return (
    <marker
      id="arrow"
      viewBox="0 0 8 8"
      refX={tip}
      refY={4}
      markerWidth={8}
      markerHeight={8}
      markerUnits="userSpaceOnUse"
      orient="auto"
    >
      <path d="M0,0L8,4L0,8z" />
    </marker>
  );
}
