import { deepEqual, equal, ok, rejects } from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";

import { Client, Sandbox } from "caisson-sandbox";

import { Daemon } from "../support/daemon.js";
import { box, collect, daemon, execute, newFolder, repository } from "../support/world.js";

test("a command, its output and the trace go on across a restart of the daemon on another port", async () => {
  const own = await Sandbox.create({ client: new Client({ retrySeconds: 3600 }) });
  const trace = collect(own.followTrace());
  const before = daemon.url;
  const restart = async () => {
    await daemon.stop();
    await daemon.start();
    await own.files.write("/tmp/go", "");
  };
  let [streamed, restarting] = ["", undefined as Promise<void> | undefined];
  const result = await own.run(
    "seq 1000; until [ -e /tmp/go ]; do sleep 0.1; done; seq 1001 2000",
    {
      onStdout: (text) => void ((streamed += text), (restarting ??= restart())),
    },
  );
  await restarting;
  const all = Array.from({ length: 2000 }, (_, index) => `${index + 1}\n`).join("");
  deepEqual([streamed, result.stdout, result.exitCode], [all, all, 0]);
  ok(daemon.url !== before);
  await own.delete();
  deepEqual(
    (await trace).map((it) => it.seq),
    (await own.trace()).map((it) => it.seq),
  );
  equal((await box.run("echo back")).stdout, "back\n");
});

test("output that the daemon dropped is an error, and the rest can be read", async () => {
  await using small = await new Daemon(
    join(newFolder(), "data"),
    "[limits]\noutput_mib = 1",
  ).start();
  await using box = await Sandbox.create({ client: new Client({ dataDir: small.dataDir }) });
  const command = await box.start("head -c 20000000 /dev/zero; echo end");
  await command.wait();
  const error = await collect(command.output()).catch((error) => error);
  equal(error.name, "OutputDropped");
  const rest = await collect(command.output({ from: { stdout: error.to } }));
  equal(error.to + Buffer.concat(rest.map((it) => it.data)).length, 20_000_004);
});

test("a daemon with TLS is reached once its issuer is trusted", async () => {
  const folder = newFolder();
  const [cert, key] = [join(folder, "cert.pem"), join(folder, "key.pem")];
  const request =
    "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost";
  await execute("openssl", [...request.split(" "), "-out", cert, "-keyout", key]);
  await using secure = new Daemon(join(folder, "data"));
  await secure.start(["--listen", "127.0.0.1:0", "--tls-cert", cert, "--tls-key", key]);
  const options = { url: `https://localhost:${new URL(secure.url).port}`, dataDir: secure.dataDir };

  await rejects(new Client(options).secrets.list(), /TLS .* failed: .*NODE_EXTRA_CA_CERTS/);
  const plain = new Client({ ...options, url: options.url.replace("https", "http") });
  await rejects(plain.secrets.list(), /start the URL with https:/);
  const program = `import { Client } from "caisson-sandbox";
    console.log(await new Client(${JSON.stringify(options)}).secrets.list());`;
  const { stdout } = await execute("node", ["--input-type=module", "--eval", program], {
    cwd: join(repository, "sdk/typescript"),
    env: { ...process.env, NODE_EXTRA_CA_CERTS: cert },
  });
  equal(stdout, "[]\n");
});
