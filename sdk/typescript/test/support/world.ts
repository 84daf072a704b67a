// What the tests share: a daemon, a sandbox of it, and a web server that plays `site.test`.

import { execFile, execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { type RequestListener, createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { Client, Sandbox } from "caisson-sandbox";

import { Daemon } from "./daemon.js";

export const repository = fileURLToPath(new URL("../../../..", import.meta.url));
export const execute = promisify(execFile);

const root = mkdtempSync(join(tmpdir(), "caisson-"));
export const newFolder = () => mkdtempSync(join(root, "t"));

export async function serve(listener: RequestListener, host = "127.0.0.1", port = 0) {
  const server = createServer(listener).listen(port, host).unref();
  await once(server, "listening");
  ({ port } = server.address() as AddressInfo);
  const close = () => server.close().closeAllConnections();
  return { port, url: `http://127.0.0.1:${port}`, [Symbol.dispose]: close };
}

for (const name of ["CAISSON_URL", "CAISSON_TOKEN", "CAISSON_CONFIG"]) delete process.env[name];
process.env.CAISSON_DATA_DIR = join(root, "data");
if (process.env.CAISSON_TEST_LONG) {
  const tar = execFileSync(join(repository, "rootfs/base-cached"), ["code"], { encoding: "utf8" });
  process.env.CAISSON_CODE_TAR = tar.trim();
}

export const site = await serve((request, response) =>
  response.end(`${request.method} ${request.url}\n`),
);
const hosts = ["site.test", "example.com"].map((name) => `"${name}" = "127.0.0.1:${site.port}"`);
export const daemon = new Daemon(
  process.env.CAISSON_DATA_DIR,
  `[upstream.hosts]\n${hosts.join("\n")}`,
);
await daemon.start();
export const client = new Client();
export const box = await Sandbox.create();

after(async () => {
  for (const left of await Sandbox.list()) await left.delete();
  await daemon.stop();
  rmSync(root, { recursive: true });
});

/** Asks until the answer is truthy. */
export async function eventually<T>(ask: () => Promise<T>): Promise<NonNullable<T>> {
  for (;;) {
    const answer = await ask();
    if (answer) return answer;
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}
