/// <reference lib="esnext.disposable" preserve="true" />

// The package's public names. docs/typescript.md shows how to use them.

export { Client, type RequestOptions } from "./client.js";
export { Sandbox } from "./sandbox.js";
export {
  APIError,
  CaissonError,
  CommandFailed,
  CommandLost,
  Conflict,
  DaemonUnreachable,
  Forbidden,
  InvalidPolicy,
  InvalidRequest,
  LimitReached,
  NotFound,
  OutputDropped,
  SandboxFailed,
  TooLarge,
  Unauthorized,
  Unavailable,
} from "./errors.js";

export type { ReadOptions } from "./api.js";
export type { AnswerOptions, ApprovalFilter, Approvals } from "./approvals.js";
export type { CodeOptions } from "./code.js";
export type { Command, Output, OutputOptions, StreamName, WaitOptions } from "./command.js";
export type { ClientOptions } from "./connection.js";
export type { FileOptions, Files, UploadOptions, WriteOptions } from "./files.js";
export type { Policy } from "./policy.js";
export type { Images, Secrets, Volumes } from "./resources.js";
export type { CommandLine, RunOptions, StartOptions } from "./run.js";
export type {
  CreateOptions,
  DeleteOptions,
  ForkOptions,
  GetOptions,
  ListOptions,
} from "./sandbox.js";
export type { LabelFilter, PatchOptions, Snapshots } from "./snapshots.js";
export type { TraceOptions } from "./trace.js";
export type * from "./types.js";
export type { UrlOptions, Urls } from "./urls.js";
