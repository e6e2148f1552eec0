import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";
import {
  act,
  addSetting,
  button,
  confirmed,
  fill,
  launch,
  link,
  open,
  press,
  region,
  see,
  setUp,
  until,
} from "./support.js";

const browser = await launch();
after(() => browser.close());

const ready = async (broker, queue) => (await broker.get(`queues/%2F/${queue}`)).messages_ready;

test("build a topology, trace it, publish, browse and replay a dead letter", async (t) => {
  const { broker, page } = await setUp(t, browser);
  await link(page, "Queues and streams").click();
  await see(page, "No queues yet");
  await act(page, "Add queue", { Name: "dead" });
  await link(page, "Queues and streams").click();
  await act(page, "Add queue", async (dialog) => {
    await fill(dialog, { Name: "orders", Type: "quorum" });
    await addSetting(dialog, "Message TTL", "1.5");
    await fill(dialog, { "Unit of Message TTL": "hours" });
    await addSetting(dialog, "Dead-letter exchange");
    await addSetting(dialog, "Dead-letter routing key", "dead");
  });
  assert.deepEqual((await broker.get("queues/%2F/orders")).arguments, {
    "x-queue-type": "quorum",
    "x-message-ttl": 5_400_000,
    "x-dead-letter-exchange": "",
    "x-dead-letter-routing-key": "dead",
  });
  await link(page, "Exchanges").click();
  await act(page, "Add exchange", { Name: "shop", Type: "topic" });
  await act(region(page, "Outgoing bindings"), "Add binding", {
    "To queue": "orders",
    "Routing key": "order.*",
  });

  await link(page.getByRole("main"), "Topology").click();
  const lit = () =>
    page.locator(".place.lit").evaluateAll((all) => all.map((it) => it.ariaLabel).join());
  await fill(page, { "Routing key": "order.paid" });
  await see(page, "It would reach 1 queue");
  assert.equal(await lit(), "exchange shop,queue orders");
  await fill(page, { "Routing key": "refund" });
  await see(page, "It is unroutable");
  assert.equal(await lit(), "exchange shop");

  await link(page, "exchange shop").click();
  await link(page, "Publish").click();
  await press(page, "Publish");
  await see(page, "matched no binding");
  await press(page, "Add header");
  await fill(page, {
    "Routing key": "order.paid",
    Body: '{"id":9007199254740993,"lines":[1.10]}',
    "Name of the header": "trace",
    "Value of the header": "9007199254740993",
    "Type of the header": "Number",
  });
  await press(page, "Publish");
  await see(page, "The message is published");

  const channel = await broker.channel();
  channel.reject(await channel.get("orders"), false);
  channel.sendToQueue("dead", Buffer.from("not a dead letter"));
  await until("dead", async () => (await ready(broker, "dead")) === 2);
  await open(page, "#/queues/%2F/dead/messages");
  const letter = page.locator(".message", { hasText: "rejected" });
  await letter.getByRole("button").click();
  await see(letter, "A consumer rejected it");
  await see(letter, "trace: 9007199254740993");
  assert.equal(
    await letter.locator("pre").textContent(),
    '{\n  "id": 9007199254740993,\n  "lines": [\n    1.10\n  ]\n}',
  );
  await letter.getByRole("checkbox").check();
  await act(page, "Replay chosen");
  await see(page, "Replayed 1 message.");
  assert.equal((await channel.get("orders")).fields.routingKey, "order.paid");
  assert.equal(await ready(broker, "dead"), 1);
});

test("the browser pages and searches, shows bytes as hex, and changes nothing", async (t) => {
  const { broker, page } = await setUp(t, browser);
  const channel = await broker.channel();
  await Promise.all(["q", "other"].map((it) => channel.assertQueue(it)));
  for (let n = 0; n < 60; n++)
    channel.sendToQueue("q", Buffer.from(`body ${n}.`), { headers: { n } });
  const binary = Buffer.concat([Buffer.from([0xff, 0, 0x41]), Buffer.alloc(40_000, 7)]);
  channel.sendToQueue("q", binary, { headers: { binary: true } });
  await channel.waitForConfirms();
  const shown = (...bodies) =>
    until(bodies.join(), async () => {
      const all = await page.locator(".message code").allTextContents();
      return [all[0], all.at(-1)].join() === [bodies[0], bodies.at(-1)].join();
    });

  await open(page, "#/queues/%2F/q/messages");
  await shown("body 0.", "body 24.");
  await press(page, "Next");
  await shown("body 25.", "body 49.");
  await page.reload();
  await shown("body 25.", "body 49.");
  await press(page, "Previous");
  await shown("body 0.", "body 24.");
  const search = async (text, header, value) => {
    await fill(page, {
      "Text in body or properties": text,
      "Has header": header,
      "With value": value,
    });
    await press(page, "Search");
  };
  await search("body 5", "", "");
  await shown("body 5.", "body 59.");
  await search("", "n", "42");
  await shown("body 42.");
  await search("", "binary", "");
  await shown("(binary)");
  await page.locator(".message button").click();
  await see(page, /^00000000 {2}ff 00 41 07/);
  const [saved] = await Promise.all([page.waitForEvent("download"), press(page, "Save")]);
  assert.deepEqual(await readFile(await saved.path()), binary);

  const first = await channel.get("q", { noAck: true });
  assert.deepEqual(
    [`${first.content}`, first.fields.redelivered, first.fields.messageCount],
    ["body 0.", false, 60],
  );

  await page.locator(".message").getByRole("checkbox").check();
  await act(page, "Move chosen", { "To queue": "other" });
  await act(page, "Get and remove", { "How many": "2" });
  await see(region(page, "Taken messages"), "body 2.");
  assert.deepEqual([await ready(broker, "q"), await ready(broker, "other")], [57, 1]);
});

