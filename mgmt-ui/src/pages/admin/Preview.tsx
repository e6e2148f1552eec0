// What a policy or an import would do, shown before it is done.
import type { VNode } from "preact";
import type { InVhost, Sample } from "../../api/types";
import { count, counted } from "../../format";
import type { Integer } from "../../json";
import { settingNamed } from "../../settings/known";
import type { Job } from "../../ui/Form";
import { Name } from "../../ui/links";
import { Sampled } from "../../ui/Sampled";

interface Loss extends InVhost {
  setting: string;
  /** Null if the queue is down. */
  count: number | null;
  precision: "exactly" | "about" | "up to";
  dead_lettered: boolean;
}

export interface Preview {
  losses: Sample<Loss>;
  switches: Sample<InVhost & { kind: string; from: string | null; to: string | null }>;
  limits: Sample<InVhost & { from: Integer | null; to: Integer | null }>;
  remarks: string[];
}

function place({ name, vhost }: InVhost): VNode {
  return <Name text={vhost === "/" ? name : `${name} in ${vhost}`} />;
}

function lossLine(loss: Loss): VNode {
  const precision = loss.precision === "exactly" ? "" : `${loss.precision} `;
  const amount =
    loss.count === null
      ? "an unknown number of messages"
      : precision + counted(loss.count, "message");
  if (loss.setting === "expires")
    return (
      <>
        {place(loss)}: <b>the queue is deleted</b> once it has been unused for that long, with{" "}
        {amount}
      </>
    );
  return (
    <>
      {place(loss)}: <b>{amount}</b> {loss.dead_lettered ? "dead-lettered" : "dropped"} by “
      {settingNamed(loss.setting)?.label}”
    </>
  );
}

const limitText = (value: Integer | null): string =>
  value === null || value < 0 ? "no limit" : count(value);

/** Asks the user to confirm the request, unless its preview is empty. */
export function reviewEffects(job: Job, request: unknown, preview: Preview): void {
  const { losses, switches, limits, remarks } = preview;
  if (!losses.count && !switches.count && !limits.count && !remarks.length) return;
  // Counts of messages change all the time, so only one that has about doubled calls for another look.
  const key = [
    request,
    losses.items.map(({ name, count }) => [name, Math.round(Math.log2(1 + (count ?? 0)))]),
    losses.count,
    switches,
    limits,
    remarks,
  ];
  job.review(
    JSON.stringify(key),
    <>
      {remarks.map((remark) => (
        <p key={remark}>
          <Name text={remark} />
        </p>
      ))}
      <Sampled title={<b>These would be lost:</b>} of={losses} line={lossLine} />
      <Sampled
        title={`The policy of ${counted(switches.count, "queue or exchange", "queues and exchanges")} would change:`}
        of={switches}
        line={(item) => (
          <>
            {item.kind} {place(item)}:{" "}
            <Name text={`from ${item.from ?? "none"} to ${item.to ?? "none"}`} />
          </>
        )}
      />
      <Sampled
        title="Limits would change:"
        of={limits}
        line={({ vhost, name, from, to }) => (
          <Name text={`${name} of vhost ${vhost}: from ${limitText(from)} to ${limitText(to)}`} />
        )}
      />
    </>,
  );
}
