import { deepEqual, equal, ok, rejects } from "node:assert/strict";
import { mkdir, symlink, writeFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { test } from "node:test";
import { inspect } from "node:util";

import { Client, DaemonUnreachable, Unauthorized } from "caisson-sandbox";

import { daemonUrl, findDaemon } from "../dist/discovery.js";
import { Daemon } from "./support/daemon.js";
import { box, daemon, execute, newFolder, serve, site } from "./support/world.js";

const { port } = new URL(daemon.url);

test("a URL with no scheme is plain HTTP only on loopback", () => {
  for (const [text, protocol] of [
    ["127.0.0.1:7575", "http:"],
    ["[::1]:7575", "http:"],
    ["LocalHost:7575/prefix", "http:"],
    ["other.test:7575", "https:"],
    ["127.other.test", "https:"],
    ["192.0.2.1:7575", "https:"],
    ["http://other.test:7575", "http:"],
  ] as const) {
    equal(daemonUrl(text).protocol, protocol, text);
  }
});

test("the data folder is found in each way that the command line has", async () => {
  const home = newFolder();
  await mkdir(join(home, ".local/share"), { recursive: true });
  await symlink(daemon.dataDir, join(home, ".local/share/caisson"));
  const config = join(home, "caisson.toml");
  await writeFile(config, `\ufeffdata_dir = "${relative(home, daemon.dataDir)}"\r\n`);
  const empty = newFolder();
  for (const env of [
    { HOME: home, CAISSON_URL: " ", CAISSON_TOKEN: "", CAISSON_DATA_DIR: "" },
    { HOME: empty, XDG_DATA_HOME: join(home, ".local/share") },
    { XDG_DATA_HOME: empty, CAISSON_DATA_DIR: daemon.dataDir },
    { CAISSON_DATA_DIR: empty, CAISSON_CONFIG: config },
    { CAISSON_DATA_DIR: daemon.dataDir, CAISSON_URL: `localhost:${port}/` },
    { HOME: empty, CAISSON_URL: ` ${daemon.url}/\r\n`, CAISSON_TOKEN: `${daemon.token}\r\n` },
  ]) {
    const { base, token } = await findDaemon({}, env);
    deepEqual([base, token], [daemon.url, daemon.token], inspect(env));
    const { stdout } = await execute(process.env.CAISSON_BIN!, ["ls"], { env });
    ok(stdout.includes(box.id), inspect(env));
  }
});

test("the data folder's token goes to no other address", async () => {
  const seen: unknown[] = [];
  using other = await serve(
    (request, response) => (seen.push(request.headers.authorization), response.end()),
    "127.0.0.2",
    +port,
  );
  for (const url of [`127.0.0.2:${other.port}`, `127.0.0.1:${site.port}`]) {
    await rejects(new Client({ url }).images.list(), (error: Error) => {
      return (
        error instanceof Unauthorized &&
        /not a running daemon.*set CAISSON_TOKEN/.test(error.message)
      );
    });
  }
  await new Client({ url: `127.0.0.2:${other.port}`, token: "given" }).request("GET", "/images");
  deepEqual(seen, ["Bearer given"]);
});

test("whoever takes a dead daemon's port does not get its token", async () => {
  const dead = await new Daemon(join(newFolder(), "data")).start();
  const options = { dataDir: dead.dataDir, retrySeconds: 0.1 };
  const old = new Client(options);
  deepEqual(await old.secrets.list(), []);
  await dead.stop("SIGKILL");
  let requests = 0;
  using squatter = await serve(
    (_, answer) => (requests++, answer.end()),
    "127.0.0.1",
    +new URL(dead.url).port,
  );
  await rejects(old.secrets.list(), {
    name: "DaemonUnreachable",
    message: /has ended; start it again/,
  });
  await rejects(new Client(options).secrets.list(), DaemonUnreachable);
  await fetch(squatter.url);
  equal(requests, 1);
});

test("printing a sandbox or a client does not show the token", async () => {
  const client = new Client({ url: daemon.url, token: daemon.token });
  await client.images.list();
  const shown =
    inspect([client, box], { depth: 20, showHidden: true }) + JSON.stringify([client, box]);
  ok(shown.includes(box.id) && !shown.includes(daemon.token));
});
