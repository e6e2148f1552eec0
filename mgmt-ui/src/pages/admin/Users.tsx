import type { VNode } from "preact";
import { type Condition, create, path, put, remove, unchanged } from "../../api/client";
import { useResource } from "../../api/resource";
import { endingSession, user as self } from "../../api/session";
import type { User } from "../../api/types";
import { yesNo } from "../../format";
import { go, href } from "../../route";
import { Action } from "../../ui/Action";
import { Check, Input, text } from "../../ui/fields";
import { Name, Breadcrumb, UserLink } from "../../ui/links";
import { Badge, Facts, Loaded, Page, Section } from "../../ui/Page";
import { PagedTable } from "../../ui/Table";
import { Permissions } from "./Permissions";

const TAGS = new Map([
  ["management", "Uses the console and the API, in the vhosts where they have a permission."],
  ["policymaker", "Also writes policies there."],
  ["monitoring", "Also sees nodes, and everyone’s connections."],
  ["administrator", "May do everything."],
  ["impersonator", "May publish with any user id."],
]);

export function commaList(form: FormData, name: string): string[] {
  return text(form, name)
    .split(",")
    .map((part) => part.trim())
    .filter(Boolean);
}

export function Tags({ of }: { of: string[] }): VNode {
  return (
    <span class="badges">
      {of.map((tag) => (
        <Badge key={tag}>
          <Name text={tag} />
        </Badge>
      ))}
    </span>
  );
}

function UserFields({ initial }: { initial?: User }): VNode {
  const tags = initial?.tags ?? [];
  return (
    <>
      <div class="columns">
        <Input
          label={initial ? "New password" : "Password"}
          name="password"
          type="password"
          autocomplete="new-password"
          help={initial && "Empty keeps the present one."}
        />
        <Input label="Once more" name="again" type="password" autocomplete="new-password" />
      </div>
      <Check label="No password" name="none" help="The user can log in only with a certificate." />
      <fieldset>
        <legend>Tags</legend>
        {[...TAGS].map(([tag, help]) => (
          <Check
            key={tag}
            label={tag}
            name={`tag.${tag}`}
            help={help}
            initial={tags.includes(tag)}
          />
        ))}
        <Input
          label="Other tags"
          name="tags"
          initial={tags.filter((tag) => !TAGS.has(tag)).join(", ")}
        />
      </fieldset>
      {initial && initial.name === self.value?.name && (
        <p class="notice warn">
          This is you. A new password ends your session, and without the administrator tag you
          cannot undo this.
        </p>
      )}
    </>
  );
}

function readUser(form: FormData, isNew: boolean): object {
  const [password, hasNone] = [text(form, "password"), form.has("none")];
  if (password !== text(form, "again")) throw new Error("The two passwords differ.");
  if (hasNone ? password : isNew && !password)
    throw new Error("Give either a password or “No password”.");
  const tags = [
    ...[...TAGS.keys()].filter((tag) => form.has(`tag.${tag}`)),
    ...commaList(form, "tags"),
  ];
  return hasNone ? { tags, password_hash: "" } : { tags, password: password || undefined };
}

async function add(form: FormData): Promise<string> {
  const name = text(form, "name");
  await create(path`/users/${name}`, readUser(form, true));
  go(href`/users/${name}`);
  return "The user is added, and needs a permission to connect.";
}

export function Users(): VNode {
  const addition = (
    <Action label="Add user" look="solid" onSubmit={add}>
      <Input label="Name" name="name" required />
      <UserFields />
    </Action>
  );
  return (
    <Page title="Users" actions={addition}>
      <div class="card">
        <PagedTable<User>
          path="/users"
          keyOf={(user) => [user.name]}
          columns={[
            { title: "Name", sort: "name", cell: (user) => <UserLink name={user.name} /> },
            { title: "Tags", sort: "tags", cell: (user) => <Tags of={user.tags} /> },
            { title: "Has a password", cell: (user) => yesNo(!!user.password_hash) },
          ]}
        />
      </div>
    </Page>
  );
}

function Actions(user: User): VNode {
  const at = path`/users/${user.name}`;
  const isSelf = user.name === self.value?.name;
  const editedFields = ({ tags, password_hash: hash }: User): unknown => [tags, hash];
  const asSeen = (): Promise<Condition> => unchanged(at, editedFields(user), editedFields);
  const edit = async (form: FormData): Promise<string | void> => {
    const [body, condition] = [readUser(form, false), await asSeen()];
    const save = (): Promise<void> => put(at, body, condition);
    if (isSelf && (text(form, "password") || form.has("none")))
      return endingSession("Your password is changed.", save);
    await save();
    return "The user is saved.";
  };
  const destroy = async (): Promise<string> => {
    await remove(at, await asSeen());
    go("#/users");
    return "The user is deleted.";
  };
  return (
    <>
      <Action label="Edit" title={`Edit ${user.name}`} submit="Save" onSubmit={edit}>
        <UserFields initial={user} />
      </Action>
      <Action
        label="Delete"
        title={`Delete ${user.name}?`}
        submit="Delete user"
        isDestructive
        onSubmit={destroy}
      >
        <p>
          Their password, permissions and limits are lost. Their connections are closed, which
          deletes their exclusive queues.
        </p>
        {isSelf && (
          <p class="notice warn">This is you. You will be logged out, and cannot log in again.</p>
        )}
      </Action>
    </>
  );
}

export function UserPage({ name }: { name: string }): VNode {
  const resource = useResource<User>(path`/users/${name}`);
  return (
    <Page
      title={name}
      above={<Breadcrumb list="users" title="Users" />}
      actions={resource.data && <Actions {...resource.data} />}
    >
      <Loaded from={resource}>
        {(user) => (
          <>
            <Section title="Details">
              <Facts
                of={{
                  Tags: user.tags.length ? <Tags of={user.tags} /> : "None",
                  "Has a password": yesNo(!!user.password_hash),
                }}
              />
            </Section>
            <Permissions user={name} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
