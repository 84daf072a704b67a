// Finds the daemon and its token, as the command line does. The data folder's token goes only to
// the daemon that is using that folder.

import { lookup } from "node:dns/promises";
import { readFile, readdir, readlink, realpath } from "node:fs/promises";
import { BlockList, isIP, isIPv6 } from "node:net";
import { homedir, networkInterfaces } from "node:os";
import { dirname, join, resolve } from "node:path";

import { DaemonUnreachable, fromProblem, invalid } from "./errors.js";

export interface DaemonOptions {
  /** The daemon; by default `CAISSON_URL`, or else the one that is using the data folder. */
  url?: string | undefined;
  /** The operator's token or a key's; by default `CAISSON_TOKEN`, or else the data folder's. */
  token?: string | undefined;
  /** The data folder; by default as for the command line. */
  dataDir?: string | undefined;
}

type Environment = Record<string, string | undefined>;

export interface Endpoint {
  /** With no slash at its end. */
  base: string;
  token: string;
  /** Where the token came from, in words. */
  tokenSource: string;
  /** False once a local daemon has ended, after which any user could take its port. */
  isCurrent(): Promise<boolean>;
}

export async function findDaemon(options: DaemonOptions, env: Environment): Promise<Endpoint> {
  const urlText = given(options.url) ?? given(env.CAISSON_URL);
  const url = urlText === undefined ? undefined : daemonUrl(urlText);
  const token = given(options.token) ?? given(env.CAISSON_TOKEN);
  const source = given(options.token) ? "the option `token`" : "CAISSON_TOKEN";
  if (url && token) return endpoint(url, token, source, () => Promise.resolve(true));

  const folder = await dataFolder(options, env);
  const own = await daemonOf(folder);
  const target = own && (url ? await pinned(url, own.url) : own.url);
  if (url && !target) {
    throw unauthorized(
      `${url.origin} is not a running daemon of ${folder}, so it does not get that folder's ` +
        "token; set CAISSON_TOKEN, or start `caisson serve` there",
    );
  }
  if (!target) {
    throw new DaemonUnreachable(
      `no daemon is running for ${folder}; start one with \`caisson serve\`, or set CAISSON_URL ` +
        "and CAISSON_TOKEN",
    );
  }
  if (token) return endpoint(target, token, source, own.isRunning);
  const file = join(folder, "token");
  const stored = await readFile(file, "utf8").catch((error: Error) => {
    throw unauthorized(`cannot read the data folder's token (${error.message}); set CAISSON_TOKEN`);
  });
  return endpoint(target, stored.trim(), file, own.isRunning);
}

/** With no scheme it is plain HTTP only on loopback, so that no token crosses a network unasked. */
export function daemonUrl(text: string): URL {
  const parse = (full: string) => {
    const url = URL.canParse(full) ? new URL(full) : undefined;
    if (url?.protocol === "http:" || url?.protocol === "https:") return url;
    throw invalid(`the daemon's URL ${JSON.stringify(text)} is not an http(s):// URL`);
  };
  if (text.includes("://")) return parse(text);
  const plain = parse(`http://${text}`);
  const isLocal = plain.hostname === "localhost" || isLoopback(host(plain));
  return isLocal ? plain : parse(`https://${text}`);
}

function endpoint(url: URL, token: string, tokenSource: string, isCurrent: () => Promise<boolean>) {
  if (!/^[ -~]+$/.test(token)) throw invalid(`the token from ${tokenSource} is not printable text`);
  return { base: url.origin + url.pathname.replace(/\/+$/, ""), token, tokenSource, isCurrent };
}

async function dataFolder({ dataDir }: DaemonOptions, env: Environment): Promise<string> {
  return resolve(
    dataDir ||
      (env.CAISSON_CONFIG && (await configuredFolder(env.CAISSON_CONFIG))) ||
      env.CAISSON_DATA_DIR ||
      join(env.XDG_DATA_HOME || join(env.HOME || homedir(), ".local/share"), "caisson"),
  );
}

async function configuredFolder(file: string): Promise<string | undefined> {
  const { parse } = await import("smol-toml");
  try {
    const folder = parse(new TextDecoder().decode(await readFile(file))).data_dir;
    return typeof folder === "string" ? resolve(dirname(file), folder) : undefined;
  } catch (error) {
    // The later lines quote the file, which may hold a password.
    throw invalid(
      `cannot read CAISSON_CONFIG (${file}): ${(error as Error).message.split("\n")[0]}`,
    );
  }
}

/** The lock file names a process and a URL, and counts only while that process has it open. */
async function daemonOf(folder: string) {
  const lock = await realpath(join(folder, "run/daemon.lock")).catch(() => undefined);
  if (!lock) return undefined;
  const [pid, url] = (await readFile(lock, "utf8")).trim().split("\n");
  if (!url) return undefined;
  for (const descriptor of await readdir(`/proc/${pid}/fd`).catch(() => [])) {
    const link = `/proc/${pid}/fd/${descriptor}`;
    const isRunning = async () => (await readlink(link).catch(() => undefined)) === lock;
    if (await isRunning()) return { url: daemonUrl(url), isRunning };
  }
  return undefined;
}

/**
 * `url` at the address on which the daemon of `own` listens, if it has one. A name may have others
 * too: `localhost` is also `::1`, where any user of this host can take the same port.
 */
async function pinned(url: URL, own: URL): Promise<URL | undefined> {
  if (port(url) !== port(own)) return undefined;
  for (const { address } of await lookup(host(url), { all: true }).catch(() => [])) {
    if (!(await accepts(host(own), address))) continue;
    const exact = new URL(url);
    // Under TLS the name must stay, and the certificate proves who answers.
    if (url.protocol === "http:") exact.hostname = isIPv6(address) ? `[${address}]` : address;
    return exact;
  }
  return undefined;
}

async function accepts(bound: string, address: string): Promise<boolean> {
  if (bound !== "0.0.0.0" && bound !== "::") return isAmong(address, [bound]);
  const familyFits =
    isIPv6(address) === isIPv6(bound) ||
    (isIPv6(bound) && (await readFile("/proc/sys/net/ipv6/bindv6only", "utf8")).trim() === "0");
  const local = Object.values(networkInterfaces()).flatMap((all = []) =>
    all.map((it) => it.address),
  );
  return familyFits && (isLoopback(address) || isAmong(address, [bound, ...local]));
}

function isAmong(address: string, others: string[]): boolean {
  const list = new BlockList();
  for (const other of others) list.addAddress(other, family(other));
  return list.check(address, family(address));
}

function isLoopback(address: string): boolean {
  const list = new BlockList();
  list.addSubnet("127.0.0.0", 8);
  list.addAddress("::1", "ipv6");
  return isIP(address) !== 0 && list.check(address, family(address));
}

const given = (value: string | undefined) => value?.trim() || undefined;
const host = (url: URL) => url.hostname.replace(/^\[|\]$/g, "");
const port = (url: URL) => url.port || (url.protocol === "https:" ? "443" : "80");
const family = (address: string) => (isIPv6(address) ? "ipv6" : "ipv4");
const unauthorized = (detail: string) => fromProblem({ code: "unauthorized", status: 401, detail });
