import type { VNode } from "preact";
import { path } from "../../api/client";
import { useResource } from "../../api/resource";
import type { Claim, EffectiveSetting, InVhost, Queue } from "../../api/types";
import { describeValue, settingNamed } from "../../settings/known";
import { Name, PolicyLink } from "../../ui/links";
import { Empty, Loaded, Section } from "../../ui/Page";
import { Table } from "../../ui/Table";
import { ChangeSettings } from "../admin/ChangeSettings";

function Source({ claim: { source, policy }, vhost }: { claim: Claim; vhost: string }): VNode {
  if (policy === null) return <>{source === "argument" ? "Argument" : "Default"}</>;
  const isOperators = source === "operator_policy";
  return (
    <>
      {isOperators ? "Operator policy" : "Policy"}{" "}
      <PolicyLink vhost={vhost} name={policy} isOperators={isOperators} />
    </>
  );
}

/** An argument has an effect only under its full name. */
function knownAs(name: string): ReturnType<typeof settingNamed> {
  return name.startsWith("x-") ? settingNamed(name) : undefined;
}

export function MissingExchange({ vhost, name }: InVhost): VNode | null {
  const settings = useResource<EffectiveSetting[]>(path`/queues/${vhost}/${name}/settings`).data;
  const missing = settings?.find((setting) => setting.missing);
  if (!missing) return null;
  return (
    <p class="notice bad">
      Its dead-letter exchange <Name text={String(missing.value)} /> does not exist, so its dead
      letters have nowhere to go.
    </p>
  );
}

export function Settings({ queue }: { queue: Queue }): VNode {
  const { vhost, name } = queue;
  const value = (name: string, claim: Claim): VNode => (
    <Name text={describeValue(knownAs(name), claim.value)} />
  );
  return (
    <Section
      title="Effective settings"
      actions={<ChangeSettings subject={queue.type === "stream" ? "stream" : "queue"} of={queue} />}
    >
      {queue.skipped_policies?.map(({ name, operator, reason }) => (
        <p class="notice warn" key={`${operator} ${name}`}>
          {operator ? "Operator policy" : "Policy"}{" "}
          <PolicyLink vhost={vhost} name={name} isOperators={operator} /> matches this queue and is
          skipped: {reason}.
        </p>
      ))}
      <Loaded from={useResource<EffectiveSetting[]>(path`/queues/${vhost}/${name}/settings`)}>
        {(settings) => (
          <Table
            rows={settings.filter((it) => it.name !== "x-queue-type")}
            keyOf={(it) => [it.name]}
            empty={<Empty title="No settings">It has no arguments, and no policy applies.</Empty>}
            columns={[
              {
                title: "Setting",
                cell: (it) => (
                  <>
                    {knownAs(it.name)?.label ?? <span class="muted">Has no effect</span>}
                    <small>
                      <code>
                        <Name text={it.name} />
                      </code>
                    </small>
                  </>
                ),
              },
              { title: "Value", cell: (it) => <b>{value(it.name, it)}</b> },
              {
                title: "From",
                cell: (it) => (
                  <>
                    <Source claim={it} vhost={vhost} />
                    {it.overridden.map((claim) => (
                      <small key={claim.source}>
                        Overrides {value(it.name, claim)} · <Source claim={claim} vhost={vhost} />
                      </small>
                    ))}
                  </>
                ),
              },
            ]}
          />
        )}
      </Loaded>
    </Section>
  );
}
