import type { VNode } from "preact";
import { path } from "../../api/client";
import { useResource } from "../../api/resource";
import type { Candidate, EffectiveSetting, InVhost, Queue } from "../../api/types";
import { describeValue, settingNamed } from "../../settings/known";
import { Name, PolicyLink } from "../../ui/links";
import { Empty, Loaded, Section } from "../../ui/Page";
import { Table } from "../../ui/Table";
import { ChangeSettings } from "../admin/ChangeSettings";

function Source({
  candidate: { source, policy },
  vhost,
}: {
  candidate: Candidate;
  vhost: string;
}): VNode {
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
  const value = (name: string, candidate: Candidate): VNode => (
    <Name text={describeValue(knownAs(name), candidate.value)} />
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
            rows={settings.filter((setting) => setting.name !== "x-queue-type")}
            keyOf={(setting) => [setting.name]}
            empty={<Empty title="No settings">It has no arguments, and no policy applies.</Empty>}
            columns={[
              {
                title: "Setting",
                cell: (setting) => (
                  <>
                    {knownAs(setting.name)?.label ?? <span class="muted">Has no effect</span>}
                    <small>
                      <code>
                        <Name text={setting.name} />
                      </code>
                    </small>
                  </>
                ),
              },
              { title: "Value", cell: (setting) => <b>{value(setting.name, setting)}</b> },
              {
                title: "From",
                cell: (setting) => (
                  <>
                    <Source candidate={setting} vhost={vhost} />
                    {setting.overridden.map((candidate) => (
                      <small key={candidate.source}>
                        Overrides {value(setting.name, candidate)} ·{" "}
                        <Source candidate={candidate} vhost={vhost} />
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
