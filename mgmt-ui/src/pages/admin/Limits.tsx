import type { VNode } from "preact";
import { path, put, remove } from "../../api/client";
import { useResource } from "../../api/resource";
import { may } from "../../api/session";
import { count } from "../../format";
import { Action } from "../../ui/Action";
import { NameInput, NumberInput, Select, text, VhostSelect } from "../../ui/fields";
import { UserLink, VhostLink } from "../../ui/links";
import { Empty, Loaded, Page, Section } from "../../ui/Page";
import { Table } from "../../ui/Table";

type Holder = "vhost" | "user";

interface Limit {
  holder: string;
  name: string;
  value: number;
}

const LABELS: Record<string, string> = {
  "max-connections": "Connections",
  "max-queues": "Queues",
  "max-channels": "Channels",
};
const NAMES = {
  vhost: ["max-connections", "max-queues"],
  user: ["max-connections", "max-channels"],
};

function ValueField({ initial }: { initial?: number }): VNode {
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
  const resource = useResource<(Record<Holder, string> & { value: Record<string, number> })[]>(
    `/${kind}-limits`,
  );
  const at = (holder: string, name: string): string => path`/${kind}-limits/${holder}/${name}`;
  const set = (to: string, form: FormData): Promise<void> =>
    put(to, { value: Number(text(form, "value")) });
  const addition = may("administrator") && (
    <Action
      label={`Set a ${kind} limit`}
      submit="Set limit"
      onSubmit={(form) => set(at(text(form, kind), text(form, "name")), form)}
    >
      {kind === "vhost" ? (
        <VhostSelect />
      ) : (
        <NameInput label="User" name="user" list="/users" required />
      )}
      <Select
        label="Limit"
        name="name"
        choices={NAMES[kind].map((it) => [it, LABELS[it] ?? it] as const)}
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
        onSubmit={(form) => set(at(holder, name), form)}
      >
        <ValueField initial={value} />
      </Action>
      <Action
        label="Clear"
        title={`Clear this limit of ${holder}?`}
        look="small"
        isDestructive
        onSubmit={() => remove(at(holder, name))}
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
            rows={holders.flatMap((it) =>
              Object.entries(it.value).map(([name, value]) => ({ holder: it[kind], name, value })),
            )}
            keyOf={(it) => [it.holder, it.name]}
            empty={
              <Empty title="No limits">A limit keeps one {kind} from using up the broker.</Empty>
            }
            columns={[
              kind === "vhost"
                ? { title: "Vhost", cell: (it) => <VhostLink name={it.holder} /> }
                : { title: "User", cell: (it) => <UserLink name={it.holder} /> },
              { title: "Limit", cell: (it) => LABELS[it.name] },
              {
                title: "At most",
                style: "number",
                cell: (it) => (it.value < 0 ? "No limit" : count(it.value)),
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
