import type { VNode } from "preact";
import { type Condition, path, put, readVersion, remove, unchanged } from "../../api/client";
import { useResource } from "../../api/resource";
import { may } from "../../api/session";
import { count } from "../../format";
import type { Integer } from "../../json";
import { Action } from "../../ui/Action";
import { integer, NameInput, NumberInput, Select, text, VhostSelect } from "../../ui/fields";
import { UserLink, VhostLink } from "../../ui/links";
import { Empty, Loaded, Page, Section } from "../../ui/Page";
import { Table } from "../../ui/Table";

type Holder = "vhost" | "user";

interface Limit {
  holder: string;
  name: string;
  value: Integer;
}

type Limited = Record<Holder, string> & { value: Record<string, Integer> };

const LABELS: Record<string, string> = {
  "max-connections": "Connections",
  "max-queues": "Queues",
  "max-channels": "Channels",
};
const NAMES = {
  vhost: ["max-connections", "max-queues"],
  user: ["max-connections", "max-channels"],
};

function ValueField({ initial }: { initial?: Integer }): VNode {
  return (
    <NumberInput
      label="At most"
      name="value"
      initial={initial}
      min={-1}
      required
      help="0 refuses all new ones, and -1 is no limit. Those that exist stay."
    />
  );
}

function LimitsOf({ kind, title }: { kind: Holder; title: string }): VNode {
  const resource = useResource<Limited[]>(`/${kind}-limits`);
  const at = (holder: string, name: string): string => path`/${kind}-limits/${holder}/${name}`;
  const asSeen = ({ holder, name, value }: Limit): Promise<Condition> =>
    unchanged<Limited[]>(path`/${kind}-limits/${holder}`, value, (all) => all[0]?.value[name]);
  const set = (to: string, form: FormData, condition: Condition): Promise<void> =>
    put(to, { value: integer(form, "value") }, condition);
  const add = async (form: FormData): Promise<void> => {
    const [holder, name] = [text(form, kind), text(form, "name")];
    const [all, condition] = await readVersion<Limited[]>(path`/${kind}-limits/${holder}`);
    if (!all) throw new Error(`There is no such ${kind}.`);
    if (all[0]?.value[name] !== undefined)
      throw new Error("This limit is set already. Edit it in the list.");
    await set(at(holder, name), form, condition);
  };
  const addition = may("administrator") && (
    <Action label={`Set a ${kind} limit`} submit="Set limit" onSubmit={add}>
      {kind === "vhost" ? (
        <VhostSelect />
      ) : (
        <NameInput label="User" name="user" list="/users" required />
      )}
      <Select
        label="Limit"
        name="name"
        choices={NAMES[kind].map((limit) => [limit, LABELS[limit] ?? limit] as const)}
      />
      <ValueField />
    </Action>
  );
  const actions = ({ holder, name, value }: Limit): VNode => (
    <>
      <Action
        label="Edit"
        title={`${LABELS[name]} of ${holder}`}
        submit="Save"
        look="small"
        onSubmit={async (form) =>
          set(at(holder, name), form, await asSeen({ holder, name, value }))
        }
      >
        <ValueField initial={value} />
      </Action>
      <Action
        label="Clear"
        title={`Clear this limit of ${holder}?`}
        look="small"
        isDestructive
        onSubmit={async () => remove(at(holder, name), await asSeen({ holder, name, value }))}
      >
        <p>
          {LABELS[name]} will no longer be limited to {count(value)}.
        </p>
      </Action>
    </>
  );
  return (
    <Section title={title} actions={addition}>
      <Loaded from={resource}>
        {(holders) => (
          <Table<Limit>
            rows={holders.flatMap((holder) =>
              Object.entries(holder.value).map(([name, value]) => ({
                holder: holder[kind],
                name,
                value,
              })),
            )}
            keyOf={(limit) => [limit.holder, limit.name]}
            empty={
              <Empty title="No limits">A limit keeps one {kind} from using up the broker.</Empty>
            }
            columns={[
              kind === "vhost"
                ? { title: "Vhost", cell: (limit) => <VhostLink name={limit.holder} /> }
                : { title: "User", cell: (limit) => <UserLink name={limit.holder} /> },
              { title: "Limit", cell: (limit) => LABELS[limit.name] },
              {
                title: "At most",
                style: "number",
                cell: (limit) => (limit.value < 0 ? "No limit" : count(limit.value)),
              },
              may("administrator") && { title: "Actions", style: "buttons", cell: actions },
            ]}
          />
        )}
      </Loaded>
    </Section>
  );
}

export function Limits(): VNode {
  return (
    <Page title="Limits">
      <LimitsOf kind="vhost" title="Vhost limits" />
      {may("administrator") && <LimitsOf kind="user" title="User limits" />}
    </Page>
  );
}
