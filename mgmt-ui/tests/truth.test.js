// Each message of the console against what the broker has really done.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import {
  act,
  addSetting,
  button,
  confirmed,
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
} from "./support.js";

const browser = await launch();
after(() => browser.close());

const ready = async (broker, queue) => (await broker.get(`queues/%2F/${queue}`)).messages_ready;

async function fillQueue(channel, name, count, options) {
  await channel.assertQueue(name, options);
  for (let n = 0; n < count; n++) channel.sendToQueue(name, Buffer.from(`body ${n}.`));
  await channel.waitForConfirms();
}

test("a publish says which queues took the message, and a double click sends one", async (t) => {
  const { broker, page } = await setUp(t, browser);
  const channel = await broker.channel();
  await channel.assertQueue("open");
  await channel.assertQueue("full", {
    maxLength: 0,
    arguments: { "x-overflow": "reject-publish" },
  });
  await channel.assertQueue("once", { arguments: { "x-message-deduplication": true } });
  for (const name of ["open", "full"]) await channel.bindQueue(name, "amq.topic", "a.*");

  await open(page, "#/queues/%2F/open/publish");
  await button(page, "Publish").click({ clickCount: 2, delay: 150 });
  await see(page, "The message is published");
  await page.getByText("Properties").click();
  await fill(page, { Priority: "300" });
  await page.getByText("Properties").click();
  await press(page, "Publish");
  await page.getByLabel("Priority").waitFor();
  assert.equal(await ready(broker, "open"), 1);

  await open(page, "#/exchanges/%2F/amq.topic/publish");
  await fill(page, { "Routing key": "a.b" });
  await press(page, "Publish");
  await see(page, /The message is in 1 queue.*lack of room in full/);

  await open(page, "#/queues/%2F/once/publish");
  await page.getByRole("heading", { name: "once" }).waitFor();
  await press(page, "Add header");
  await fill(page, { "Name of the header": "x-deduplication-header", "Value of the header": "42" });
  await press(page, "Publish");
  await see(page, "The message is published");
  await press(page, "Publish");
  await see(page, "No queue took the message. It was dropped as a duplicate in once.");
  await link(page, "Messages").click();
  await page.locator(".message button").click();
  await see(page, 'x-deduplication-header: "42"');
});

test("the topology names the binding, shows the route, and knows what would be refused", async (t) => {
  const { broker, page } = await setUp(t, browser);
  const channel = await broker.channel();
  await channel.assertExchange("inner", "fanout", { internal: true });
  const names = Array.from(
    { length: 24 },
    (_, n) => `a.very.long.name.of.a.queue.number.${n + 10}`,
  );
  for (const name of names) {
    const isFull = name.endsWith("11");
    await channel.assertQueue(
      name,
      isFull && { maxLength: 0, arguments: { "x-overflow": "reject-publish" } },
    );
    for (const key of ["other", `${name.slice(-2)}.#`])
      await channel.bindQueue(name, "amq.topic", key);
  }
  await open(page, "#/topology?via=inner");
  await see(page, "It would be refused: cannot publish to internal exchange");
  for (const number of ["10", "33"]) {
    await fill(page, { Exchange: "amq.topic", "Routing key": `${number}.x` });
    await see(page, `(by the binding ${number}.#)`);
    const box = page.locator(".queue.lit");
    await see(box, new RegExp(`….*${number}$`));
    assert.equal(await page.locator(".link.lit text").textContent(), `${number}.#`);
    await until("it is in view", async () => {
      const { y, height } = await box.boundingBox();
      return y >= 0 && y + height <= page.viewportSize().height + 1;
    });
  }
  await fill(page, { "Routing key": "11" });
  await see(page, "refused for lack of room");
});

test("a policy shows what it would match and drop, and what would not take effect", async (t) => {
  const { broker, page } = await setUp(t, browser);
  const channel = await broker.channel();
  await fillQueue(channel, "jobs", 30);
  await fillQueue(channel, "capped", 0, { maxLength: 5 });
  await broker.api("PUT", "policies/%2F/p", {
    pattern: "^none$",
    definition: { "max-length": 10 },
  });
  await link(page, "Policies").click();
  await refused(page, "Edit", { Pattern: " " }, "The pattern is blank");
  await refused(page, "Edit", { "Maximum length": "-1" }, "-1 is below zero");
  await confirmed(page, "Edit", { Pattern: "s$" }, async (review) => {
    await see(review, "jobs: 20 messages dropped by “Maximum length”");
    await see(review, "queue jobs: from none to p");
    assert.equal(await ready(broker, "jobs"), 30);
  });
  await until("it is cut", async () => (await ready(broker, "jobs")) === 10);
  await confirmed(
    page,
    "Edit",
    { "Applies to": "exchanges" },
    "max-length has no effect on exchanges",
  );

  await open(page, "#/queues/%2F/capped/settings");
  const both = async (dialog) => {
    await addSetting(dialog, "Maximum length", "9");
    await addSetting(dialog, "Dead-letter routing key", "k");
  };
  await confirmed(
    page,
    "Change settings",
    both,
    "max-length stays 5 in queue 'capped', where its argument wins",
  );
  await see(page, /not all of it takes effect.*no effect without dead-letter-exchange/);
  await see(page, /Policy capped/);
  await act(page, "Change settings", async (dialog) => {
    await press(dialog, "Remove Maximum length");
    await press(dialog, "Remove Dead-letter routing key");
  });
  assert.equal(await broker.get("policies/%2F/capped"), null);
});

