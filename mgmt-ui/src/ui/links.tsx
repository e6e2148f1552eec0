// Names that users chose. One is a link only for those who may open its page.
import type { VNode } from "preact";
import { exchangeInPath } from "../api/client";
import { may, user } from "../api/session";
import type { InVhost, PlaceKind } from "../api/types";
import { href } from "../route";

/** Shows a name with its spaces, and keeps right-to-left text from reordering what is around it. */
export function Name({ text }: { text: string }): VNode {
  return <bdi class="name">{text}</bdi>;
}

function Link({ to, text }: { to: string | false; text: string }): VNode {
  return to ? (
    <a href={to}>
      <Name text={text} />
    </a>
  ) : (
    <Name text={text} />
  );
}

export function exchangeTitle(name: string): string {
  return name || "(default exchange)";
}

export function placeHref(kind: PlaceKind, { vhost, name }: InVhost): string {
  return kind === "queue"
    ? href`/queues/${vhost}/${name}`
    : href`/exchanges/${vhost}/${exchangeInPath(name)}`;
}

export function QueueLink(queue: InVhost): VNode {
  return <Link to={placeHref("queue", queue)} text={queue.name} />;
}

export function ExchangeLink(exchange: InVhost): VNode {
  return <Link to={placeHref("exchange", exchange)} text={exchangeTitle(exchange.name)} />;
}

export function VhostLink({ name }: { name: string }): VNode {
  return <Link to={may("administrator") && href`/vhosts/${name}`} text={name} />;
}

export function UserLink({ name }: { name: string }): VNode {
  return <Link to={may("administrator") && href`/users/${name}`} text={name} />;
}

export function NodeLink({ name }: { name: string }): VNode {
  return <Link to={may("monitoring") && href`/nodes/${name}`} text={name} />;
}

export function ConnectionLink({ name, text = name }: { name: string; text?: string }): VNode {
  return <Link to={href`/connections/${name}`} text={text} />;
}

export function ChannelLink(channel: { name: string; user: string }): VNode {
  const isVisible = may("monitoring") || channel.user === user.value?.name;
  return <Link to={isVisible && href`/channels/${channel.name}`} text={channel.name} />;
}

export function PolicyLink(props: InVhost & { isOperators?: boolean }): VNode {
  const query = new URLSearchParams({ vhost: props.vhost, filter: props.name });
  return (
    <Link to={`#/policies${props.isOperators ? "/operator" : ""}?${query}`} text={props.name} />
  );
}

/** The line above the name of a thing in a vhost. */
export function Breadcrumb(props: { list: string; title: string; vhost?: string }): VNode {
  return (
    <>
      <a href={`#/${props.list}`}>{props.title}</a>
      {props.vhost && (
        <>
          {" "}
          in <VhostLink name={props.vhost} />
        </>
      )}
    </>
  );
}

/** Stands in for a list's column of vhosts, for which a phone has no room. */
export function VhostOnPhone({ vhost }: { vhost: string }): VNode | null {
  return vhost === "/" ? null : (
    <small class="phone">
      in <Name text={vhost} />
    </small>
  );
}