test("destructive actions say what is lost, and do nothing until they are confirmed", async (t) => {
  const { broker, page } = await setUp(t, browser);
  const channel = await broker.channel({ name: "worker" });
  await channel.assertQueue("q");
  await channel.bindQueue("q", "amq.topic", "a.#");
  for (let n = 0; n < 3; n++) channel.sendToQueue("q", Buffer.alloc(1024));
  await channel.get("q");

  await open(page, "#/queues/%2F/q/bindings");
  for (const [label, loss] of [
    ["Purge", "2 ready messages (2 KiB)"],
    ["Delete", "3 messages (3 KiB)"],
  ]) {
    await button(page, label).press("Enter");
    await see(page, loss);
    await page.keyboard.press("Enter");
    await page.getByRole("dialog").waitFor({ state: "detached" });
  }
  // The first dialog's close event comes only after the second has been asked for.
  await press(page, "Purge");
  await see(page, "2 ready messages");
  await button(page, "Delete").evaluate((next) => {
    document.querySelector("dialog").close();
    next.click();
  });
  await see(page, "3 messages (3 KiB)");
  await press(page, "Cancel");
  assert.equal(await ready(broker, "q"), 2);
  await act(page, "Purge");
  assert.equal(await ready(broker, "q"), 0);
  await act(page, "Unbind");
  assert.equal((await broker.get("queues/%2F/q/bindings")).length, 1);
  await act(page, "Pause");
  await see(page, "This queue is paused");

  await link(page, "Connections").click();
  await link(page, "worker").click();
  const closed = new Promise((done) => broker.clients[0].on("close", done));
  await act(page, "Close connection", { Reason: "até já" });
  assert.match((await closed).message, /até já/);

  await open(page, "#/queues/%2F/q");
  await act(page, "Delete", (dialog) => see(dialog, "1 message (1 KiB)"));
  assert.equal(await broker.get("queues/%2F/q"), null);
});

test("a queue says where each setting comes from, and a policy of its own changes it", async (t) => {
  const { broker, page } = await setUp(t, browser);
  await broker.api("PUT", "queues/%2F/a.b", { durable: true, arguments: { "x-max-length": 1000 } });
  await broker.api("PUT", "queues/%2F/axb", { durable: true });
  const definition = { "max-length": 50, "message-ttl": 90_000, "ha-mode": "all" };
  await broker.api("PUT", "policies/%2F/general", {
    pattern: "^a",
    "apply-to": "queues",
    definition,
  });
  await open(page, "#/queues/%2F/a.b/settings");
  await see(
    page.getByRole("row", { name: "Maximum length" }),
    /50 messagesPolicy generalOverrides 1,000 messages · Argument/,
  );
  await see(page.getByRole("row", { name: "When full" }), /Drop the oldestDefault/);

  await confirmed(page, "Change settings", { "Maximum length": "2000" }, "its argument wins");
  await see(
    page.getByRole("row", { name: "Maximum length" }),
    /1,000 messagesArgumentOverrides 2,000 messages · Policy a.b/,
  );
  await see(page, "Note: ha-* keys are kept but not needed");
  assert.deepEqual((await broker.get("policies/%2F/a.b")).definition, {
    ...definition,
    "max-length": 2000,
  });
  assert.equal((await broker.get("queues/%2F/axb")).policy, "general");
});

test("a long list is paged, filtered and sorted by the broker, and the address keeps all that", async (t) => {
  const { broker, page } = await setUp(t, browser);
  const queues = Array.from({ length: 1000 }, (_, n) => ({
    name: `q${String(n).padStart(3, "0")}`,
  }));
  await broker.api("POST", "definitions/%2F", { queues });
  const channel = await broker.channel();
  channel.sendToQueue("q717", Buffer.from("x"));
  await channel.waitForConfirms();
  const first = (name) =>
    until(name, async () => (await page.locator("tbody a").first().textContent()) === name);

  await link(page, "Queues and streams").click();
  await press(page, "Last");
  await first("q950");
  assert.equal(await page.locator("tbody tr").count(), 50);
  await page.keyboard.press("/");
  await page.keyboard.type("q7");
  await see(page, "1–50 of 100");
  await button(page, "Ready").press("Enter");
  await first("q717");
  await page.reload();
  await first("q717");
  await see(page, "1–50 of 100");
});
