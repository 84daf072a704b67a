// A daemon with a data folder of its own, and a server on loopback that plays every upstream.

import { equal, ok } from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";

const HOSTS = [
  "api.example.com",
  "docs.example.com",
  "deploy.example.com",
  "telemetry.example.net",
];

/** Each request that has reached the upstream, as `METHOD HOST/PATH`. */
export const arrived = [];
const upstream = createServer((request, response) => {
  arrived.push(`${request.method} ${request.headers.host}${request.url}`);
  response.end(
    request.method === "GET"
      ? '{"id": 42, "title": "Totals are off by one", "state": "open"}\n'
      : '{"ok": true}\n',
  );
});
await once(upstream.listen(0, "127.0.0.1").unref(), "listening");

const folder = mkdtempSync(join(tmpdir(), "caisson-console-"));
export const data = join(folder, "data");
export const token = "the-operators-token";
const env = {
  PATH: process.env.PATH,
  HOME: folder,
  CAISSON_DATA_DIR: data,
  CAISSON_CONFIG: join(folder, "config.toml"),
  CAISSON_TOKEN: token,
};
// Each name that a test uses leads to loopback.
writeFileSync(
  env.CAISSON_CONFIG,
  `[upstream.hosts]\n${HOSTS.map((host) => `'${host}' = '127.0.0.1'\n`).join("")}`,
);

export const port = upstream.address().port;
export let url;
let daemon;

export async function start() {
  const address = url ? new URL(url).host : "127.0.0.1:0";
  daemon = spawn(process.env.CAISSON_BIN, ["serve", "--listen", address], {
    env,
    stdio: ["ignore", "ignore", "pipe"],
  });
  const log = [];
  for await (const line of createInterface(daemon.stderr)) {
    log.push(line);
    url ??= line.match(/"address":"(.*?)"/)?.[1].replace(/^(?!http)/, "http://");
    if (line.includes('"ready"')) return void daemon.stderr.resume();
  }
  throw new Error(`the daemon did not start:\n${log.join("\n")}`);
}

export async function stop() {
  if (daemon.kill()) await once(daemon, "exit");
}

await start();
after(async () => {
  await stop();
  rmSync(folder, { recursive: true });
});

/** What `caisson ui` prints for the holder of this token. */
export const link = (as = token) =>
  execFileSync(process.env.CAISSON_BIN, ["ui"], {
    env: { ...env, CAISSON_TOKEN: as },
    encoding: "utf8",
  }).trim();

export async function api(method, route, body, as = token) {
  const response = await fetch(`${url}/v1${route}`, {
    method,
    headers: { authorization: `Bearer ${as}` },
    body: JSON.stringify(body),
  });
  const text = await response.text();
  ok(response.ok, `${method} ${route}: ${text}`);
  return text && JSON.parse(text);
}

export const run = (sandbox, shell, more = {}) =>
  api("POST", `/sandboxes/${sandbox}/commands`, { shell, ...more });

/** The output of a line that must succeed. */
export async function sh(sandbox, shell) {
  const result = await run(sandbox, shell);
  equal(result.exit_code, 0, result.stderr);
  return result.stdout;
}
