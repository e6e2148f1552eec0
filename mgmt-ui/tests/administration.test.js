import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";
import {
  act,
  addSetting,
  button,
  fill,
  launch,
  link,
  loaded,
  logIn,
  open,
  press,
  refused,
  region,
  see,
  setUp,
} from "./support.js";

const browser = await launch();
after(() => browser.close());

test("add a vhost and a user, who can then connect and sees only what the tags allow", async (t) => {
  const { broker, page } = await setUp(t, browser);
  await link(page, "Vhosts").click();
  await act(page, "Add vhost", { Name: "shop" });
  await link(page, "Users").click();
  await refused(
    page,
    "Add user",
    { Name: "guest", Password: "other", "Once more": "other" },
    "exists already",
  );
  await act(page, "Add user", {
    Name: "clerk",
    Password: "señha",
    "Once more": "señha",
    management: true,
  });
  const permission = { Vhost: "shop", Configure: "^own", Write: ".*", Read: ".*" };
  await act(page, "Set permission", async (dialog) => {
    for (const label of Object.keys(permission))
      assert.equal(await dialog.getByLabel(label).inputValue(), "");
    await fill(dialog, permission);
  });
  await refused(page, "Set permission", permission, "exists already");
  assert.equal((await broker.get("permissions/shop/clerk")).configure, "^own");
  await act(page, "Set topic permission", { Vhost: "shop", Write: "^a", Read: ".*" });
  await act(region(page, "Topic permissions"), "Clear");
  assert.deepEqual(await broker.get("users/clerk/topic-permissions"), []);
  await link(page, "Limits").click();
  await act(page, "Set a user limit", { User: "clerk", "At most": "1" });

  const login = { vhost: "shop", username: "clerk", password: "señha" };
  await (await broker.channel({ ...login, name: "till" })).assertQueue("own");
  await assert.rejects(broker.connect(login));
  await (await broker.channel({ name: "secret client" })).assertQueue("secret queue");

  await press(page, "Log out");
  await logIn(page, "clerk", "señha");
  const sections = await page
    .getByRole("navigation", { name: "Sections" })
    .getByRole("link")
    .allTextContents();
  for (const hidden of ["Cluster", "Users", "Vhosts", "Definitions"])
    assert.ok(!sections.includes(hidden));
  for (const section of sections) {
    await link(page, section).click();
    await loaded(page);
    assert.doesNotMatch(
      await page.getByRole("main").innerText(),
      /secret|may not see|could not be|Add policy|Set a/,
      section,
    );
  }
  await open(page, "#/users");
  await see(page, "needs the administrator tag");
  await open(page, "#/queues");
  await refused(page, "Add queue", { Name: "not own" }, "refused for user 'clerk'");
});

test("import definitions, and export them again", async (t) => {
  const { broker, page } = await setUp(t, browser);
  const choose = (text) =>
    page.getByLabel("File").setInputFiles({
      name: "definitions.json",
      mimeType: "application/json",
      buffer: Buffer.from(text),
    });
  await link(page, "Definitions").click();
  await press(page, "Import a file");
  await choose('{"queues": [{"vhost": "/", "name": "jobs", "durable": "maybe"}]}');
  await press(page, "Import");
  await see(page.getByRole("alert"), "'durable' must be true or false");
  await choose(
    `\uFEFF${JSON.stringify({ vhosts: [{ name: "new" }], queues: [{ vhost: "new", name: "fila ção" }] })}`,
  );
  await press(page, "Import");
  await see(page, "The definitions are imported");

  const [saved] = await Promise.all([page.waitForEvent("download"), press(page, "Download")]);
  const exported = JSON.parse(await readFile(await saved.path()));
  assert.deepEqual(exported, await broker.get("definitions"));
  assert.equal(exported.queues[0].name, "fila ção");

  await open(page, "#/vhosts/new");
  await act(page, "Delete", async (dialog) => {
    await see(dialog, "1 queue with 0 messages");
    await fill(dialog, { "Type its name to confirm": "new" });
  });
  assert.equal(await broker.get("vhosts/new"), null);
});

test("saving a policy unchanged keeps every value", async (t) => {
  const { broker, page } = await setUp(t, browser);
  const definitions = {
    queue: {
      "message-ttl": 0,
      expires: 90_001,
      "max-length-bytes": 3 * 2 ** 30,
      overflow: "reject-publish",
      "message-deduplication": false,
      "ha-params": ["a", 1],
    },
    stream: { "max-age": "36h" },
  };
  await link(page, "Policies").click();
  for (const [name, definition] of Object.entries(definitions)) {
    await broker.api("PUT", `policies/%2F/${name}`, { pattern: "^x", definition, priority: 3 });
    const before = await broker.get(`policies/%2F/${name}`);
    const row = page
      .getByRole("row")
      .filter({ has: page.getByRole("cell", { name, exact: true }) });
    await act(row, "Edit");
    assert.deepEqual(await broker.get(`policies/%2F/${name}`), before);
    await act(row, "Delete");
    await button(row, "Edit").waitFor({ state: "detached" });
  }
  const mix = async (dialog) => {
    await fill(dialog, { Name: "mix", Pattern: ".*" });
    await addSetting(dialog, "Message TTL", "1");
    await addSetting(dialog, "Keep for", "1");
  };
  await refused(page, "Add policy", mix, "is not for streams");
  await link(page, "Operator policies").click();
  await act(page, "Add operator policy", async (dialog) => {
    await fill(dialog, { Name: "cap", Pattern: ".*" });
    await addSetting(dialog, "Maximum size", "2");
  });
  assert.deepEqual((await broker.get("operator-policies/%2F/cap")).definition, {
    "max-length-bytes": 2 * 2 ** 20,
  });
});
