import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { after, test } from "node:test";
import {
  act,
  BINARY,
  fill,
  launch,
  link,
  logIn,
  loseReply,
  open,
  press,
  refused,
  region,
  see,
  setUp,
  until,
  visit,
} from "./support.js";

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

const CLAIM = `name = "claim"
start = ["look", "secret"]
result = "check"
tasks.look = { service = "quick", next = "check" }
tasks.secret.role = "board"
[tasks.check]
role = "inspector"
description = "${MARKUP}"
inputs.amount = "look.n"
outputs = { ok = "boolean", paid = "number", count = "integer", remark = "string", photos = "list", extra = "any?" }
next = "end"`;

const UNDONE = `name = "undone"
start = "book"
tasks.book = { service = "quick", compensation = "refund", next = "pay" }
tasks.refund.service = "gated"
tasks.pay.service = "broken"`;

const VOTE = `name = "vote"
start = "judge"
tasks.judge = { role = "jury", replicas = 2, joint = true, conflict = "settle", outputs.n = "number" }
tasks.settle = { role = "chair", outputs.n = "number" }`;

/** Starts a peer, and an instance of each process. Gives a way to run other commands. */
async function start(t, broker, processes) {
  const options = {
    cwd: broker.folder,
    env: { ...process.env, LEBRE_AMQP_URL: `amqp://127.0.0.1:${broker.ports[0]}` },
  };
  const flow = (...words) => execFileSync(BINARY, ["flow", ...words], options).toString();
  for (const [name, text] of Object.entries({ peer: PEER, ...processes }))
    await writeFile(`${broker.folder}/${name}.toml`, text);
  const peer = spawn(BINARY, ["flow", "peer", "peer.toml"], options);
  t.after(() => peer.kill("SIGKILL"));
  await once(peer.stdout, "data");
  for (const id of Object.keys(processes)) flow("run", `${id}.toml`, "--detach", "--id", id);
  return Object.assign(flow, { peer });
}

test("instances are listed, and drawn with their tasks' states as they change", async (t) => {
  const { broker, page } = await setUp(t, browser);
  await link(page, "Workflows").click();
  await see(page, "No workflows in this vhost");

  await start(t, broker, { good: GOOD, bad: BAD });
  const shows = (label) => page.getByRole("img", { name: label, exact: true }).waitFor();

  await see(region(page, "Ended").getByRole("table"), "failed");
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
  await link(region(page, "Ended"), "bad").click();
  await shows(`task ${MARKUP}: failed`);
  await see(region(page, "Events"), `exit status: 65: ${MARKUP}`);
  await open(page, "#/workflows/%2F/absent");
  await see(page, "Not found");
});

test("a person takes a task of their role from the worklist, and completes it", async (t) => {
  const { broker, page: operator } = await setUp(t, browser);
  const flow = await start(t, broker, { claim: CLAIM });
  await broker.api("PUT", "users/rui", { password: "x", tags: "management" });
  await broker.api("PUT", "permissions/%2F/rui", {
    configure: "",
    write: "^flow\\.role\\.inspector$",
    read: "^flow\\.(roles|work\\.inspector)$",
  });
  const page = await visit(browser, broker.url);
  t.after(() => page.context().close());
  await logIn(page, "rui", "x");
  await link(page, "Worklist").click();
  const [offered, own] = [region(page, "For your roles"), region(page, "Yours")];
  await act(offered, "Take");
  await see(own, "rui until");
  await see(offered, "No task");
  await link(operator, "Worklist").click();
  await see(operator, "rui until");

  const answers = {
    ok: "No",
    paid: "6.5",
    count: "9007199254740993",
    remark: MARKUP,
    photos: '["a"]',
  };
  await refused(own, "Finish", { ...answers, photos: "{}" }, "photos is no list");
  await press(own, "Finish");
  const dialog = page.getByRole("dialog");
  await see(dialog, MARKUP);
  assert.match(await dialog.innerText(), /amount\s+7/);
  await fill(dialog, answers);
  if (process.env.LEBRE_SHOT) await page.screenshot({ path: `${process.env.LEBRE_SHOT}.work.png` });
  flow("work", "release", "claim/check/1", "--user", "rui");
  await press(dialog, "Hand in");
  await see(dialog.getByRole("alert"), "kept in the history, and not applied");
  await press(dialog, "Cancel");

  await loseReply(page, "**/api/worklist/%2F/inspector");
  await refused(offered, "Take", {}, "It may have acted");
  await act(own, "Release");
  await act(offered, "Take");
  await act(own, "Delegate", { To: "guest" });
  await see(region(operator, "Yours"), "guest as a delegate");
  await act(region(operator, "Yours"), "Release");
  await loseReply(page, "**/api/worklist/%2F/inspector");
  await act(own, "Finish", async (dialog) => {
    await fill(dialog, { ...answers, ok: "Yes" });
    await press(dialog, "Hand in");
    await see(dialog, "It may have acted all the same");
  });
  await see(page, "Your result is handed in.");
  await see(own, "No task");
  assert.equal(
    flow("run", "claim.toml", "--id", "claim", "--quiet"),
    `{"count":9007199254740993,"ok":true,"paid":6.5,"photos":["a"],"remark":"${MARKUP}"}\n`,
  );
  await open(operator, "#/workflows/%2F/claim");
  await see(region(operator, "Events"), "which is not applied: the lease has run out");
  assert.deepEqual(page.faults, []);
});

