import type { VNode } from "preact";
import { listPath } from "../../api/client";
import { may } from "../../api/session";
import type { Policy } from "../../api/types";
import { useParameter } from "../../route";
import { describeValue, settingNamed } from "../../settings/known";
import { Action } from "../../ui/Action";
import { VHOST_COLUMN } from "../../ui/columns";
import { Input, text, VhostSelect } from "../../ui/fields";
import type { Job } from "../../ui/Form";
import { Name, VhostOnPhone } from "../../ui/links";
import { Empty, Page, Tabs } from "../../ui/Page";
import { Entries, PagedTable, VhostFilter } from "../../ui/Table";
import { changePolicy, PolicyFields, readPolicy, TARGETS } from "./PolicyForm";

function Definition({ definition }: Policy): VNode {
  const described = Object.entries(definition).map(([name, value]) => {
    const setting = settingNamed(name);
    return [setting?.label ?? name, describeValue(setting, value)] as const;
  });
  return <Entries of={Object.fromEntries(described)} />;
}

function Actions({ policy, isOperators }: { policy: Policy; isOperators: boolean }): VNode {
  const change = { place: policy, seen: policy, isOperators };
  return (
    <>
      <Action
        label="Edit"
        title={`Edit ${policy.name} in ${policy.vhost}`}
        submit="Save"
        look="small"
        onSubmit={(form, job) =>
          changePolicy(job, { ...change, body: readPolicy(form) }, "The policy is saved.")
        }
      >
        <PolicyFields initial={policy} isOperators={isOperators} />
      </Action>
      <Action
        label="Delete"
        title={`Delete ${policy.name} in ${policy.vhost}?`}
        submit="Delete policy"
        look="small"
        isDestructive
        onSubmit={(_, job) => changePolicy(job, change, "The policy is deleted.")}
      >
        <p>
          All that it applies to loses these settings at once, and gets those of the next policy
          that matches.
        </p>
        <Definition {...policy} />
      </Action>
    </>
  );
}

export function Policies({ isOperators }: { isOperators: boolean }): VNode {
  const mayEdit = may(isOperators ? "administrator" : "policymaker");
  const add = (form: FormData, job: Job): Promise<string | void> => {
    const place = { vhost: text(form, "vhost"), name: text(form, "name") };
    return changePolicy(
      job,
      { place, isOperators, body: readPolicy(form) },
      "The policy is added.",
    );
  };
  const addition = mayEdit && (
    <Action label={isOperators ? "Add operator policy" : "Add policy"} look="solid" onSubmit={add}>
      <Input label="Name" name="name" required />
      <VhostSelect />
      <PolicyFields isOperators={isOperators} />
    </Action>
  );
  const purpose = isOperators
    ? "An operator policy caps what arguments and other policies may ask for."
    : "A policy gives settings to all queues or exchanges whose names match, and can change later.";
  return (
    <Page title="Policies" actions={addition}>
      <Tabs
        base="#/policies"
        current={isOperators ? "operator" : ""}
        of={[
          ["", "Policies"],
          ["operator", "Operator policies"],
        ]}
      />
      <div class="card">
        <PagedTable<Policy>
          path={listPath(isOperators ? "/operator-policies" : "/policies", useParameter("vhost"))}
          keyOf={(policy) => [policy.vhost, policy.name]}
          tools={<VhostFilter />}
          empty={<Empty title="No policies">{purpose}</Empty>}
          columns={[
            {
              title: "Name",
              sort: "name",
              cell: (policy) => (
                <>
                  <Name text={policy.name} />
                  <VhostOnPhone {...policy} />
                </>
              ),
            },
            VHOST_COLUMN,
            {
              title: "Matches",
              style: "minor",
              cell: (policy) => (
                <>
                  <code>
                    <Name text={policy.pattern} />
                  </code>
                  <small>{TARGETS.find(([value]) => value === policy["apply-to"])?.[1]}</small>
                </>
              ),
            },
            { title: "Settings", cell: (policy) => <Definition {...policy} /> },
            {
              title: "Priority",
              sort: "priority",
              style: "minor number",
              cell: (policy) => policy.priority,
            },
            mayEdit && {
              title: "Actions",
              style: "buttons",
              cell: (policy) => <Actions policy={policy} isOperators={isOperators} />,
            },
          ]}
        />
      </div>
    </Page>
  );
}
