import assert from "node:assert/strict";
import { after, test } from "node:test";
import { act, launch, link, region, see, setUp, threeNodes } from "./support.js";

const browser = await launch();
after(() => browser.close());

test("the cluster view shows leaders, mirrors and lag, and a node that falls silent", async (t) => {
  const { broker, page } = await setUp(t, browser, await threeNodes());
  const { groups, nodes } = await broker.get("cluster");

  const { cookies, origins } = await page.context().storageState();
  const key = origins[0].localStorage.find((it) => it.name.startsWith("lebre.session")).value;
  const headers = { "lebre-session": key, cookie: `${cookies[0].name}=${cookies[0].value}` };
  const otherNode = `http://${nodes[0].address.split(":")[0]}:${broker.ports[1]}`;
  assert.equal(
    (await fetch(`${otherNode}/api/users`, { headers })).status,
    200,
    "a session holds on every node",
  );

  await link(page, "Cluster").click();
  const shards = region(page, "Shards");
  await see(shards, /lag \d/);
  assert.equal(await shards.getByText("leader", { exact: true }).count(), groups.length);
  assert.equal(await shards.getByText("mirror", { exact: true }).count(), 2 * groups.length);

  // A lag cannot be had at will, so one is written into the real answer.
  await page.route("**/api/cluster", async (route) => {
    const json = await broker.get("cluster");
    json.groups[1].replicas.find((it) => it.role === "follower").lag = 12_345;
    await route.fulfill({ json });
  });
  await see(shards.getByRole("row", { name: `${groups[1].name} ` }), "lag 12,345");
  await page.unrouteAll({ behavior: "wait" });

  const pid = Number((await broker.get("nodes/lebre@c")).os_pid);
  process.kill(pid, "SIGSTOP");
  try {
    await see(shards, "unreachable");
    await link(page, "Overview").click();
    await see(region(page, "Cluster"), "node lebre@c is down");
  } finally {
    process.kill(pid, "SIGCONT");
  }
  await see(page, "Nothing needs attention");

  await link(page, "Cluster").click();
  await act(page, "Rebalance", { "Copies of each shard": "9" });
  await see(page, "3 of 9 wanted");
  const member = region(page, "Members").getByRole("row", { name: "lebre@a" });
  await act(member, "Drain");
  await see(member, /^drained$/);
});
