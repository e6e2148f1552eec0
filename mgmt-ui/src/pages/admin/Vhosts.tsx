import type { VNode } from "preact";
import { call, create, path, put, remove, unchanged } from "../../api/client";
import { useResource } from "../../api/resource";
import type { Paged, Vhost } from "../../api/types";
import { counted, yesNo } from "../../format";
import { go, href, withQuery } from "../../route";
import { Action } from "../../ui/Action";
import { countColumn, rateColumn } from "../../ui/columns";
import { Check, Input, Select, text } from "../../ui/fields";
import { Name, Breadcrumb, VhostLink } from "../../ui/links";
import { Empty, Facts, Loaded, Page, Section } from "../../ui/Page";
import { PagedTable } from "../../ui/Table";
import { Charts, DataChart, DepthChart, RateChart, useSampled } from "../../ui/trends";
import { Permissions } from "./Permissions";
import { commaList, Tags } from "./Users";

function VhostFields({ initial }: { initial?: Vhost }): VNode {
  return (
    <>
      <Input label="Description" name="description" initial={initial?.description} />
      <Input
        label="Tags"
        name="tags"
        initial={initial?.tags.join(", ")}
        help="Separated by commas."
      />
      <Select
        label="Default queue type"
        name="type"
        initial={initial?.default_queue_type}
        choices={[["", "The node’s default"], "classic", "quorum", "stream"]}
      />
      <Check
        label="Protect from deletion"
        name="protected"
        initial={initial?.protected_from_deletion}
      />
    </>
  );
}

/** The fields of a vhost that its form shows. */
const editedFields = (vhost: Vhost): unknown => [
  vhost.description,
  vhost.tags,
  vhost.default_queue_type,
  vhost.protected_from_deletion,
];

async function save(form: FormData, name: string, before?: Vhost): Promise<void> {
  const at = path`/vhosts/${name}`;
  const body = {
    description: text(form, "description"),
    tags: commaList(form, "tags"),
    default_queue_type: text(form, "type"),
  };
  if (before) await put(at, body, await unchanged(at, editedFields(before), editedFields));
  else await create(at, body);
  if (form.has("protected") !== !!before?.protected_from_deletion) {
    await call(form.has("protected") ? "POST" : "DELETE", `${at}/deletion/protection`);
  }
  go(href`/vhosts/${name}`);
}

export function Vhosts(): VNode {
  const addition = (
    <Action label="Add vhost" look="solid" onSubmit={(form) => save(form, text(form, "name"))}>
      <Input label="Name" name="name" required />
      <VhostFields />
    </Action>
  );
  return (
    <Page title="Vhosts" actions={addition}>
      <div class="card">
        <PagedTable<Vhost>
          path="/vhosts"
          keyOf={(vhost) => [vhost.name]}
          empty={<Empty title="No vhosts">Clients need one to connect to.</Empty>}
          columns={[
            {
              title: "Name",
              sort: "name",
              cell: (vhost) => (
                <>
                  <VhostLink name={vhost.name} />
                  <small>
                    <Name text={vhost.description} />
                  </small>
                </>
              ),
            },
            { title: "Tags", style: "minor", cell: (vhost) => <Tags of={vhost.tags} /> },
            countColumn("Ready", "messages_ready", "number"),
            countColumn("Unacked", "messages_unacknowledged", "number"),
            rateColumn("Published", "publish"),
            rateColumn("Delivered", "deliver_get"),
          ]}
        />
      </div>
    </Page>
  );
}

function Loss({ name }: { name: string }): VNode {
  const queues = useResource<Paged<unknown>>(path`/queues/${name}?page=1&page_size=1&columns=name`)
    .data?.total_count;
  const messages = useResource<Vhost>(path`/vhosts/${name}`).data?.messages;
  const stock =
    queues === undefined || messages === undefined
      ? "All its queues and messages"
      : `${counted(queues, "queue")} with ${counted(messages, "message")}`;
  return (
    <p>
      <b>{stock}</b> will be lost for good, and all its exchanges, bindings, policies and
      permissions. Its connections are closed.
    </p>
  );
}

function Actions(vhost: Vhost): VNode {
  const { name } = vhost;
  const destroy = async (form: FormData): Promise<string> => {
    if (text(form, "name") !== name) throw new Error("That is not the name of this vhost.");
    const at = path`/vhosts/${name}`;
    await remove(at, await unchanged(at, editedFields(vhost), editedFields));
    go("#/vhosts");
    return "The vhost is deleted.";
  };
  return (
    <>
      <a class="button" href={withQuery("#/queues", { vhost: name })}>
        Queues
      </a>
      <Action
        label="Edit"
        title={`Edit ${name}`}
        submit="Save"
        onSubmit={(form) => save(form, name, vhost)}
      >
        <VhostFields initial={vhost} />
      </Action>
      <Action
        label="Delete"
        title={`Delete ${name}?`}
        submit="Delete vhost"
        isDestructive
        disabled={vhost.protected_from_deletion}
        onSubmit={destroy}
      >
        <Loss name={name} />
        <Input label="Type its name to confirm" name="name" required />
      </Action>
    </>
  );
}

export function VhostPage({ name }: { name: string }): VNode {
  const resource = useResource<Vhost>(useSampled(path`/vhosts/${name}`));
  return (
    <Page
      title={name}
      above={<Breadcrumb list="vhosts" title="Vhosts" />}
      actions={resource.data && <Actions {...resource.data} />}
    >
      <Loaded from={resource}>
        {(vhost) => (
          <>
            <Section title="Details">
              <Facts
                of={{
                  Description: vhost.description && <Name text={vhost.description} />,
                  Tags: vhost.tags.length > 0 && <Tags of={vhost.tags} />,
                  "Default queue type": vhost.default_queue_type,
                  "Protected from deletion": yesNo(vhost.protected_from_deletion),
                }}
              />
            </Section>
            <Charts keepsADay>
              <RateChart of={vhost.message_stats} />
              <DepthChart of={vhost} />
              <DataChart of={vhost} />
            </Charts>
            <Permissions vhost={name} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
