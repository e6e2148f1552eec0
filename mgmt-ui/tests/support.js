// A real broker, a real browser, and a watch on all that the page does.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import amqp from "amqplib";
import { chromium } from "playwright-core";

export const BINARY = process.env.LEBRE_BIN ?? `${import.meta.dirname}/../../target/debug/lebre`;
const PATIENCE_MS = 45_000;

export class Broker {
  clients = [];

  static async start({ configuration, command = BINARY, amqp = 0, http = 0 } = {}) {
    const broker = Object.assign(new Broker(), { command, ports: [amqp, http], flags: [] });
    broker.folder = await mkdtemp(`${tmpdir()}/lebre-console-`);
    if (configuration) {
      await writeFile(`${broker.folder}/rabbitmq.conf`, configuration);
      broker.flags = ["--config", `${broker.folder}/rabbitmq.conf`];
    }
    await broker.run();
    return broker;
  }

  async run() {
    const [amqp, http] = this.ports.map((port) => `127.0.0.1:${port}`);
    const flags = ["--data-dir", `${this.folder}/data`, "--amqp", amqp, "--http", http];
    const env = { ...process.env, LEBRE_RUNTIME_DIR: "", LEBRE_NODE_BIN: BINARY };
    this.process = spawn(this.command, ["serve", ...flags, ...this.flags], { env });
    this.exited = once(this.process, "exit");
    let log = "";
    this.process.stderr.on("data", (text) => (log += text));
    const [banner] = await Promise.race([
      once(createInterface(this.process.stdout), "line"),
      this.exited,
    ]);
    assert.equal(typeof banner, "string", log);
    this.ports = ["amqp", "http"].map((it) => Number(banner.match(`${it}://[0-9.]+:([0-9]+)`)[1]));
    this.url = `http://127.0.0.1:${this.ports[1]}/`;
  }

  async stop() {
    await Promise.allSettled(this.clients.splice(0).map((it) => it.close()));
    this.process.kill();
    await this.exited;
  }

  async discard() {
    await this.stop();
    await rm(this.folder, { recursive: true });
  }

  async api(method, path, body) {
    const headers = { authorization: `Basic ${btoa("guest:guest")}` };
    const response = await fetch(`${this.url}api/${path}`, {
      method,
      headers,
      body: JSON.stringify(body, (_, it) => (typeof it === "bigint" ? `${it}n` : it))?.replace(
        /"(\d+)n"/g,
        "$1",
      ),
    });
    const text = await response.text();
    if (response.status === 404) return null;
    assert.ok(response.ok, `${method} ${path}: ${text}`);
    return text ? JSON.parse(text) : {};
  }

  get(path) {
    return this.api("GET", path);
  }

  async connect({ name, ...login } = {}) {
    const address = {
      hostname: "127.0.0.1",
      port: this.ports[0],
      ...login,
      vhost: encodeURIComponent(login.vhost ?? "/"),
    };
    const connection = await amqp.connect(address, {
      clientProperties: name && { connection_name: name },
    });
    connection.on("error", () => {});
    this.clients.push(connection);
    return connection;
  }

  async channel(options) {
    return (await this.connect(options)).createConfirmChannel();
  }
}

export function launch() {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  return chromium.launch({ executablePath });
}

/** A page in a fresh profile. Its `faults` are errors, breaches of the policy and foreign requests. */
export async function visit(browser, url, options) {
  const page = await (await browser.newContext(options)).newPage();
  page.setDefaultTimeout(PATIENCE_MS);
  page.faults = [];
  page.on("pageerror", (error) => page.faults.push(error.stack));
  page.on("dialog", (dialog) => page.faults.push(`a dialog: ${dialog.message()}`));
  page.on(
    "request",
    (it) => it.url().startsWith(new URL(url).origin) || page.faults.push(it.url()),
  );
  page.on("console", (message) => {
    const isRefusal = message.text().startsWith("Failed to load resource");
    if (message.type() === "error" && !isRefusal) page.faults.push(message.text());
  });
  await page.goto(url);
  return page;
}

