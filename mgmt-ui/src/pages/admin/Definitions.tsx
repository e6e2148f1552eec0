import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { call, listPath, put, send, unchanged } from "../../api/client";
import { useResource, useVhostNames } from "../../api/resource";
import { endingSession } from "../../api/session";
import { download } from "../../download";
import { moment } from "../../format";
import { Action } from "../../ui/Action";
import { Field, Input, Select, text } from "../../ui/fields";
import { Form, type Job } from "../../ui/Form";
import { Name } from "../../ui/links";
import { Page, Section } from "../../ui/Page";
import { type Preview, reviewEffects } from "./Preview";

interface ImportPreview extends Preview {
  /** Null if the file defines nothing. */
  contents: string | null;
  changes_own_password: boolean;
  /** The user's new tags, or null if they do not change. */
  own_tags: string[] | null;
}

function ScopeSelect(props: { label: string; onPick?: (vhost: string) => void }): VNode {
  const vhosts = (useVhostNames() ?? []).map((vhost) => [vhost, `Vhost ${vhost}`] as const);
  return <Select {...props} name="vhost" choices={[["", "The whole broker"], ...vhosts]} />;
}

function ImportFields(): VNode {
  const [vhost, setVhost] = useState("");
  return (
    <>
      <Field label="File">{(ids) => <input {...ids} type="file" name="file" required />}</Field>
      <ScopeSelect label="Into" onPick={setVhost} />
      {vhost ? (
        <p>
          <b>All the file’s queues, exchanges, bindings and policies go into this vhost</b>,
          whichever they were in, and replace policies of the same names. Its vhost limits replace
          this one’s. Users and permissions are skipped.
        </p>
      ) : (
        <p>
          <b>Passwords, tags, permissions and policies are replaced</b> by those of the same names
          in the file, yours too.
        </p>
      )}
      <p>Nothing is deleted, but a policy’s limits apply to waiting messages at once.</p>
    </>
  );
}

async function save(form: FormData): Promise<void> {
  const file = await send("GET", listPath("/definitions", text(form, "vhost")));
  download(file, `lebre-definitions-${moment(Date.now()).slice(0, 10)}.json`);
}

async function load(form: FormData, job: Job): Promise<string | void> {
  const [to, file] = [listPath("/definitions", text(form, "vhost")), form.get("file") as File];
  const preview = await call<ImportPreview>("POST", `/previews${to}`, { body: file });
  const { contents, changes_own_password: endsSession, own_tags: tags } = preview;
  if (!contents) throw new Error("The file has no definitions that can be imported here.");
  const remarks = [
    ...preview.remarks,
    endsSession &&
      "It replaces your own password, so you must then log in with the one in the file.",
    tags && `It sets your own tags to: ${tags.join(", ") || "none"}.`,
  ].filter((remark) => typeof remark === "string");
  reviewEffects(job, [to, file.name, contents], { ...preview, remarks });
  const outcome = `The definitions are imported: ${contents}.`;
  const upload = (): Promise<string> => send("POST", to, { body: file });
  if (endsSession)
    return endingSession(`${outcome} Your password is now the one in the file.`, upload);
  await upload();
  return outcome;
}

export function Definitions(): VNode {
  const cluster = useResource<{ name: string }>("/cluster-name").data?.name ?? "";
  const rename = (
    <Action
      label="Rename"
      title="Rename the cluster"
      onSubmit={async (form) => {
        await unchanged("/cluster-name", { name: cluster });
        await put("/cluster-name", { name: text(form, "name") });
      }}
    >
      <Input
        label="Name"
        name="name"
        initial={cluster}
        required
        help="Clients are told it when they connect."
      />
    </Action>
  );
  return (
    <Page title="Definitions">
      <Section title="Export">
        <Form submit="Download" onSubmit={save}>
          <p>
            Everything but messages, in RabbitMQ’s format. The whole broker’s file holds password
            hashes, so keep it safe.
          </p>
          <ScopeSelect label="Of" />
        </Form>
      </Section>
      <Section title="Import">
        <div class="form">
          <p>
            A file from lebre, or from RabbitMQ 3.0 or later. It is imported whole or not at all.
          </p>
          <div>
            <Action
              label="Import a file"
              title="Import definitions"
              submit="Import"
              isDestructive
              onSubmit={load}
            >
              <ImportFields />
            </Action>
          </div>
        </div>
      </Section>
      <Section title="Cluster name" actions={rename}>
        <p>
          <Name text={cluster} />
        </p>
      </Section>
    </Page>
  );
}