test("a change of settings is reviewed again if it grows, and refused if it would not apply", async (t) => {
  const { broker, page } = await setUp(t, browser);
  const channel = await broker.channel();
  await fillQueue(channel, "q", 3, { deadLetterExchange: "absent" });
  await open(page, "#/queues/%2F/q/settings");
  await press(page, "Change settings");
  const dialog = page.getByRole("dialog");
  await addSetting(dialog, "Maximum length", "2");
  await press(dialog, "Save");
  await see(dialog, "q: 1 message dropped");
  await fillQueue(channel, "q", 100, { deadLetterExchange: "absent" });
  await press(dialog, "Confirm");
  await see(dialog, "q: 101 messages dropped");
  await addSetting(dialog, "Delete when unused for", "1");
  await press(dialog, "Save");
  await see(dialog, /the queue is deleted.*with 103 messages/);
  await broker.api("PUT", "policies/%2F/team", {
    pattern: "^q",
    priority: 5,
    definition: { "max-length": 999 },
  });
  await press(dialog, "Confirm");
  await see(dialog, "No policy of its own would apply");
  assert.equal(await ready(broker, "q"), 103);
});

test("numbers of 16 digits and more are shown and kept exactly", async (t) => {
  const { broker, page } = await setUp(t, browser);
  const big = 9007199254740993n;
  await broker.api("PUT", "queues/%2F/q", { durable: true });
  await broker.api("PUT", "policies/%2F/p", {
    pattern: "q",
    priority: big,
    definition: { "max-length": big },
  });
  await broker.api("PUT", "vhost-limits/%2F/max-queues", { value: big });
  for (const [section, text] of [
    ["Limits", "9,007,199,254,740,993"],
    ["Policies", /^9007199254740993$/],
  ]) {
    await link(page, section).click();
    await see(page, text);
    await act(page, "Edit");
    await page.reload();
    await see(page, text);
  }
  await open(page, "#/queues/%2F/q/settings");
  await see(page, "9,007,199,254,740,993 messages");
  await act(page, "Change settings");
  await see(page, "Policy q");
});

test("a deletion names all that goes with it, and takes the queue's own policy along", async (t) => {
  const { broker, page } = await setUp(t, browser);
  const channel = await broker.channel();
  const retrying = { "x-delayed-retry-type": "all", "x-delayed-retry-min": 600_000 };
  await fillQueue(channel, "q", 1, { deadLetterExchange: "absent", arguments: retrying });
  channel.nack(await channel.get("q"));
  await channel.assertExchange("brief", "fanout", { autoDelete: true });
  await channel.bindQueue("q", "brief", "");
  await channel.assertQueue("source", { deadLetterExchange: "brief" });
  await channel.assertQueue("stranger", { deadLetterExchange: "", deadLetterRoutingKey: "source" });
  await broker.api("PUT", "policies/%2F/own", {
    pattern: "^q$",
    definition: { "max-length": 9 },
  });

  await open(page, "#/queues/%2F/q/settings");
  await see(page, "Its dead-letter exchange absent does not exist");
  await button(page, "Change settings").and(page.locator(":enabled")).waitFor();
  await act(page, "Delete", async (dialog) => {
    await see(dialog, "1 waiting for a retry");
    await see(dialog, "Also delete its policy own");
    await see(dialog, "source");
    assert.deepEqual(await dialog.getByRole("listitem").allTextContents(), ["brief", "source"]);
    await loseReply(page, "**/api/queues/%2F/q?if-*");
    await press(dialog, "Delete queue");
    await see(dialog, "It may have acted all the same");
  });
  assert.deepEqual(await broker.get("policies"), []);
});

test("a search is counted, and all that it finds can be moved", async (t) => {
  const { broker, page } = await setUp(t, browser);
  const channel = await broker.channel();
  await fillQueue(channel, "q", 2500);
  await channel.assertQueue("other");
  await open(page, "#/queues/%2F/q/messages?contains=body+1");
  await see(page, "The search finds 1,111 messages.");
  await act(page, "Move all found", { "To queue": "other" });
  await see(page, "Moved 1,111 messages.");
  assert.deepEqual([await ready(broker, "q"), await ready(broker, "other")], [1389, 1111]);
});

