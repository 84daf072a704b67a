import { deepEqual, equal, ok, rejects } from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { mkdir, readFile, readdir, stat, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { Forbidden, NotFound, TooLarge } from "caisson-sandbox";

import { box, collect, newFolder } from "./support/world.js";

test("a file keeps its bytes, under any name", async () => {
  const [name, bytes] = ["a b+c&d=%41#?é\n", randomBytes(1_200_000)];
  const path = `/tmp/names/${name}`;
  await box.files.write(path, bytes, { mode: 0o700 });
  ok(bytes.equals(await box.files.read(path)));
  ok(bytes.equals(Buffer.concat(await collect(box.files.stream(path)))));
  const [info] = await box.files.list("/tmp/names");
  deepEqual([info?.name, info?.size, info?.mode], [name, bytes.length, 0o700]);
  await rejects(box.files.read(path, { maxBytes: 1000 }), TooLarge);
  await rejects(box.files.read(path, { user: "1000" }), Forbidden);
  await box.files.write(path, "\ufeffé\r\n");
  equal(await box.files.readText(path), "\ufeffé\r\n");
  equal(await box.files.exists(path), true);
  await box.files.remove("/tmp/names");
  equal(await box.files.exists(path), false);
  await rejects(box.files.remove(path), NotFound);
});

test("a source that fails is the error, and the old file stays", async () => {
  await box.files.write("/tmp/kept", "old");
  const failing = async function* () {
    yield "new";
    throw new RangeError("the source failed");
  };
  await rejects(box.files.write("/tmp/kept", failing()), RangeError);
  equal(await box.files.readText("/tmp/kept"), "old");
});

test("a folder goes in with its modes and links", async () => {
  const local = newFolder();
  await mkdir(join(local, "@scope/empty"), { recursive: true });
  await writeFile(join(local, "@scope/run"), "#!/bin/sh\necho ran\n", { mode: 0o755 });
  await symlink("@scope/run", join(local, ".link"));
  await box.files.upload(local, "/tmp/in");
  await box.files.upload(join(local, ".link"), "/tmp/in/single");
  await box.files.upload(join(local, "@scope/empty"), "/tmp/in/none");
  await box.files.unpack("/tmp/copy", Buffer.concat(await collect(box.files.pack("/tmp/in"))));
  const { stdout } = await box.run("./.link; ./single; readlink .link; find . -type d | sort", {
    cwd: "/tmp/copy",
  });
  equal(stdout, "ran\nran\n@scope/run\n.\n./@scope\n./@scope/empty\n./none\n");
  await rejects(box.files.upload(join(local, "missing"), "/tmp/in"), { code: "ENOENT" });
});

test("a download replaces a file whole or not at all, and keeps it private", async () => {
  const folder = newFolder();
  const local = join(folder, "out");
  await writeFile(local, "old", { mode: 0o600 });
  await rejects(box.files.download("/missing", local), NotFound);
  equal(await readFile(local, "utf8"), "old");
  await box.files.write("/tmp/out", "new");
  await box.files.download("/tmp/out", local);
  deepEqual([await readFile(local, "utf8"), (await stat(local)).mode & 0o777], ["new", 0o600]);
  await rejects(box.files.download("/tmp/out", folder), /is not a file; name the file to write/);
  deepEqual(await readdir(folder), ["out"]);
});
