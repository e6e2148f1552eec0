// The permissions of one user, or in one vhost.
import type { VNode } from "preact";
import { type Condition, path, put, readVersion, remove, unchanged } from "../../api/client";
import { useResource } from "../../api/resource";
import type { Permission } from "../../api/types";
import { Action } from "../../ui/Action";
import { Input, NameInput, text, VhostSelect } from "../../ui/fields";
import { ExchangeLink, Name, UserLink, VhostLink } from "../../ui/links";
import { Empty, Loaded, Section } from "../../ui/Page";
import { type Column, Table } from "../../ui/Table";

type Right = "configure" | "write" | "read";
type Owner = { user: string; vhost?: undefined } | { vhost: string; user?: undefined };

const LABELS = { configure: "Configure", write: "Write", read: "Read" };

function PatternFields({ rights, initial }: { rights: Right[]; initial?: Permission }): VNode {
  const subject = rights.includes("configure")
    ? "the names of queues and exchanges"
    : "routing keys";
  return (
    <>
      <p>
        Each is a regular expression for {subject}. <code>.*</code> allows all, and <code>^$</code>{" "}
        nothing.
      </p>
      {rights.map((right) => (
        <Input
          key={right}
          label={LABELS[right]}
          name={right}
          initial={initial?.[right]}
          required={!initial}
        />
      ))}
    </>
  );
}

function PermissionTable({ owner, isTopic }: { owner: Owner; isTopic: boolean }): VNode {
  const kind = isTopic ? "topic-permissions" : "permissions";
  const rights: Right[] = isTopic ? ["write", "read"] : ["configure", "write", "read"];
  const resource = useResource<Permission[]>(
    owner.user === undefined
      ? path`/vhosts/${owner.vhost}/${kind}`
      : path`/users/${owner.user}/${kind}`,
  );
  /** A user's topic permissions in a vhost come as one list. */
  const among = (found: Permission | Permission[], exchange?: string): Permission | undefined =>
    [found].flat().find((permission) => permission.exchange === exchange);
  const asSeen = (seen: Permission): Promise<Condition> =>
    unchanged<Permission | Permission[]>(path`/${kind}/${seen.vhost}/${seen.user}`, seen, (found) =>
      among(found, seen.exchange),
    );
  const save = async (
    form: FormData,
    whose: Partial<Permission>,
    condition: Condition,
  ): Promise<string> => {
    const patterns = Object.fromEntries(rights.map((right) => [right, text(form, right)]));
    const { vhost = "", user = "", exchange } = whose;
    await put(path`/${kind}/${vhost}/${user}`, { ...patterns, exchange }, condition);
    return "The permission is set.";
  };
  const add = async (form: FormData): Promise<string> => {
    const [vhost, user] = [owner.vhost ?? text(form, "vhost"), owner.user ?? text(form, "user")];
    const exchange = isTopic ? text(form, "exchange") : undefined;
    const [found = [], condition] = await readVersion<Permission | Permission[]>(
      path`/${kind}/${vhost}/${user}`,
    );
    if (among(found, exchange))
      throw new Error("This permission exists already. Edit it in the list.");
    return save(form, { vhost, user, exchange }, condition);
  };
  const actions = (permission: Permission): VNode => {
    const at =
      path`/${kind}/${permission.vhost}/${permission.user}` +
      (permission.exchange === undefined ? "" : path`/${permission.exchange || "amq.default"}`);
    return (
      <>
        <Action
          label="Edit"
          title={`${permission.user} in ${permission.vhost}`}
          submit="Save"
          look="small"
          onSubmit={async (form) => save(form, permission, await asSeen(permission))}
        >
          <PatternFields rights={rights} initial={permission} />
        </Action>
        <Action
          label="Clear"
          title={`Clear the permission of ${permission.user} in ${permission.vhost}?`}
          look="small"
          isDestructive
          onSubmit={async () => remove(at, await asSeen(permission))}
        >
          <p>
            {isTopic
              ? "The user may then use any routing key on this exchange."
              : "The user loses all access to this vhost, and their clients there stop working."}
          </p>
        </Action>
      </>
    );
  };
  const addition = (
    <Action label={isTopic ? "Set topic permission" : "Set permission"} onSubmit={add}>
      {owner.user === undefined ? (
        <NameInput label="User" name="user" list="/users" required />
      ) : (
        <VhostSelect isDeliberate />
      )}
      {isTopic && <Input label="Topic exchange" name="exchange" initial="amq.topic" required />}
      <PatternFields rights={rights} />
    </Action>
  );
  const pattern = (right: Right): Column<Permission> => ({
    title: LABELS[right],
    cell: (permission) => (
      <code>
        <Name text={permission[right] ?? ""} />
      </code>
    ),
  });
  return (
    <Section title={isTopic ? "Topic permissions" : "Permissions"} actions={addition}>
      <Loaded from={resource}>
        {(rows) => (
          <Table
            rows={rows}
            keyOf={(permission) => [permission.vhost, permission.user, permission.exchange ?? ""]}
            empty={
              isTopic ? (
                <Empty title="None">Any routing key may be used.</Empty>
              ) : (
                <Empty title="None">A user needs a permission in a vhost to connect to it.</Empty>
              )
            }
            columns={[
              owner.user === undefined
                ? { title: "User", cell: (permission) => <UserLink name={permission.user} /> }
                : { title: "Vhost", cell: (permission) => <VhostLink name={permission.vhost} /> },
              isTopic && {
                title: "Exchange",
                cell: (permission) => (
                  <ExchangeLink vhost={permission.vhost} name={permission.exchange ?? ""} />
                ),
              },
              ...rights.map(pattern),
              { title: "Actions", style: "buttons", cell: actions },
            ]}
          />
        )}
      </Loaded>
    </Section>
  );
}

export function Permissions(owner: Owner): VNode {
  return (
    <>
      <PermissionTable owner={owner} isTopic={false} />
      <PermissionTable owner={owner} isTopic />
    </>
  );
}