export async function logIn(page, name = "guest", password = "guest") {
  await page.getByLabel("User").fill(name);
  await page.getByLabel("Password").fill(password);
  await press(page, "Log in");
  await button(page, "Skip to the page").waitFor();
}

/** Starts a broker for one test, and gives a page that is logged in to it and refreshes quickly. */
export async function setUp(t, browser, options) {
  const broker = await Broker.start(options);
  t.after(() => broker.discard());
  const page = await visit(browser, broker.url);
  t.after(async () => {
    await page.context().close();
    assert.deepEqual(page.faults, []);
  });
  await logIn(page);
  await page.getByLabel("Refresh").selectOption("1");
  return { broker, page };
}

export const button = (scope, name) => scope.getByRole("button", { name, exact: true });
export const link = (scope, name) => scope.getByRole("link", { name, exact: true }).first();
export const region = (scope, name) => scope.getByRole("region", { name, exact: true });
export const press = (scope, name) => button(scope, name).click();
export const see = (scope, text) =>
  scope.getByText(text).filter({ visible: true }).first().waitFor();
export const open = (page, hash) => page.evaluate((hash) => (location.hash = hash), hash);

/** Sets each labelled control: a string is typed or picked, and a boolean ticks. */
export async function fill(scope, values) {
  for (const [label, value] of Object.entries(values)) {
    const control = scope.getByLabel(label, { exact: typeof value !== "boolean" }).last();
    if (typeof value === "boolean") await control.setChecked(value);
    else if (await control.evaluate((it) => it.tagName === "SELECT"))
      await control.selectOption(value);
    else await control.fill(value);
  }
}

async function submit(scope, label, values) {
  await press(scope, label);
  const dialog = (scope.page?.() ?? scope).getByRole("dialog");
  await (typeof values === "function" ? values(dialog) : fill(dialog, values));
  await dialog.locator("button.solid").click();
  return dialog;
}

/** Opens an action's dialog, fills it in, sends it, and waits for it to close. */
export async function act(scope, label, values = {}) {
  await (await submit(scope, label, values)).waitFor({ state: "detached" });
}

/** The same for an action that first shows what it would do. `review` is a text in that, or a check of it. */
export async function confirmed(scope, label, values, review) {
  const dialog = await submit(scope, label, values);
  const shown = region(dialog, "What it would do");
  await (typeof review === "function" ? review(shown) : see(shown, review));
  await press(dialog, "Confirm");
  await dialog.waitFor({ state: "detached" });
}

export async function refused(scope, label, values, reason) {
  const dialog = await submit(scope, label, values);
  await see(dialog.getByRole("alert"), reason);
  await press(dialog, "Cancel");
  await dialog.waitFor({ state: "detached" });
}

/** The broker gets the next request that matches, and the page no reply. */
export function loseReply(page, pattern) {
  return page.route(pattern, (route) => route.fetch().then(() => route.abort()), { times: 1 });
}

export async function until(what, holds) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await holds())) {
    assert.ok(Date.now() < deadline, `never: ${what}`);
    await sleep(50);
  }
}

/** Waits until the page has drawn what it first fetches. */
export async function loaded(page) {
  await page.evaluate(
    () => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))),
  );
  await until("loaded", async () => !(await page.locator("[aria-busy]").count()));
}

/** The options for a broker that is a cluster, whose ports must be known beforehand. */
export async function threeNodes() {
  const holders = [0, 1].map(() => createServer().listen(0, "127.0.0.1"));
  await Promise.all(holders.map((it) => once(it, "listening")));
  const [amqp, http] = holders.map((it) => it.address().port);
  await Promise.all(holders.map((it) => once(it.close(), "close")));
  return { command: `${import.meta.dirname}/../../conformance/three-nodes`, amqp, http };
}

/** Adds a labelled setting to a form, and gives it a value if one is named. */
export async function addSetting(dialog, label, value) {
  if (!(await button(dialog, label).isVisible())) await dialog.getByText("Add a setting").click();
  await press(dialog, label);
  await dialog.locator(".joined :focus").waitFor();
  if (value) await fill(dialog, { [label]: value });
}
