// A sandbox's files. Each path is absolute, and in the guest.

import { randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { readdir, realpath, rename, rm, stat, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";

import { type Api, type ReadOptions, withQuery } from "./api.js";
import { NotFound, ignore, invalid } from "./errors.js";
import { type Call, checked, route } from "./request.js";
import type { CallOptions, Data, FileInfo } from "./types.js";

const EMPTY_TAR = new Uint8Array(1024);

export interface FileOptions extends CallOptions {
  /** Whose rights the call has; root's by default. */
  user?: string | undefined;
}

export interface UploadOptions extends FileOptions {
  /** In place of `user`: root writes, and this user owns what is made. */
  owner?: string | undefined;
}

export interface WriteOptions extends UploadOptions {
  /** Its permissions, such as `0o755`. */
  mode?: number | undefined;
}

export class Files {
  readonly #api: Api;
  readonly #sandbox: string;

  /** @internal */
  constructor(api: Api, sandboxId: string) {
    this.#api = api;
    this.#sandbox = route`/sandboxes/${sandboxId}`;
  }

  read(path: string, options: FileOptions & ReadOptions = {}): Promise<Uint8Array> {
    return this.#api.bytes(`${this.#sandbox}/files`, { ...options, path });
  }

  /** Reads it as UTF-8, and replaces what is not. */
  async readText(path: string, options: FileOptions & ReadOptions = {}): Promise<string> {
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(await this.read(path, options));
  }

  /** Reads it piece by piece. */
  stream(path: string, options: FileOptions = {}): AsyncGenerator<Uint8Array> {
    return this.#api.stream(withQuery("GET", `${this.#sandbox}/files`, { ...options, path }));
  }

  /** Writes it, and makes missing folders. If that breaks off, any old file stays as it was. */
  async write(path: string, data: Data, options: WriteOptions = {}): Promise<void> {
    await this.#put("files", path, checked(data), options);
  }

  list(path: string, options: FileOptions = {}): Promise<FileInfo[]> {
    return this.#api.list(`${this.#sandbox}/dir`, { ...options, path });
  }

  stat(path: string, options: FileOptions = {}): Promise<FileInfo> {
    return this.#api.value(withQuery("GET", `${this.#sandbox}/stat`, { ...options, path }));
  }

  async exists(path: string, options: FileOptions = {}): Promise<boolean> {
    if (await this.stat(path, options).catch(ignore(NotFound))) return true;
    // A sandbox that is gone gives the same error.
    await this.stat("/", options);
    return false;
  }

  /** Removes a file, or a folder with all that it holds. */
  remove(path: string, options: FileOptions = {}): Promise<void> {
    return this.#api.value(withQuery("DELETE", `${this.#sandbox}/files`, { ...options, path }));
  }

  /** Copies a local file to `path`, or what a local folder holds into the folder `path`. */
  async upload(local: string, path: string, options: UploadOptions = {}): Promise<void> {
    const found = await stat(local);
    if (found.isDirectory()) return this.#put("archive", path, () => folderAsTar(local), options);
    const mode = found.mode & 0o777;
    return this.#put("files", path, () => fileContent(local), { ...options, mode });
  }

  /** Copies one file out. The local file is replaced only when all has come. */
  async download(path: string, local: string, options: FileOptions = {}): Promise<void> {
    const file = await realpath(local).catch(() => local);
    const old = await stat(file).catch(() => undefined);
    if (old && !old.isFile()) throw invalid(`${local} is not a file; name the file to write`);
    const draft = join(dirname(file), `.caisson-${randomUUID()}`);
    const call = withQuery("GET", `${this.#sandbox}/files`, { ...options, path });
    try {
      await this.#api.send(call, (body) => writeFile(draft, body, { mode: old?.mode }));
      await rename(draft, file);
    } finally {
      await rm(draft, { force: true });
    }
  }

  /** What a folder holds, as a tar. The guest wrote it, so unpack it with care. */
  pack(path: string, options: FileOptions = {}): AsyncGenerator<Uint8Array> {
    return this.#api.stream(withQuery("GET", `${this.#sandbox}/archive`, { ...options, path }));
  }

  /** Unpacks a tar into a folder. */
  async unpack(path: string, tar: Data, options: UploadOptions = {}): Promise<void> {
    await this.#put("archive", path, checked(tar), options);
  }

  #put(kind: string, path: string, body: Call["body"], options: WriteOptions): Promise<void> {
    const query = { ...options, path, mode: options.mode?.toString(8) };
    return this.#api.value({ ...withQuery("PUT", `${this.#sandbox}/${kind}`, query), body });
  }
}

/** Opens the file only when it is read. */
async function* fileContent(local: string): AsyncGenerator<Uint8Array> {
  yield* createReadStream(local);
}

async function* folderAsTar(local: string): AsyncGenerator<Uint8Array> {
  const { create } = await import("tar");
  // The library takes a name that starts with `@` for an archive to copy from.
  const names = (await readdir(local)).map((name) => `./${name}`);
  yield* names.length > 0 ? create({ cwd: local, strict: true }, names) : [EMPTY_TAR];
}
