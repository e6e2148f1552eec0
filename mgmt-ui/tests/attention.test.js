import assert from "node:assert/strict";
import { after, test } from "node:test";
import { fill, launch, link, loaded, region, see, setUp } from "./support.js";

const browser = await launch();
after(() => browser.close());

test("the first page names each kind of trouble, and no healthy queue", async (t) => {
  const { broker, page } = await setUp(t, browser);
  await see(page, "Nothing needs attention");
  const channel = await broker.channel();
  for (const name of ["growing", "stuck", "forgotten", "healthy"]) await channel.assertQueue(name);
  await channel.assertQueue("a stream", { arguments: { "x-queue-type": "stream" } });
  await channel.consume("stuck", () => {});
  await channel.consume("healthy", (message) =>
    setTimeout(() => channel.connection.stream.writable && channel.ack(message), 200),
  );
  for (const name of ["healthy", "a stream"]) await channel.bindQueue(name, "amq.topic", "both");
  const body = Buffer.from("x");
  for (const name of ["stuck", "forgotten"]) channel.sendToQueue(name, body);
  const traffic = setInterval(() => {
    for (const name of ["growing", "healthy", "a stream"]) channel.sendToQueue(name, body);
    for (const key of ["nobody", "both", "both"]) channel.publish("amq.topic", key, body);
  }, 100);

  try {
    await fill(page, { Over: "10" });
    await see(region(page, "Queues with no consumer"), "forgotten");
    await see(region(page, "Unroutable messages"), "amq.topic");
    await see(region(page, "Growing queues"), /^growing$/);
    await see(region(page, "Stuck unacked messages"), "1 unacked");
    assert.doesNotMatch(await region(page, "Needs attention").innerText(), /healthy|a stream/);
    await see(page.locator(".legend"), /Published [1-9]/);
  } finally {
    clearInterval(traffic);
  }
  await link(page, "stuck").click();
  await loaded(page);
  assert.equal(await page.getByRole("heading", { level: 1 }).textContent(), "stuck");
});

test("one hung consumer among busy ones is found, and its queue names it", async (t) => {
  const { broker, page } = await setUp(t, browser);
  const channel = await broker.channel();
  const body = Buffer.from("x");
  await channel.assertQueue("jobs");
  await channel.assertQueue("log", { arguments: { "x-queue-type": "stream" } });
  for (const name of ["jobs", "log"]) channel.sendToQueue(name, body);
  await channel.waitForConfirms();
  await channel.get("jobs");
  await channel.prefetch(4);
  await channel.consume("log", () => {}, { arguments: { "x-stream-offset": "first" } });
  await channel.consume("jobs", () => {}, { consumerTag: "hung" });
  const work = (message) => channel.connection.stream.writable && channel.ack(message);
  await channel.consume("jobs", work, { consumerTag: "busy" });
  const traffic = setInterval(() => channel.sendToQueue("jobs", body), 50);
  try {
    await fill(page, { Over: "10" });
    await see(region(page, "Stuck unacked messages"), "5 unacked, with 2 holders");
    assert.doesNotMatch(await region(page, "Stuck unacked messages").innerText(), /\blog\b/);
  } finally {
    clearInterval(traffic);
  }
  await link(region(page, "Stuck unacked messages"), "jobs").click();
  const holders = region(page, "Who holds the unacked messages");
  await see(holders.getByRole("row", { name: "hung" }), /^4$/);
  await see(holders.getByRole("row", { name: "(basic.get)" }), /^1$/);
  await link(page, "Channels").click();
  await page.getByRole("cell", { name: "5", exact: true }).waitFor();
});

test("an alarm names its node and cause", async (t) => {
  const { page } = await setUp(t, browser, {
    configuration: "vm_memory_high_watermark.absolute = 1MB",
  });
  await see(region(page, "Alarms"), "over its memory limit");
  await see(region(page, "Nodes"), "memory alarm");
});