test("the pages show the engine's own view: compensations, conflicts and lost providers", async (t) => {
  const { broker, page } = await setUp(t, browser);
  const shows = (label) => page.getByRole("img", { name: label, exact: true }).waitFor();
  await open(page, "#/workflows/%2F/undone");
  await see(page, "Not found");
  const flow = await start(t, broker, { undone: UNDONE, vote: VOTE, good: GOOD });
  for (const label of ["task book: undoing", "task pay: failed", "task refund: running"])
    await shows(label);
  await see(region(page, "Progress"), "being undone");

  await open(page, "#/workflows/%2F/vote");
  await shows("task judge: offered");
  await broker.api("PUT", "users/rui", { password: "x", tags: "" });
  await broker.api("PUT", "permissions/%2F/rui", { configure: ".*", write: ".*", read: ".*" });
  const work = (login, ...words) =>
    flow(
      "--broker",
      `amqp://${login}@127.0.0.1:${broker.ports[0]}`,
      "work",
      "--store",
      login,
      ...words,
    );
  work("guest:guest", "take", "vote/judge/1");
  work("guest:guest", "delegate", "vote/judge/1", "--to", "rui");
  work("rui:x", "release", "vote/judge/1");
  await see(region(page, "Events"), "releases judge");
  await shows("task judge: running");
  work("rui:x", "take", "vote/judge/1");
  for (const [n, login] of ["guest:guest", "rui:x"].entries())
    work(login, "done", "vote/judge/1", "--output", `{"n": ${n}}`);
  for (const label of ["task judge: in_conflict", "task settle: offered"]) await shows(label);

  flow.peer.kill("SIGKILL");
  await open(page, "#/workflows/%2F/good");
  await see(page, "gated is without a provider");
  const next = await start(t, broker, {});
  await writeFile(`${broker.folder}/go`, "");
  await open(page, "#/workflows/%2F/undone");
  await shows("task book: undone");
  next("status", "vote");

  // The peer that was killed has been pinged, and the plan of `vote` is held all along.
  await until("ten seconds are known", async () => {
    const [plans] = (await broker.get("queues/%2F/flow.instances/holders")) ?? [];
    const { stuck, unroutable } = await broker.get("attention?seconds=10");
    assert.deepEqual([stuck.items, unroutable.items], [[], []]);
    return plans?.idle_seconds >= 10;
  });
});

test("long lists of instances and tasks are paged and filtered", async (t) => {
  const { broker, page } = await setUp(t, browser);
  await link(page, "Worklist").click();
  await see(page, "No workflows in this vhost");
  const flow = await start(t, broker, { vote: VOTE, bad: BAD });
  for (let n = 10; n < 65; n++)
    for (const name of ["vote", "bad"]) flow("run", `${name}.toml`, "--detach", "--id", name + n);
  const offered = region(page, "For your roles");
  await see(offered, "1–50 of 56");
  await offered.getByRole("searchbox").fill("vote64");
  await see(offered, "vote vote64");

  await link(page, "Workflows").click();
  const [running, ended] = [region(page, "Running"), region(page, "Ended")];
  await see(running, "1–50 of 56");
  await link(ended, "bad64").waitFor();
  await press(ended, "Older");
  await link(ended, "bad").waitFor();
  assert.equal(await ended.getByRole("link").count(), 6);
  await ended.getByRole("searchbox").fill("D33");
  await link(ended, "bad33").waitFor();
});
