// Photographs every page of a cluster under traffic: in both themes, and at a phone's width.
//
//   node tests/tour.js FOLDER [SECONDS_OF_TRAFFIC]
import { mkdir } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import {
  addSetting,
  Broker,
  launch,
  loaded,
  logIn,
  open,
  press,
  threeNodes,
  visit,
} from "./support.js";

const [folder, seconds = 70] = process.argv.slice(2);
const LOOKS = {
  light: { viewport: { width: 1280, height: 800 } },
  dark: { viewport: { width: 1280, height: 800 }, colorScheme: "dark" },
  phone: { viewport: { width: 390, height: 800 }, isMobile: true, hasTouch: true },
};

async function furnish(broker) {
  const bind = (source, destination, routing_key = "", destination_type = "queue") => ({
    source,
    destination,
    routing_key,
    destination_type,
  });
  const queue = (name, type, rest) => ({ name, arguments: { "x-queue-type": type, ...rest } });
  await broker.api("POST", "definitions/%2F", {
    exchanges: [
      { name: "shop", type: "topic" },
      { name: "notify", type: "fanout" },
      { name: "failed", type: "fanout" },
    ],
    queues: [
      queue("orders", "quorum", { "x-max-length": 500_000, "x-message-ttl": 86_400_000 }),
      ...["invoices", "emails", "push", "dead-letters"].map((name) => queue(name, "classic")),
      queue("audit", "stream", { "x-max-age": "7D" }),
    ],
    bindings: [
      bind("shop", "orders", "order.*"),
      bind("shop", "invoices", "order.paid"),
      bind("shop", "audit", "order.#"),
      bind("shop", "notify", "order.shipped", "exchange"),
      bind("notify", "emails"),
      bind("notify", "push"),
      bind("failed", "dead-letters"),
    ],
    policies: [
      {
        name: "retries",
        pattern: "^(orders|invoices)$",
        "apply-to": "queues",
        definition: {
          "dead-letter-exchange": "failed",
          "max-length": 200_000,
        },
      },
    ],
  });
  await broker.api("PUT", "vhosts/staging", {
    description: "For trying things out",
    tags: ["test"],
  });
  await broker.api("PUT", "vhost-limits/staging/max-queues", { value: 1000 });
  await broker.api("PUT", "users/dashboard", { password: "secret", tags: ["monitoring"] });
}

async function startTraffic(broker) {
  const consume = async (name, queue, handle) => {
    const channel = await broker.channel({ name });
    await channel.prefetch(20);
    await channel.consume(queue, (message) => handle(channel, message), {
      consumerTag: `${name}-1`,
    });
  };
  let count = 0;
  await consume("fulfilment", "orders", (channel, it) =>
    ++count % 500 ? channel.ack(it) : channel.reject(it, false),
  );
  await consume("billing", "invoices", () => {});
  await consume("mailer", "emails", (channel, it) => channel.ack(it));
  const channel = await broker.channel({ name: "storefront" });
  channel.sendToQueue(
    "dead-letters",
    Buffer.from(Array.from({ length: 90 }, (_, n) => (n * 37) % 256)),
  );
  let id = 0;
  return setInterval(() => {
    for (let n = 0; n < 25 + 12 * Math.sin(Date.now() / 9000); n++, id++) {
      const key =
        id % 97
          ? ["order.created", "order.created", "order.paid", "order.shipped"][id % 4]
          : "basket.emptied";
      const body = JSON.stringify({ order: id, total: 19.9, lines: [{ sku: "A-17", count: 2 }] });
      channel.publish("shop", key, Buffer.from(body), {
        persistent: true,
        contentType: "application/json",
        headers: { region: "eu" },
      });
    }
  }, 50);
}

/** The address of each, and what to do there first. */
function views(connection) {
  const message = (index) => (page) => page.locator(".message-line button").nth(index).click();
  const addQueue = async (page) => {
    await press(page, "Add queue");
    for (const label of ["Message TTL", "When full"])
      await addSetting(page.getByRole("dialog"), label);
  };
  const lists =
    "cluster queues exchanges bindings topology connections channels consumers policies limits vhosts users definitions";
  return {
    overview: ["?range=60"],
    ...Object.fromEntries(lists.split(" ").map((name) => [name, [name]])),
    node: ["nodes/lebre@a"],
    queue: ["queues/%2F/orders"],
    ...Object.fromEntries(
      ["bindings", "settings", "publish"].map((tab) => [
        `queue-${tab}`,
        [`queues/%2F/orders/${tab}`],
      ]),
    ),
    "dead-letter": ["queues/%2F/dead-letters/messages", message(1)],
    binary: ["queues/%2F/dead-letters/messages", message(0)],
    exchange: ["exchanges/%2F/shop"],
    route: ["topology?via=shop&key=order.shipped"],
    connection: [`connections/${encodeURIComponent(connection)}`],
    channel: [`channels/${encodeURIComponent(`${connection} (1)`)}`],
    vhost: ["vhosts/%2F"],
    user: ["users/guest"],
    "add-queue": ["queues", addQueue],
    "add-user": ["users", (page) => press(page, "Add user")],
    "delete-queue": ["queues/%2F/push", (page) => press(page, "Delete")],
  };
}

const [broker, browser] = [await Broker.start(await threeNodes()), await launch()];
let traffic;
try {
  await mkdir(folder, { recursive: true });
  await furnish(broker);
  traffic = await startTraffic(broker);
  console.log(`letting traffic run for ${seconds} s`);
  await sleep(seconds * 1000);
  const connection = (await broker.get("connections")).find(
    (it) => it.user_provided_name === "fulfilment",
  );
  for (const [look, options] of Object.entries(LOOKS)) {
    const page = await visit(browser, broker.url, options);
    await page.screenshot({ path: `${folder}/${look}-login.png` });
    await logIn(page);
    for (const [name, [address, prepare]] of Object.entries(views(connection.name))) {
      await open(page, `#/${address}`);
      await loaded(page);
      await prepare?.(page);
      await loaded(page);
      const isDialog = await page.getByRole("dialog").count();
      await page.screenshot({ path: `${folder}/${look}-${name}.png`, fullPage: !isDialog });
    }
    console.log(look, page.faults);
    await page.close();
  }
} finally {
  clearInterval(traffic);
  await browser.close();
  await broker.discard();
}
