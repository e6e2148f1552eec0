// The parts that pages are laid out with.
import type { ComponentChildren, VNode } from "preact";
import { useEffect } from "preact/hooks";
import type { ApiError } from "../api/client";
import type { Resource } from "../api/resource";
import { Name } from "./links";

interface Titled {
  title: string;
  actions?: ComponentChildren;
  children?: ComponentChildren;
}

export function Page(props: Titled & { above?: ComponentChildren }): VNode {
  const { title, above, actions, children } = props;
  useEffect(() => {
    document.title = `${title} · lebre`;
  }, [title]);
  return (
    <>
      <div class="page-head">
        <div>
          {above && <p class="above">{above}</p>}
          <h1>
            <Name text={title} />
          </h1>
        </div>
        <div class="actions">{actions}</div>
      </div>
      {children}
    </>
  );
}

export function Section({ title, actions, children }: Titled): VNode {
  return (
    <section class="card" aria-label={title}>
      <div class="card-head">
        <h2>{title}</h2>
        <div class="actions">{actions}</div>
      </div>
      {children}
    </section>
  );
}

export function Empty({ title, children }: Titled): VNode {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

export function Failure({ error }: { error: ApiError }): VNode {
  switch (error.status) {
    case 404:
      return (
        <Empty title="Not found">It has been deleted or closed, or the address is wrong.</Empty>
      );
    case 401:
      return <Empty title="You may not see this">{error.message}</Empty>;
    case 503:
      return <Empty title="The broker cannot answer this now">{error.message}</Empty>;
    default:
      return <Empty title="This could not be loaded">{error.message}</Empty>;
  }
}

/** Draws what has been fetched, or says why there is nothing to draw. */
export function Loaded<T>(props: {
  from: Resource<T>;
  /** Shown if the path leads to nothing. */
  absent?: VNode;
  children: (data: T) => ComponentChildren;
}): VNode {
  const { data, error } = props.from;
  if (props.absent && error?.status === 404) return props.absent;
  if (data === undefined) {
    return error ? (
      <Failure error={error} />
    ) : (
      <p class="loading" aria-busy>
        Loading…
      </p>
    );
  }
  return (
    <>
      {!!error?.status && <p class="notice warn">This is out of date: {error.message}</p>}
      {props.children(data)}
    </>
  );
}

export type Tone = "good" | "warn" | "bad" | "plain";

export function Badge(props: { tone?: Tone; children: ComponentChildren }): VNode {
  return <span class={`badge ${props.tone ?? "plain"}`}>{props.children}</span>;
}

/** Gives a badge for each label that holds. */
export function Badges({ of }: { of: Record<string, unknown> }): VNode {
  const labels = Object.keys(of).filter((label) => of[label]);
  return (
    <span class="badges">
      {labels.map((label) => (
        <Badge key={label}>{label}</Badge>
      ))}
    </span>
  );
}

export function State({ name }: { name: string }): VNode {
  const isBad = ["down", "blocked", "out_of_service", "removed"].includes(name);
  const tone = name === "running" ? "good" : isBad ? "bad" : "warn";
  return <Badge tone={tone}>{name.replaceAll("_", " ")}</Badge>;
}

/** A fact without a value is left out. */
export function Facts({ of }: { of: Record<string, ComponentChildren> }): VNode {
  const known = Object.entries(of).filter(([, it]) => it != null && it !== false && it !== "");
  return (
    <dl class="facts">
      {known.map(([label, value]) => (
        <div key={label}>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Tiles({ of }: { of: [label: string, value: string, link?: string][] }): VNode {
  return (
    <div class="tiles">
      {of.map(([label, value, link]) => {
        const content = [<span>{label}</span>, <strong>{value}</strong>];
        return link ? (
          <a key={label} href={link}>
            {content}
          </a>
        ) : (
          <div key={label}>{content}</div>
        );
      })}
    </div>
  );
}

/** `base` is the address of the first tab, whose name is empty. */
export function Tabs(props: {
  base: string;
  current: string;
  of: [name: string, title: string][];
}): VNode {
  return (
    <nav class="tabs" aria-label="Views">
      {props.of.map(([name, title]) => (
        <a
          key={name}
          href={name ? `${props.base}/${name}` : props.base}
          aria-current={name === props.current ? "page" : undefined}
        >
          {title}
        </a>
      ))}
    </nav>
  );
}
