// A real daemon, with a data folder and a port of its own.

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";

export class Daemon {
  url = "";
  #process: ChildProcess | undefined;

  constructor(
    readonly dataDir: string,
    readonly config = "",
  ) {}

  get token(): string {
    return readFileSync(join(this.dataDir, "token"), "utf8").trim();
  }

  async start(flags = ["--listen", "127.0.0.1:0"]): Promise<this> {
    const config = `${this.dataDir}.toml`;
    writeFileSync(config, this.config);
    const args = ["serve", "--data-dir", this.dataDir, "--config", config, ...flags];
    const child = spawn(process.env.CAISSON_BIN!, args, { stdio: ["ignore", "inherit", "pipe"] });
    this.#process = child;
    process.on("exit", () => child.kill("SIGKILL"));
    const log = [];
    for await (const line of createInterface(child.stderr)) {
      log.push(line);
      if (!line.includes('"listening"')) continue;
      child.stderr.resume();
      this.url = readFileSync(join(this.dataDir, "run/daemon.lock"), "utf8").split("\n")[1]!;
      return this;
    }
    throw new Error(`the daemon did not start:\n${log.join("\n")}`);
  }

  async stop(signal: NodeJS.Signals = "SIGTERM"): Promise<void> {
    if (this.#process?.kill(signal)) await once(this.#process, "exit");
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }
}
