import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { after, test } from "node:test";
import { BINARY, launch, link, open, region, see, setUp } from "./support.js";

const browser = await launch();
after(() => browser.close());

const MARKUP = "<img src=x onerror=alert(1)>";
const PEER = `name = "ana"
services.quick.command = ["echo", '{"n": 7}']
services.gated.command = ["sh", "-c", "until [ -e go ]; do sleep 0.05; done"]
services.broken.command = ["sh", "-c", "echo '${MARKUP}' >&2; exit 65"]`;
const GOOD = `name = "good"
start = ["quick", "gated"]
tasks.quick.next = "meet"
tasks.gated.next = "meet"
joins.meet.next = "much"
decisions.much.next = [{ to = "alarm", when = "quick.n > 9" }, "end"]
tasks.alarm.service = "quick"`;
const BAD = `name = "${MARKUP}"\nstart = "${MARKUP}"\ntasks."${MARKUP}".service = "broken"`;

test("instances are listed, and drawn with their tasks' states as they change", async (t) => {
  const { broker, page } = await setUp(t, browser);
  await link(page, "Workflows").click();
  await see(page, "No workflows in this vhost");

  const options = {
    cwd: broker.folder,
    env: { ...process.env, LEBRE_AMQP_URL: `amqp://127.0.0.1:${broker.ports[0]}` },
  };
  for (const [name, text] of Object.entries({ peer: PEER, good: GOOD, bad: BAD }))
    await writeFile(`${broker.folder}/${name}.toml`, text);
  const peer = spawn(BINARY, ["flow", "peer", "peer.toml"], options);
  t.after(() => peer.kill());
  await once(peer.stdout, "data");
  for (const id of ["good", "bad"])
    execFileSync(BINARY, ["flow", "run", `${id}.toml`, "--detach", "--id", id], options);
  const shows = (label) => page.getByRole("img", { name: label, exact: true }).waitFor();

  await see(region(page, "Recent"), "failed");
  await link(region(page, "Running"), "good").click();
  for (const label of [
    "task quick: done",
    "task gated: running",
    "join meet: waiting",
    "end end: idle",
  ])
    await shows(label);
  if (process.env.LEBRE_SHOT)
    await page.screenshot({ path: process.env.LEBRE_SHOT, fullPage: true });
  await writeFile(`${broker.folder}/go`, "");
  await see(region(page, "Progress"), "completed");
  for (const label of ["task gated: done", "join meet: done", "task alarm: idle", "end end: done"])
    await shows(label);
  assert.match(await region(page, "Progress").innerText(), /"quick":\{"n":7\}/);

  await link(page, "Workflows").click();
  await see(page, "No instance is running");
  await link(region(page, "Recent"), "bad").click();
  await shows(`task ${MARKUP}: failed`);
  await see(region(page, "Events"), `exit status: 65: ${MARKUP}`);
  await open(page, "#/workflows/%2F/absent");
  await see(page, "Not found");
});