test("a dialog that is out of date changes nothing", async (t) => {
  const { broker, page } = await setUp(t, browser);
  const everything = { configure: ".*", write: ".*", read: ".*" };
  const policy = { pattern: "^x", definition: { "max-length": 1 } };
  await broker.api("PUT", "users/ana", { password: "x", tags: "administrator" });
  await broker.api("PUT", "vhosts/v", {});
  await broker.api("PUT", "permissions/%2F/ana", everything);
  await broker.api("PUT", "policies/%2F/p", policy);
  await broker.api("PUT", "vhost-limits/%2F/max-queues", { value: 5 });
  const head = page.locator(".page-head");
  for (const [address, scope, path, body] of [
    ["users/ana", region(page, "Permissions"), "permissions/%2F/ana"],
    ["users/ana", head, "users/ana", { tags: "management" }],
    ["users/ana", head, "users/ana"],
    ["vhosts/v", head, "vhosts/v"],
    ["policies", page, "policies/%2F/p", { ...policy, priority: 7 }],
    ["limits", page, "vhost-limits/%2F/max-queues", { value: 6 }],
  ]) {
    await open(page, `#/${address}`);
    await page.reload();
    let expected;
    const meanwhile = async () => {
      await broker.api(body ? "PUT" : "DELETE", path, body);
      expected = await broker.get("definitions");
    };
    await refused(scope, "Edit", meanwhile, `has been ${body ? "changed" : "deleted"} since`);
    assert.deepEqual(await broker.get("definitions"), expected);
  }

  // Someone else saves between the console's look and its own save.
  await link(page, "Policies").click();
  await page.route("**/api/policies/%2F/p", async (route) => {
    if (route.request().method() === "PUT") await broker.api("PUT", "policies/%2F/p", policy);
    await route.continue();
  });
  await refused(page, "Edit", { Priority: "8" }, "changed since it was read");
  assert.equal((await broker.get("policies/%2F/p")).priority, 0);
});

test("an import says what it does to limits and to the importer", async (t) => {
  const { broker, page } = await setUp(t, browser);
  const choose =
    (json, into = "") =>
    async (dialog) => {
      const buffer = Buffer.from(json ? JSON.stringify(json) : "");
      await dialog
        .getByLabel("File")
        .setInputFiles({ name: "d.json", mimeType: "application/json", buffer });
      await fill(dialog, { Into: into });
    };
  await link(page, "Definitions").click();
  for (const json of [undefined, { name: "a package" }])
    await refused(page, "Import a file", choose(json), "has no definitions");
  await broker.api("PUT", "vhost-limits/%2F/max-queues", { value: 5 });
  const parameters = [{ component: "vhost-limits", name: "limits", value: { "max-queues": 1 } }];
  await confirmed(
    page,
    "Import a file",
    choose({ parameters }, "/"),
    "max-queues of vhost /: from 5 to 1",
  );
  const users = [{ name: "guest", password: "new", tags: "administrator" }];
  await confirmed(page, "Import a file", choose({ users }), "It replaces your own password");
  await see(
    page,
    "The definitions are imported: users 1. Your password is now the one in the file.",
  );
});

test("a user is offered only what they may do, and changes their own password", async (t) => {
  const { broker, page } = await setUp(t, browser);
  await page.setViewportSize({ width: 1280, height: 800 });
  const { y, height } = await button(page, "Log out").boundingBox();
  assert.ok(y + height <= 800);
  await broker.api("PUT", "users/ana", { password: "old", tags: "management" });
  await broker.api("PUT", "permissions/%2F/ana", { configure: "", write: "", read: "^q$" });
  await broker.api("PUT", "queues/%2F/q", { durable: true });
  await press(page, "Log out");
  await logIn(page, "ana", "old");
  await open(page, "#/queues/%2F/q/publish");
  await see(page, "You may not publish here");
  await button(page, "Purge").waitFor();
  assert.deepEqual(await page.locator(".page-head button").allTextContents(), ["Purge"]);

  const passwords = { "Present password": "wrong", "New password": "new", "Once more": "new" };
  const escape = async (dialog) => {
    await fill(dialog, passwords);
    for (const key of ["Escape", "Escape"]) await page.keyboard.press(key);
    await see(dialog, "What you have typed is kept");
  };
  await refused(page, "Password…", escape, "the present password is wrong");
  await act(page, "Password…", { ...passwords, "Present password": "old" });
  await see(page, "Your password is changed. Log in again");
  await logIn(page, "ana", "new");
});
