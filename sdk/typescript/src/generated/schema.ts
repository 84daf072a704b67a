// Generated from the OpenAPI document by `make sdk-types`. Do not edit.

export type paths = Record<string, never>;
export type webhooks = Record<string, never>;
export interface components {
    schemas: {
        /**
         * @description A request, or a connection, that a rule with `ask` holds. The guest wrote its host, method, path,
         *     query, headers and body, so show those as text.
         */
        Approval: {
            /** @description The first 4,096 bytes of its body. What is not UTF-8 is replaced. */
            body?: string | null;
            /** @description Whether more than `body` may follow. */
            bodyTruncated: boolean;
            /** @description The command that caused it. Root in the guest can lie about that. */
            commandId?: string | null;
            /** @description When it began to wait. */
            createdAt: components["schemas"]["Time"];
            /** @description When it is denied for want of an answer. */
            expiresAt: components["schemas"]["Time"];
            /** @description Its headers in order of name, each as `name: value`, without the secrets that the gateway adds. */
            headers: string[];
            /** @description The name, or the address, that it would go to. */
            host: string;
            /** @description Its id. */
            id: string;
            /** @description The request's method. A connection has none, and no path or body. */
            method?: string | null;
            /** @description Its path. */
            path?: string | null;
            /**
             * Format: int32
             * @description The port.
             */
            port: number;
            /** @description `http` or `https`; `ws` or `wss` for a WebSocket; `tls` or `tcp` for a connection. */
            protocol: string;
            /** @description Its query, without the `?`. */
            query?: string | null;
            /** @description The rule that asks. */
            rule: string;
            /** @description The sandbox that it comes from. */
            sandboxId: string;
            /** @description Whether that was tainted when it came. */
            tainted: boolean;
            /** @description That command's tool call. */
            toolCallId?: string | null;
        };
        /** @description The answer to an [`Approval`]. */
        ApprovalAnswer: {
            /** @description Whether it may go on. */
            decision: components["schemas"]["Decision"];
            /** @description What the decision is for; by default `once`. */
            scope?: components["schemas"]["ApprovalScope"];
        };
        /**
         * @description What a decision is for.
         * @enum {string}
         */
        ApprovalScope: "once" | "host";
        /**
         * @description How an event's command is known.
         * @enum {string}
         */
        Attribution: "socket" | "time";
        /** @description Keys of AWS, or of a service that takes its signatures. */
        AwsKeys: {
            /** @description The key's id. */
            accessKeyId: string;
            /** @description What the role's trust policy asks for, if anything. */
            externalId?: string | null;
            /** @description A role to assume. Requests are then signed with its temporary keys. */
            roleArn?: string | null;
            /** @description The key. */
            secretAccessKey: string;
            /** @description What comes with a temporary key. */
            sessionToken?: string | null;
            /** @description That endpoint's region. By default the one in its name, or `us-east-1`. */
            stsRegion?: string | null;
            /** @description Where the role is assumed. By default `https://sts.amazonaws.com`. */
            stsUrl?: string | null;
        };
        /**
         * Format: binary
         * @description Raw bytes.
         */
        Binary: string;
        /** @description A limit on what is sent. What is left out is not limited. */
        BudgetSpec: {
            /**
             * @description Rules that name the same account share one budget.
             * @default null
             */
            account?: string | null;
            /**
             * Format: int64
             * @description Bytes sent, with names, paths and headers.
             * @default null
             */
            bytes_out?: number | null;
            /**
             * Format: int64
             * @description Requests, and connections in the modes `tls` and `tcp`.
             * @default null
             */
            requests?: number | null;
        };
        /** @description A build, as it is now. */
        BuildInfo: {
            code?: components["schemas"]["Code"] | null;
            endedAt?: components["schemas"]["Time"] | null;
            /** @description Why it failed. */
            error?: string | null;
            /** @description Its id. */
            id: string;
            /** @description The key that started it; null for the operator. */
            key?: string | null;
            /** @description The name of the image that it makes. */
            name: string;
            /** @description The sandbox in which its steps ran, whose trace is the build's. Null while none was needed. */
            sandbox?: string | null;
            /** @description When it began. */
            startedAt: components["schemas"]["Time"];
            /** @description How far it is. */
            state: components["schemas"]["BuildState"];
        };
        /** @description A build's parts, in this order. Their names do not matter. */
        BuildParts: {
            build: components["schemas"]["NewBuild"];
            /** @description A tar that holds the Dockerfile, and the files that it copies. */
            context: components["schemas"]["Binary"];
        };
        /**
         * @description How far a build is.
         * @enum {string}
         */
        BuildState: "running" | "succeeded" | "failed" | "cancelled";
        /** @description The most that a key's policies may allow. By default, nothing. */
        Ceiling: {
            /**
             * @description What rules may also name if they say `ask`.
             * @default []
             */
            ask?: string[];
            /**
             * @description The tools that may be granted. Their registries on this host need no entry in `hosts`.
             * @default []
             */
            grants?: string[];
            /**
             * @description What rules, and the URLs of grants, may name: names, `*.example.com` or `*`.
             * @default []
             */
            hosts?: string[];
            /**
             * @description The modes that rules may have; `http` alone by default.
             * @default [
             *       "http"
             *     ]
             */
            modes?: components["schemas"]["Mode"][];
            /**
             * @description Whether its sandboxes may have URLs, through which data reaches a viewer's browser.
             * @default false
             */
            urls?: boolean;
        };
        /** @description A file that differs between two states of a disk. */
        Change: {
            /** @description What happened to it. */
            change: components["schemas"]["ChangeKind"];
            /** @description Its type: the later one, unless it was removed. */
            kind: components["schemas"]["FileKind"];
            /** @description Its absolute path. A byte that is not UTF-8 is written `\xNN`, as calls take it. */
            path: string;
            /**
             * Format: int64
             * @description Its size, likewise.
             */
            size: number;
        };
        /**
         * @description What happened to a file.
         * @enum {string}
         */
        ChangeKind: "added" | "changed" | "removed";
        /**
         * @description The kind of an [`Error`]. The HTTP API shows it as a problem's `code`.
         * @enum {string}
         */
        Code: "invalid_request" | "invalid_policy" | "unauthorized" | "forbidden" | "not_found" | "method_not_allowed" | "conflict" | "sandbox_failed" | "incompatible" | "gone" | "too_large" | "corrupt" | "limit_reached" | "disk_full" | "upstream_failed" | "unavailable" | "unsupported" | "internal";
        /** @description An exception, or another end of code that did not finish. */
        CodeError: {
            /** @description Its class, such as `ValueError`; or `Timeout`, `Interrupted`, `OutOfMemory` or `ContextEnded`. */
            name: string;
            /** @description Where it happened, as plain text. */
            traceback: string;
            /** @description Its message. */
            value: string;
        };
        /** @description What came of running code. */
        CodeResult: {
            /** @description The command that ran it, under which the trace has its requests. */
            commandId: string;
            /** @description What the gateway refused it. */
            denials: components["schemas"]["Event"][];
            error?: components["schemas"]["CodeError"] | null;
            /** @description What it displayed, and its last expression's value. Each maps media types to data. */
            results: {
                [key: string]: unknown;
            }[];
            /** @description Its errors, likewise. */
            stderr: string;
            /** @description What it printed: at most 1 MiB. */
            stdout: string;
            /** @description Whether some output or results are left out, as they passed a limit. */
            truncated: boolean;
        };
        /** @description A command, as it is now. */
        CommandInfo: {
            /** @description The program and its arguments. */
            argv: string[];
            /** @description What the gateway refused it: the first 100 events. */
            denials: components["schemas"]["Event"][];
            /** @description Whether it has more, which are in the trace. */
            denialsTruncated?: boolean;
            /** @description It failed, and the guest's disk was full. */
            diskFull: boolean;
            endedAt?: components["schemas"]["Time"] | null;
            /** @description Why it is lost. */
            error?: string | null;
            /**
             * Format: int32
             * @description Its status, or 128 plus the signal; null unless it has exited.
             */
            exitCode?: number | null;
            /** @description Its id. */
            id: string;
            /** @description Some of its processes ran on after its end. A `KILL` still ends them. */
            leftProcesses?: boolean;
            /** @description One of its processes was killed for want of memory. */
            oomKilled: boolean;
            /** @description It was refused a new process at the guest's limit. */
            outOfProcesses: boolean;
            /**
             * Format: int32
             * @description Its process in the guest.
             */
            pid?: number | null;
            /**
             * Format: int32
             * @description The number of the signal that ended it.
             */
            signal?: number | null;
            /** @description When it started. */
            startedAt: components["schemas"]["Time"];
            /** @description Whether it runs. */
            state: components["schemas"]["CommandState"];
            /** @description Its errors, likewise. */
            stderr: string;
            /**
             * Format: int64
             * @description The whole length of its errors.
             */
            stderrBytes: number;
            /** @description Its output as text: at most 1 MiB, with the middle cut. */
            stdout: string;
            /**
             * Format: int64
             * @description The whole length of its output.
             */
            stdoutBytes: number;
            /** @description It runs, or ran, on a terminal. */
            terminal?: boolean;
            /** @description Its time ran out. */
            timedOut: boolean;
            /** @description The tool call that it serves. */
            toolCallId?: string | null;
            /** @description Whether either is cut. */
            truncated: boolean;
            /** @description What it used until its end. */
            usage?: components["schemas"]["Usage"];
        };
        /**
         * @description Whether a command runs.
         * @enum {string}
         */
        CommandState: "running" | "exited" | "lost";
        /** @description A context, as its guest describes it. */
        ContextInfo: {
            /** @description The folder in which it starts. */
            cwd: string;
            /** @description Its language. */
            language: components["schemas"]["Language"];
            /** @description Its name. */
            name: string;
        };
        /**
         * @description Whether a request may go on.
         * @enum {string}
         */
        Decision: "allow" | "deny";
        /**
         * @description What stored bytes are for. A layer that several kinds share counts in the first of them.
         * @enum {string}
         */
        DiskKind: "images" | "volumes" | "snapshots" | "sandboxes" | "build_cache" | "pending" | "downloads" | "output" | "database" | "system" | "unknown";
        /** @description All of one kind. */
        DiskPart: {
            /**
             * Format: int64
             * @description The room that they take.
             */
            bytes: number;
            /**
             * Format: int64
             * @description How many images, volumes, snapshots, sandboxes or cached steps there are; how many sandboxes
             *     have output; for the other kinds, how many files.
             */
            count: number;
            /** @description What it is. */
            kind: components["schemas"]["DiskKind"];
            /**
             * Format: int64
             * @description How much of that a prune frees, if it is asked to remove this kind.
             */
            reclaimableBytes: number;
        };
        /** @description What is stored, on each host and in a fleet's bucket. */
        DiskUsage: {
            /** @description What a fleet's bucket holds, before compression. */
            bucket?: components["schemas"]["DiskPart"][] | null;
            /** @description Each host's data folder. */
            hosts: components["schemas"]["HostDisk"][];
        };
        /**
         * @description Why a sandbox was deleted.
         * @enum {string}
         */
        EndReason: "deleted" | "expired" | "owner_died";
        /** @description One line of a sandbox's trace. */
        Event: components["schemas"]["Facts"] & {
            attribution?: components["schemas"]["Attribution"] | null;
            /** @description The command that caused it. */
            commandId?: string | null;
            /**
             * Format: int64
             * @description How many verdicts it stands for.
             */
            count: number;
            /** @description What it is about. */
            kind: components["schemas"]["EventKind"];
            /**
             * Format: int64
             * @description Its place in the trace, from 1.
             */
            seq: number;
            /** @description When it happened; for a folded event, the first time. */
            time: components["schemas"]["Time"];
            /** @description That command's tool call. */
            toolCallId?: string | null;
            verdict?: components["schemas"]["Verdict"] | null;
        };
        /**
         * @description What an event is about.
         * @enum {string}
         */
        EventKind: "dns" | "connect" | "request" | "command" | "policy" | "taint" | "lifecycle";
        /** @description The verdict on one request. */
        Explanation: {
            /** @description What would be done to the request, or what would allow it. */
            detail: string;
            reason?: components["schemas"]["Reason"] | null;
            /** @description The rule that decided, or that came nearest. */
            rule?: string | null;
            /** @description Whether it would pass. */
            verdict: components["schemas"]["Verdict"];
        };
        /**
         * @description The details of a verdict. Text from the guest is kept as it came. A text that was too long is
         *     cut, and ends in `…`.
         */
        Facts: {
            /**
             * @description The address and port that were dialled.
             * @default null
             */
            address?: string | null;
            /**
             * Format: int64
             * @description Bytes received from it.
             * @default null
             */
            bytesIn?: number | null;
            /**
             * Format: int64
             * @description Bytes sent to the upstream.
             * @default null
             */
            bytesOut?: number | null;
            /**
             * @description The same for a person, with the remedy where there is one.
             * @default null
             */
            detail?: string | null;
            /**
             * @description The name, or the address, that the guest asked for.
             * @default null
             */
            host?: string | null;
            /**
             * Format: int64
             * @description Bytes of the response that held a secret, and so were masked.
             * @default null
             */
            maskedBytes?: number | null;
            /**
             * @description The request's method.
             * @default null
             */
            method?: string | null;
            /**
             * @description The request's path, without its query.
             * @default null
             */
            path?: string | null;
            /**
             * Format: int32
             * @description The port.
             * @default null
             */
            port?: number | null;
            /**
             * @description `http` or `https` for a request; `tls`, `tcp`, `udp` or `icmp` for a connection.
             * @default null
             */
            protocol?: string | null;
            /**
             * @description A stable word for why it was denied or failed, such as `host_not_allowed`.
             * @default null
             */
            reason?: string | null;
            /**
             * @description The rule that decided, such as `allow[2]` or `grants[0]`.
             * @default null
             */
            rule?: string | null;
            /**
             * @description The name of the secret that was injected; several are joined with commas.
             * @default null
             */
            secret?: string | null;
            /**
             * Format: int32
             * @description The status of the response.
             * @default null
             */
            status?: number | null;
            /**
             * @description What its body names, under a rule that reads bodies: `model NAME`, `tool NAME`, or an
             *     operation such as `query NAME: FIELD FIELD`. Several are joined with semicolons.
             * @default null
             */
            subject?: string | null;
        };
        /** @description A file, as the guest describes it. */
        FileInfo: {
            /**
             * Format: int32
             * @description Its group.
             */
            gid: number;
            /** @description Its type. */
            kind: components["schemas"]["FileKind"];
            /** @description What E2B's API has attached to it. */
            metadata?: {
                [key: string]: string;
            };
            /**
             * Format: int32
             * @description Its permission bits.
             */
            mode: number;
            /** @description When its content last changed. */
            modifiedAt: components["schemas"]["Time"];
            /** @description The last part of its path, or in a `tree` its path from there. A byte that is not UTF-8 is written `\xNN`, as calls take it. */
            name: string;
            /**
             * Format: int64
             * @description Its size in bytes.
             */
            size: number;
            /** @description What it points to, if it is a symbolic link. */
            target?: string | null;
            /**
             * Format: int32
             * @description Its owner.
             */
            uid: number;
            /**
             * @description Text that changes when the file does. In a `tree`, a folder's changes with the names in it and
             *     with its files.
             */
            version?: string;
        };
        /**
         * @description The type of a file.
         * @enum {string}
         */
        FileKind: "file" | "dir" | "symlink" | "other";
        /** @description One remark on a policy. */
        Finding: {
            /** @description `invalid`, `never_matches`, `shadowed`, `domain_fronting`, `unjudged` or `data_out`. */
            code: string;
            /** @description How much it matters. */
            level: components["schemas"]["Level"];
            /** @description What is the matter, and what to do. */
            message: string;
            /** @description The rule that it is about. */
            rule?: string | null;
        };
        /** @description Copies to make of a sandbox, with its memory and its processes. */
        Fork: {
            /**
             * @description Rules to add to that policy, after its own.
             * @default []
             */
            allow?: components["schemas"]["RuleOrHost"][];
            /**
             * Format: int32
             * @description How many, 1 to 256; 1 by default.
             * @default null
             */
            count?: number | null;
            /**
             * @description Variables, set over the parent's.
             * @default {}
             */
            env?: {
                [key: string]: string;
            };
            /**
             * @description Grants to add to it.
             * @default []
             */
            grants?: components["schemas"]["GrantOrTool"][];
            /**
             * Format: int64
             * @description Their idle period; the parent's by default.
             * @default null
             */
            idleSeconds?: number | null;
            /**
             * @description Labels, set over the parent's.
             * @default {}
             */
            labels?: {
                [key: string]: string;
            };
            /**
             * @description A name for the one copy. Several get it with `-1`, `-2` and so on.
             * @default null
             */
            name?: string | null;
            /**
             * @description Gives each the rest of its budget to itself. By default a budget with the same limit as the
             *     parent's is shared with the parent, and with all that descends from it.
             * @default false
             */
            ownBudget?: boolean;
            /** @default null */
            policy?: components["schemas"]["PolicySpec"] | null;
            /**
             * Format: int64
             * @description Deletes them after this long; by default, after the whole period that the parent was given.
             * @default null
             */
            ttlSeconds?: number | null;
        };
        /** @description One installation of a GitHub App. */
        GitHubApp: {
            /** @description By default `https://api.github.com`. */
            apiUrl?: string | null;
            /** @description The app's id, or its client id. */
            appId: components["schemas"]["GitHubId"];
            /** @description The installation's id. */
            installationId: components["schemas"]["GitHubId"];
            /** @description Such as `{"contents": "read"}`. By default, all of the installation's. */
            permissions?: {
                [key: string]: string;
            } | null;
            /** @description Its RSA key, in PEM. */
            privateKey: string;
            /** @description The names of the repositories that a token covers. By default, all of the installation's. */
            repositories?: string[] | null;
        };
        /** @description An id that GitHub gave. */
        GitHubId: number | string;
        /** @description A grant, or the name of its tool for short. */
        GrantOrTool: string | components["schemas"]["GrantSpec"];
        /** @description Leave for a tool to work. It expands to the narrowest rules that the tool needs. */
        GrantSpec: {
            /** @description Sends the secret as this user's Basic password. */
            basic_user?: string | null;
            /** @description More values that its beta header may have. */
            betas?: string[];
            budget?: components["schemas"]["BudgetSpec"] | null;
            /** @description Where the registry at `url` keeps its files, if that is on another host. */
            downloads?: string[];
            /** @description What that service may also do on its own side, such as `web_search`. */
            features?: string[];
            /** @description For a model's API, only these models; `*` is any text. */
            models?: string[] | null;
            /** @description Only these packages. List their dependencies too. */
            packages?: string[] | null;
            /** @description Whether `url` and `downloads` may have addresses that are not public. */
            private?: boolean;
            /** @description The refs that `git` may write. None may be deleted. */
            push?: string[];
            /** @description A stored secret, sent to the registry or repository as the tool would send it. */
            secret?: string | null;
            /** @description Whether a response taints the sandbox. */
            taints?: boolean;
            /** @description For `oci`, where the registry at `url` has its token service, if that is on another host. */
            token_service?: string | null;
            /** @description `pip`, `uv`, `npm`, `cargo`, `go`, `maven`, `conda`, `huggingface`, `apt`, `git`, `oci`, or a tool that the operator added. */
            tool: string;
            /** @description The repository, for `git`. For other tools, a registry in place of the host's. */
            url?: string | null;
            /** @description Whether the grant still applies in a tainted sandbox. */
            when_tainted?: components["schemas"]["WhenTainted"];
        };
        /** @description What may be asked of a GraphQL server. */
        GraphqlSpec: {
            /**
             * @description The fields that an operation may have at its root; `*` is any text. By default, any.
             * @default null
             */
            fields?: string[] | null;
            /**
             * @description Of `query`, `mutation` and `subscription`. By default only `query`.
             * @default [
             *       "query"
             *     ]
             */
            operations?: string[];
        };
        /** @description A Dockerfile's `HEALTHCHECK`. */
        Healthcheck: {
            /**
             * Format: int64
             * @description The time between checks.
             * @default null
             */
            intervalMs?: number | null;
            /**
             * Format: int32
             * @description How many failures in a row mean unhealthy.
             * @default null
             */
            retries?: number | null;
            /**
             * Format: int64
             * @description The time between checks in the start period.
             * @default null
             */
            startIntervalMs?: number | null;
            /**
             * Format: int64
             * @description The time after the start in which failures do not count.
             * @default null
             */
            startPeriodMs?: number | null;
            /**
             * @description `["NONE"]`, `["CMD", program, arguments…]` or `["CMD-SHELL", command]`.
             * @default []
             */
            test?: string[];
            /**
             * Format: int64
             * @description The time after which a check has failed.
             * @default null
             */
            timeoutMs?: number | null;
        };
        /** @description One host's data folder. */
        HostDisk: {
            /**
             * Format: int64
             * @description The sum of the parts, which is what `du` counts.
             */
            bytes: number;
            /** @description Why it could not be measured. All else is then empty. */
            error?: string | null;
            /** @description The folder's path. */
            folder: string;
            /**
             * Format: int64
             * @description What is free on its disk.
             */
            freeBytes: number;
            /** @description The host's name. */
            host: string;
            /** @description One for each kind. */
            parts: components["schemas"]["DiskPart"][];
            /** @description The 100 largest files and folders of the kind `unknown`. */
            unknown: components["schemas"]["UnknownFile"][];
        };
        /** @description A host, as it is now. */
        HostInfo: {
            /**
             * Format: int64
             * @description The memory that it can still give to guests.
             */
            freeMemoryMib: number;
            /** @description Its name. */
            name: string;
            /**
             * Format: int64
             * @description How many sandboxes it holds.
             */
            sandboxes: number;
            /** @description Whether it takes work. */
            state: components["schemas"]["HostState"];
            /** @description The version of caisson that it runs. */
            version: string;
        };
        /**
         * @description Whether a host takes work.
         * @enum {string}
         */
        HostState: "ready" | "draining" | "lost";
        /** @description An image's settings. A Dockerfile's `FROM` inherits them. */
        ImageConfig: {
            /**
             * @description The name of `MAINTAINER`.
             * @default null
             */
            author?: string | null;
            /**
             * @description The arguments of `CMD`.
             * @default []
             */
            cmd?: string[];
            /**
             * @description The arguments of `ENTRYPOINT`.
             * @default []
             */
            entrypoint?: string[];
            /**
             * @description The variables of `ENV`.
             * @default {}
             */
            env?: {
                [key: string]: string;
            };
            /**
             * @description The ports of `EXPOSE`, such as `80/tcp`.
             * @default []
             */
            exposedPorts?: string[];
            /** @default null */
            healthcheck?: components["schemas"]["Healthcheck"] | null;
            /**
             * @description The pairs of `LABEL`.
             * @default {}
             */
            labels?: {
                [key: string]: string;
            };
            /**
             * @description The instructions of `ONBUILD`, which run in a build from this image.
             * @default []
             */
            onbuild?: string[];
            /**
             * @description The arguments of `SHELL`. None means `/bin/sh -c`.
             * @default []
             */
            shell?: string[];
            /**
             * @description The signal of `STOPSIGNAL`.
             * @default null
             */
            stopSignal?: string | null;
            /**
             * @description The `USER`, as `name`, `uid`, `name:group` or `uid:gid`.
             * @default null
             */
            user?: string | null;
            /**
             * @description The paths of `VOLUME`.
             * @default []
             */
            volumes?: string[];
            /**
             * @description The folder of `WORKDIR`.
             * @default null
             */
            workdir?: string | null;
        };
        /** @description An image, as it is now. */
        ImageInfo: {
            /** @description The build that made it from a Dockerfile. */
            build?: string | null;
            /**
             * Format: int64
             * @description What it takes on the host's disk.
             */
            bytes: number;
            config?: components["schemas"]["ImageConfig"] | null;
            createdAt?: components["schemas"]["Time"] | null;
            /** @description The digest of what it was built from. */
            digest?: string | null;
            /** @description Where it came from; null for a built-in image, and for the operator's to a key. */
            from?: string | null;
            /** @description The id of the key that owns it, if one does. */
            key?: string | null;
            /** @description Its name. */
            name: string;
            /** @description What its build is doing. */
            progress?: string | null;
            /** @description Whether every key may use it. */
            shared?: boolean;
            /** @description The command line that runs in each of its sandboxes from the start. */
            start?: string | null;
            /** @description Whether it can be used at once. */
            state: components["schemas"]["ImageState"];
            /** @description Whether its writer had read untrusted content. Its sandboxes then begin tainted. */
            tainted?: boolean;
        };
        /**
         * @description Whether an image can be used at once.
         * @enum {string}
         */
        ImageState: "ready" | "building" | "unbuilt";
        /** @description What can be changed of an image. */
        ImageUpdate: {
            /** @description Whether every key may use it. */
            shared: boolean;
        };
        /** @description A credential that the gateway adds to a request. */
        InjectSpec: {
            /** @description Likewise, for a secret that is the whole login: `USER:PASSWORD`. */
            basic?: boolean;
            /** @description In place of `header` and `format`: send the secret as this user's Basic password. */
            basic_user?: string | null;
            /** @description A variable that holds a worthless value in the guest, for tools that insist on a key. */
            env?: string | null;
            /**
             * @description Its value, with `{}` for the secret. By default `Bearer {}` if `header` is not given, and
             *     `{}` if it is.
             */
            format?: string | null;
            /** @description The header to set; by default `Authorization`. */
            header?: string | null;
            /** @description That value. */
            placeholder?: string | null;
            /** @description The name of a stored secret. */
            secret: string;
            sigv4?: components["schemas"]["SigV4Spec"] | null;
        };
        /** @description A key that was just created. */
        IssuedKey: components["schemas"]["KeyInfo"] & {
            /** @description Its bearer token, in lowercase hex. It is not stored, so a replayed answer has it empty. */
            token: string;
        };
        /**
         * @description Tests of the values at one place in a JSON body. A value must be of a type that one of them is
         *     for, and pass each that is for its type.
         */
        JsonTest: {
            /**
             * @description The value must not be there.
             * @default false
             */
            absent?: boolean;
            /**
             * @description A JSON Pointer, in which `*` is every element or member, and `**` any depth.
             * @default null
             */
            at?: string | null;
            /**
             * @description In place of `at`: each item of this header, as commas part them.
             * @default null
             */
            header?: string | null;
            /**
             * Format: double
             * @description The most that it may be.
             * @default null
             */
            max?: number | null;
            /**
             * Format: double
             * @description The least that the number may be.
             * @default null
             */
            min?: number | null;
            /**
             * @description A regular expression that the whole string does not match.
             * @default null
             */
            not_pattern?: string | null;
            /**
             * @description The value is one of these strings, numbers or booleans.
             * @default null
             */
            one_of?: unknown[] | null;
            /**
             * @description The keys that the object may have.
             * @default null
             */
            only_keys?: string[] | null;
            /**
             * @description The value may be missing, or null.
             * @default false
             */
            optional?: boolean;
            /**
             * @description A regular expression that the whole string matches.
             * @default null
             */
            pattern?: string | null;
            /**
             * @description How the string starts.
             * @default null
             */
            starts_with?: string | null;
        };
        /** @description A key, without its token. */
        KeyInfo: {
            /** @description The ids of the keys whose sandboxes' approvals it may answer, or `*`. */
            approves?: string[];
            ceiling?: components["schemas"]["Ceiling"] | null;
            /** @description When it was created. */
            createdAt: components["schemas"]["Time"];
            /** @description Its id. */
            id: string;
            /** @description Its name. */
            name?: string | null;
            /** @description How much it may hold at once. */
            quota: components["schemas"]["Quota"];
        };
        /**
         * @description A language that a context runs.
         * @enum {string}
         */
        Language: "python" | "javascript" | "bash";
        /** @description What a trace teaches. */
        Learned: {
            /** @description What was denied, for a person to decide. */
            denied: components["schemas"]["Refused"][];
            /** @description Where the policy is wider than the trace, or rests on a guess. */
            notes: string[];
            /** @description Covers what was allowed. */
            policy: components["schemas"]["PolicySpec"];
        };
        /**
         * @description How much a finding matters.
         * @enum {string}
         */
        Level: "error" | "warning";
        /** @description Some whole lines of a build's log. */
        LogPiece: {
            /**
             * Format: int64
             * @description Its place in the log, from 1.
             */
            seq: number;
            /** @description The lines, each with its newline. They hold no other control character. */
            text: string;
            /** @description When it was written. */
            time: components["schemas"]["Time"];
        };
        /** @description What may be used of an MCP server. In each entry `*` is any text. */
        McpSpec: {
            /**
             * @description The names of the prompts that may be got.
             * @default []
             */
            prompts?: string[];
            /**
             * @description The URIs of the resources that may be read.
             * @default []
             */
            resources?: string[];
            /**
             * @description The names of the tools that may be called.
             * @default []
             */
            tools?: string[];
        };
        /**
         * @description How much of a connection the gateway reads.
         * @enum {string}
         */
        Mode: "http" | "tls" | "tcp";
        /** @description An image to build from a Dockerfile and its context. */
        NewBuild: {
            /**
             * @description Values for its `ARG`s.
             * @default {}
             */
            args?: {
                [key: string]: string;
            };
            /**
             * @description Answers at once with the build, which goes on if the client goes away.
             * @default false
             */
            background?: boolean;
            /**
             * Format: int32
             * @description The build's disk; by default 8192, or 2048 more than an image that it starts from.
             * @default null
             */
            diskMib?: number | null;
            /**
             * @description The Dockerfile's path in the context; `Dockerfile` by default.
             * @default null
             */
            file?: string | null;
            /**
             * Format: int32
             * @description The same for memory; 2048 by default.
             * @default null
             */
            memoryMib?: number | null;
            /**
             * @description The image's name.
             * @default
             */
            name?: string;
            /**
             * @description Runs every step, even one that is in the cache.
             * @default false
             */
            noCache?: boolean;
            /** @default null */
            policy?: components["schemas"]["PolicySpec"] | null;
            /**
             * @description A shell command line that succeeds once `start` serves.
             * @default null
             */
            ready?: string | null;
            /**
             * @description Whether every key may use the image; as before by default. Only the operator shares images.
             * @default null
             */
            shared?: boolean | null;
            /**
             * @description A shell command line. The image's sandboxes begin with it running.
             * @default null
             */
            start?: string | null;
            /**
             * @description The stage that becomes the image; the last by default.
             * @default null
             */
            target?: string | null;
            /**
             * Format: int32
             * @description The build's processors; 2 by default. If given, also the default of the image's sandboxes.
             * @default null
             */
            vcpus?: number | null;
        };
        /** @description Code to run. */
        NewCode: {
            /** @description The source. The value of its last expression is a result. */
            code: string;
            /** @description The context's name; by default the language's. It is made at its first use. */
            context?: string | null;
            /** @description The working directory of a new context; as for a command by default. */
            cwd?: string | null;
            /** @description Variables for this call alone. */
            env?: {
                [key: string]: string;
            };
            language?: components["schemas"]["Language"] | null;
            /**
             * Format: int64
             * @description Interrupts the code after this long; 600 by default.
             */
            timeoutSeconds?: number | null;
            /** @description The agent's tool call that this serves. The trace repeats it. */
            toolCallId?: string | null;
            /** @description The user of a new context; as for a command by default. */
            user?: string | null;
        };
        /** @description A command to run. */
        NewCommand: {
            /**
             * @description The program and its arguments.
             * @default null
             */
            argv?: string[] | null;
            /**
             * @description Answers at once. Unless `stdin` is given, its input stays open until it is closed.
             * @default false
             */
            background?: boolean;
            /**
             * @description The working directory; by default the image's, or else the user's home.
             * @default null
             */
            cwd?: string | null;
            /**
             * @description Variables, set over the sandbox's.
             * @default {}
             */
            env?: {
                [key: string]: string;
            };
            /**
             * @description Opens the sandbox to these grants until the command ends. Needs `timeout_seconds`.
             * @default []
             */
            grants?: components["schemas"]["GrantOrTool"][];
            /**
             * @description A line for `/bin/sh -c`, in place of `argv`.
             * @default null
             */
            shell?: string | null;
            /**
             * @description The whole of its input.
             * @default null
             */
            stdin?: string | null;
            /** @default null */
            terminal?: components["schemas"]["TerminalSize"] | null;
            /**
             * Format: int64
             * @description Ends it, and all its descendants, after this long.
             * @default null
             */
            timeoutSeconds?: number | null;
            /**
             * @description The agent's tool call that this serves. The trace repeats it.
             * @default null
             */
            toolCallId?: string | null;
            /**
             * @description `NAME` or `UID`, with an optional `:GROUP`; by default the image's, or else root.
             * @default null
             */
            user?: string | null;
        };
        /** @description An image to build. */
        NewImage: {
            /**
             * @description An OCI reference, or for the operator, the `PATH[:TAG]` on the host of an OCI layout or a
             *     `docker save` archive.
             * @default null
             */
            from?: string | null;
            /**
             * @description Its name; `from` by default. A built-in image is built by its name alone.
             * @default null
             */
            name?: string | null;
            /** @default null */
            policy?: components["schemas"]["PolicySpec"] | null;
            /**
             * @description A shell command line that succeeds once `start` serves.
             * @default null
             */
            ready?: string | null;
            /**
             * @description A secret that holds the registry's `USER:PASSWORD`, and is bound to its host.
             * @default null
             */
            secret?: string | null;
            /**
             * @description Whether every key may use it; as before by default. Only the operator shares images.
             * @default null
             */
            shared?: boolean | null;
            /**
             * @description In place of `from`: the id or name of a snapshot, whose disk becomes the image.
             * @default null
             */
            snapshot?: string | null;
            /**
             * @description A shell command line. The image's sandboxes begin with it running.
             * @default null
             */
            start?: string | null;
        };
        /** @description A key to create. */
        NewKey: {
            /**
             * @description The ids or names of the keys whose sandboxes' approvals it may answer, or `*` for all
             *     sandboxes. No key answers for its own.
             * @default []
             */
            approves?: string[];
            /** @default null */
            ceiling?: components["schemas"]["Ceiling"] | null;
            /**
             * @description A name that stands for the id.
             * @default null
             */
            name?: string | null;
            /**
             * @description How much it may hold at once.
             * @default {
             *       "memory_mib": null,
             *       "sandboxes": null,
             *       "snapshots": null,
             *       "volume_mib": null
             *     }
             */
            quota?: components["schemas"]["Quota"];
        };
        /** @description A sandbox to create. */
        NewSandbox: {
            /**
             * Format: int64
             * @description Saves the sandbox this often while it changes. If its host is lost, it goes back to the last
             *     of these checkpoints.
             * @default null
             */
            checkpointSeconds?: number | null;
            /**
             * @description The working directory of a command that gives none; by default the image's.
             * @default null
             */
            cwd?: string | null;
            /**
             * Format: int32
             * @description The disk's size; 2 GiB by default, and more for a large image.
             * @default null
             */
            diskMib?: number | null;
            /**
             * @description Boots the snapshot's disk afresh, without its memory, as on a host that cannot restore it.
             * @default false
             */
            diskOnly?: boolean;
            /**
             * @description Variables for every command.
             * @default {}
             */
            env?: {
                [key: string]: string;
            };
            /**
             * @description The host on which to start it. Only the operator may choose.
             * @default null
             */
            host?: string | null;
            /**
             * Format: int64
             * @description Suspends the sandbox when no command has run and no call has used it for this long.
             * @default null
             */
            idleSeconds?: number | null;
            /**
             * @description The image to start from; `busybox` by default.
             * @default null
             */
            image?: string | null;
            /**
             * @description Text by which to find the sandbox again.
             * @default {}
             */
            labels?: {
                [key: string]: string;
            };
            /**
             * Format: int32
             * @description Memory; 512 MiB by default.
             * @default null
             */
            memoryMib?: number | null;
            /**
             * @description A name that stands for the id, unique among the caller's sandboxes.
             * @default null
             */
            name?: string | null;
            /**
             * @description Gives it the rest of its budget to itself. By default a budget with the same limit as the
             *     snapshot's is shared with the snapshot's sandbox, and with all that descends from that.
             * @default false
             */
            ownBudget?: boolean;
            /** @default null */
            policy?: components["schemas"]["PolicySpec"] | null;
            /**
             * @description The snapshot to start from, in place of an image.
             * @default null
             */
            snapshot?: string | null;
            /**
             * Format: int64
             * @description Deletes the sandbox after this long.
             * @default null
             */
            ttlSeconds?: number | null;
            /**
             * @description The user of a command that names none; by default the image's, or else root.
             * @default null
             */
            user?: string | null;
            /**
             * Format: int32
             * @description Virtual processors, 1 to 32; 1 by default.
             * @default null
             */
            vcpus?: number | null;
            /**
             * @description The volumes to mount, at most 8. It has them until it is deleted. A snapshot brings none.
             * @default []
             */
            volumes?: components["schemas"]["VolumeMount"][];
        };
        /** @description A secret to store. Give one of `value`, `file`, `env`, `oauth2`, `github_app` and `aws`. */
        NewSecret: {
            /** @default null */
            aws?: components["schemas"]["AwsKeys"] | null;
            /**
             * @description They may also inject it as a whole Basic login.
             * @default false
             */
            basic?: boolean;
            /**
             * @description They may also inject it as this user's Basic password.
             * @default null
             */
            basicUser?: string | null;
            /**
             * @description A variable of the daemon's environment that holds it. Operator only.
             * @default null
             */
            env?: string | null;
            /**
             * @description A file on the host that holds it, and is read again when it changes. Operator only.
             * @default null
             */
            file?: string | null;
            /**
             * @description That header's one format, likewise.
             * @default null
             */
            format?: string | null;
            /** @default null */
            githubApp?: components["schemas"]["GitHubApp"] | null;
            /**
             * @description The one header in which those keys may inject it, as in a policy's `inject`.
             * @default null
             */
            header?: string | null;
            /**
             * @description The only hosts to which it may be sent: names, or `*.example.com`.
             * @default []
             */
            hosts?: string[];
            /**
             * @description The ids or names of the keys that may inject it, or `["*"]` for all. Operator only.
             * @default []
             */
            keys?: string[];
            /** @default null */
            oauth2?: components["schemas"]["OAuth2Client"] | null;
            /**
             * @description Its token service may have an address that is not public. Operator only.
             * @default false
             */
            private?: boolean;
            /**
             * @description The secret itself.
             * @default null
             */
            value?: string | null;
        };
        /** @description A signal to send. */
        NewSignal: {
            signal: components["schemas"]["Signal"];
        };
        /** @description A snapshot to take. */
        NewSnapshot: {
            /**
             * @description What to save.
             * @default full
             */
            kind?: components["schemas"]["SnapshotKind"];
            /**
             * @description Text by which to find the snapshot again, set over its sandbox's labels.
             * @default {}
             */
            labels?: {
                [key: string]: string;
            };
            /**
             * @description A name that stands for the id, unique among the caller's snapshots.
             * @default null
             */
            name?: string | null;
            /**
             * Format: int64
             * @description Deletes the snapshot after this long.
             * @default null
             */
            ttlSeconds?: number | null;
            /**
             * @description Stores every page, not only those that changed, so that it shares no layer with others.
             * @default false
             */
            whole?: boolean;
        };
        /** @description Why a sandbox is tainted. */
        NewTaint: {
            /** @description What it was exposed to. */
            reason?: string | null;
        };
        /** @description A URL to make. */
        NewUrl: {
            /** @description False lets its pages load from, and send to, any site. True by default. */
            contentSecurityPolicy?: boolean | null;
            /**
             * @description Whether the server sees the URL's own host name, in place of `localhost:PORT`. By default it
             *     does under the domain `localhost`, which development servers accept.
             */
            keepHost?: boolean | null;
            /**
             * Format: int32
             * @description The guest's port, on which a server speaks plain HTTP.
             */
            port: number;
            /** @description Lets in anyone who knows the host name. By default a browser needs the ticket in `url`. */
            public?: boolean;
            /**
             * Format: int64
             * @description Ends it after this long; by default it ends with its sandbox.
             */
            ttlSeconds?: number | null;
        };
        /** @description A volume to create. */
        NewVolume: {
            /** @description Text by which to find the volume again. */
            labels?: {
                [key: string]: string;
            };
            /** @description Its name, unique among the caller's volumes. */
            name: string;
            /**
             * Format: int32
             * @description Its capacity, 16 MiB to 1 TiB; 1 GiB by default. It takes only the room of what is written.
             */
            sizeMib?: number | null;
        };
        /** @description A client of an OAuth 2 server. */
        OAuth2Client: {
            /** @description The client's id. */
            clientId: string;
            /** @description Its secret. A public client has none. */
            clientSecret?: string | null;
            /** @description Further parameters of the request, such as `audience` or `resource`. */
            parameters?: {
                [key: string]: string;
            };
            /** @description A user's refresh token. Without one, the grant is `client_credentials`. */
            refreshToken?: string | null;
            /** @description The scopes to ask for. */
            scopes?: string[];
            /** @description Sends the id and the secret in the body (`client_secret_post`), and not as a Basic login. */
            secretInBody?: boolean;
            /** @description The server's token endpoint, with `https`. */
            tokenUrl: string;
        };
        /** @description What the operator or one key holds now, and what its sandboxes have used. */
        OwnerUsage: {
            /**
             * Format: int64
             * @description What upstreams sent them.
             */
            bytesIn: number;
            /**
             * Format: int64
             * @description What they sent to upstreams.
             */
            bytesOut: number;
            /**
             * Format: double
             * @description The processor time of its sandboxes, with the deleted ones whose trace is still kept.
             */
            cpuSeconds: number;
            /**
             * Format: int64
             * @description The layers that it shares with no other owner, and with no built-in image.
             */
            diskBytes: number;
            /**
             * Format: int64
             * @description Its images.
             */
            images: number;
            /** @description The key's id; null for the operator. */
            key?: string | null;
            /**
             * Format: int64
             * @description The memory of all of them together.
             */
            memoryMib: number;
            /** @description The key's name. */
            name?: string | null;
            /** @description How much it may hold at once. */
            quota: components["schemas"]["Quota"];
            /**
             * Format: int64
             * @description The requests and connections that they were allowed.
             */
            requests: number;
            /** @description Whether the key is revoked, and only its records are left. */
            revoked: boolean;
            /**
             * Format: int64
             * @description Those of them that run.
             */
            running: number;
            /**
             * Format: int64
             * @description Its sandboxes, in any state.
             */
            sandboxes: number;
            /**
             * Format: int64
             * @description Its snapshots.
             */
            snapshots: number;
            /**
             * Format: int64
             * @description Their sizes together.
             */
            volumeMib: number;
            /**
             * Format: int64
             * @description Its volumes.
             */
            volumes: number;
        };
        /** @description Part of a list. */
        Page_Approval: {
            /** @description The items, oldest first. */
            items: {
                /** @description The first 4,096 bytes of its body. What is not UTF-8 is replaced. */
                body?: string | null;
                /** @description Whether more than `body` may follow. */
                bodyTruncated: boolean;
                /** @description The command that caused it. Root in the guest can lie about that. */
                commandId?: string | null;
                /** @description When it began to wait. */
                createdAt: components["schemas"]["Time"];
                /** @description When it is denied for want of an answer. */
                expiresAt: components["schemas"]["Time"];
                /** @description Its headers in order of name, each as `name: value`, without the secrets that the gateway adds. */
                headers: string[];
                /** @description The name, or the address, that it would go to. */
                host: string;
                /** @description Its id. */
                id: string;
                /** @description The request's method. A connection has none, and no path or body. */
                method?: string | null;
                /** @description Its path. */
                path?: string | null;
                /**
                 * Format: int32
                 * @description The port.
                 */
                port: number;
                /** @description `http` or `https`; `ws` or `wss` for a WebSocket; `tls` or `tcp` for a connection. */
                protocol: string;
                /** @description Its query, without the `?`. */
                query?: string | null;
                /** @description The rule that asks. */
                rule: string;
                /** @description The sandbox that it comes from. */
                sandboxId: string;
                /** @description Whether that was tainted when it came. */
                tainted: boolean;
                /** @description That command's tool call. */
                toolCallId?: string | null;
            }[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_BuildInfo: {
            /** @description The items, oldest first. */
            items: {
                code?: components["schemas"]["Code"] | null;
                endedAt?: components["schemas"]["Time"] | null;
                /** @description Why it failed. */
                error?: string | null;
                /** @description Its id. */
                id: string;
                /** @description The key that started it; null for the operator. */
                key?: string | null;
                /** @description The name of the image that it makes. */
                name: string;
                /** @description The sandbox in which its steps ran, whose trace is the build's. Null while none was needed. */
                sandbox?: string | null;
                /** @description When it began. */
                startedAt: components["schemas"]["Time"];
                /** @description How far it is. */
                state: components["schemas"]["BuildState"];
            }[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_Change: {
            /** @description The items, oldest first. */
            items: {
                /** @description What happened to it. */
                change: components["schemas"]["ChangeKind"];
                /** @description Its type: the later one, unless it was removed. */
                kind: components["schemas"]["FileKind"];
                /** @description Its absolute path. A byte that is not UTF-8 is written `\xNN`, as calls take it. */
                path: string;
                /**
                 * Format: int64
                 * @description Its size, likewise.
                 */
                size: number;
            }[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_CommandInfo: {
            /** @description The items, oldest first. */
            items: {
                /** @description The program and its arguments. */
                argv: string[];
                /** @description What the gateway refused it: the first 100 events. */
                denials: components["schemas"]["Event"][];
                /** @description Whether it has more, which are in the trace. */
                denialsTruncated?: boolean;
                /** @description It failed, and the guest's disk was full. */
                diskFull: boolean;
                endedAt?: components["schemas"]["Time"] | null;
                /** @description Why it is lost. */
                error?: string | null;
                /**
                 * Format: int32
                 * @description Its status, or 128 plus the signal; null unless it has exited.
                 */
                exitCode?: number | null;
                /** @description Its id. */
                id: string;
                /** @description Some of its processes ran on after its end. A `KILL` still ends them. */
                leftProcesses?: boolean;
                /** @description One of its processes was killed for want of memory. */
                oomKilled: boolean;
                /** @description It was refused a new process at the guest's limit. */
                outOfProcesses: boolean;
                /**
                 * Format: int32
                 * @description Its process in the guest.
                 */
                pid?: number | null;
                /**
                 * Format: int32
                 * @description The number of the signal that ended it.
                 */
                signal?: number | null;
                /** @description When it started. */
                startedAt: components["schemas"]["Time"];
                /** @description Whether it runs. */
                state: components["schemas"]["CommandState"];
                /** @description Its errors, likewise. */
                stderr: string;
                /**
                 * Format: int64
                 * @description The whole length of its errors.
                 */
                stderrBytes: number;
                /** @description Its output as text: at most 1 MiB, with the middle cut. */
                stdout: string;
                /**
                 * Format: int64
                 * @description The whole length of its output.
                 */
                stdoutBytes: number;
                /** @description It runs, or ran, on a terminal. */
                terminal?: boolean;
                /** @description Its time ran out. */
                timedOut: boolean;
                /** @description The tool call that it serves. */
                toolCallId?: string | null;
                /** @description Whether either is cut. */
                truncated: boolean;
                /** @description What it used until its end. */
                usage?: components["schemas"]["Usage"];
            }[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_ContextInfo: {
            /** @description The items, oldest first. */
            items: {
                /** @description The folder in which it starts. */
                cwd: string;
                /** @description Its language. */
                language: components["schemas"]["Language"];
                /** @description Its name. */
                name: string;
            }[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_Event: {
            /** @description The items, oldest first. */
            items: (components["schemas"]["Facts"] & {
                attribution?: components["schemas"]["Attribution"] | null;
                /** @description The command that caused it. */
                commandId?: string | null;
                /**
                 * Format: int64
                 * @description How many verdicts it stands for.
                 */
                count: number;
                /** @description What it is about. */
                kind: components["schemas"]["EventKind"];
                /**
                 * Format: int64
                 * @description Its place in the trace, from 1.
                 */
                seq: number;
                /** @description When it happened; for a folded event, the first time. */
                time: components["schemas"]["Time"];
                /** @description That command's tool call. */
                toolCallId?: string | null;
                verdict?: components["schemas"]["Verdict"] | null;
            })[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_FileInfo: {
            /** @description The items, oldest first. */
            items: {
                /**
                 * Format: int32
                 * @description Its group.
                 */
                gid: number;
                /** @description Its type. */
                kind: components["schemas"]["FileKind"];
                /** @description What E2B's API has attached to it. */
                metadata?: {
                    [key: string]: string;
                };
                /**
                 * Format: int32
                 * @description Its permission bits.
                 */
                mode: number;
                /** @description When its content last changed. */
                modifiedAt: components["schemas"]["Time"];
                /** @description The last part of its path, or in a `tree` its path from there. A byte that is not UTF-8 is written `\xNN`, as calls take it. */
                name: string;
                /**
                 * Format: int64
                 * @description Its size in bytes.
                 */
                size: number;
                /** @description What it points to, if it is a symbolic link. */
                target?: string | null;
                /**
                 * Format: int32
                 * @description Its owner.
                 */
                uid: number;
                /**
                 * @description Text that changes when the file does. In a `tree`, a folder's changes with the names in it and
                 *     with its files.
                 */
                version?: string;
            }[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_Finding: {
            /** @description The items, oldest first. */
            items: {
                /** @description `invalid`, `never_matches`, `shadowed`, `domain_fronting`, `unjudged` or `data_out`. */
                code: string;
                /** @description How much it matters. */
                level: components["schemas"]["Level"];
                /** @description What is the matter, and what to do. */
                message: string;
                /** @description The rule that it is about. */
                rule?: string | null;
            }[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_HostInfo: {
            /** @description The items, oldest first. */
            items: {
                /**
                 * Format: int64
                 * @description The memory that it can still give to guests.
                 */
                freeMemoryMib: number;
                /** @description Its name. */
                name: string;
                /**
                 * Format: int64
                 * @description How many sandboxes it holds.
                 */
                sandboxes: number;
                /** @description Whether it takes work. */
                state: components["schemas"]["HostState"];
                /** @description The version of caisson that it runs. */
                version: string;
            }[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_ImageInfo: {
            /** @description The items, oldest first. */
            items: {
                /** @description The build that made it from a Dockerfile. */
                build?: string | null;
                /**
                 * Format: int64
                 * @description What it takes on the host's disk.
                 */
                bytes: number;
                config?: components["schemas"]["ImageConfig"] | null;
                createdAt?: components["schemas"]["Time"] | null;
                /** @description The digest of what it was built from. */
                digest?: string | null;
                /** @description Where it came from; null for a built-in image, and for the operator's to a key. */
                from?: string | null;
                /** @description The id of the key that owns it, if one does. */
                key?: string | null;
                /** @description Its name. */
                name: string;
                /** @description What its build is doing. */
                progress?: string | null;
                /** @description Whether every key may use it. */
                shared?: boolean;
                /** @description The command line that runs in each of its sandboxes from the start. */
                start?: string | null;
                /** @description Whether it can be used at once. */
                state: components["schemas"]["ImageState"];
                /** @description Whether its writer had read untrusted content. Its sandboxes then begin tainted. */
                tainted?: boolean;
            }[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_KeyInfo: {
            /** @description The items, oldest first. */
            items: {
                /** @description The ids of the keys whose sandboxes' approvals it may answer, or `*`. */
                approves?: string[];
                ceiling?: components["schemas"]["Ceiling"] | null;
                /** @description When it was created. */
                createdAt: components["schemas"]["Time"];
                /** @description Its id. */
                id: string;
                /** @description Its name. */
                name?: string | null;
                /** @description How much it may hold at once. */
                quota: components["schemas"]["Quota"];
            }[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_LogPiece: {
            /** @description The items, oldest first. */
            items: {
                /**
                 * Format: int64
                 * @description Its place in the log, from 1.
                 */
                seq: number;
                /** @description The lines, each with its newline. They hold no other control character. */
                text: string;
                /** @description When it was written. */
                time: components["schemas"]["Time"];
            }[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_OwnerUsage: {
            /** @description The items, oldest first. */
            items: {
                /**
                 * Format: int64
                 * @description What upstreams sent them.
                 */
                bytesIn: number;
                /**
                 * Format: int64
                 * @description What they sent to upstreams.
                 */
                bytesOut: number;
                /**
                 * Format: double
                 * @description The processor time of its sandboxes, with the deleted ones whose trace is still kept.
                 */
                cpuSeconds: number;
                /**
                 * Format: int64
                 * @description The layers that it shares with no other owner, and with no built-in image.
                 */
                diskBytes: number;
                /**
                 * Format: int64
                 * @description Its images.
                 */
                images: number;
                /** @description The key's id; null for the operator. */
                key?: string | null;
                /**
                 * Format: int64
                 * @description The memory of all of them together.
                 */
                memoryMib: number;
                /** @description The key's name. */
                name?: string | null;
                /** @description How much it may hold at once. */
                quota: components["schemas"]["Quota"];
                /**
                 * Format: int64
                 * @description The requests and connections that they were allowed.
                 */
                requests: number;
                /** @description Whether the key is revoked, and only its records are left. */
                revoked: boolean;
                /**
                 * Format: int64
                 * @description Those of them that run.
                 */
                running: number;
                /**
                 * Format: int64
                 * @description Its sandboxes, in any state.
                 */
                sandboxes: number;
                /**
                 * Format: int64
                 * @description Its snapshots.
                 */
                snapshots: number;
                /**
                 * Format: int64
                 * @description Their sizes together.
                 */
                volumeMib: number;
                /**
                 * Format: int64
                 * @description Its volumes.
                 */
                volumes: number;
            }[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_SandboxInfo: {
            /** @description The items, oldest first. */
            items: (components["schemas"]["Size"] & {
                /**
                 * Format: int64
                 * @description How often it is saved while it changes.
                 */
                checkpointSeconds?: number | null;
                /** @description When it was created. */
                createdAt: components["schemas"]["Time"];
                /** @description The working directory of a command that gives none, unless that is its user's home. */
                cwd?: string | null;
                deletedAt?: components["schemas"]["Time"] | null;
                endReason?: components["schemas"]["EndReason"] | null;
                /** @description Variables for every command. */
                env: {
                    [key: string]: string;
                };
                /** @description Why it failed, with the end of its console. */
                error?: string | null;
                expiresAt?: components["schemas"]["Time"] | null;
                /** @description The host on which it runs; null while it has no process. */
                host?: string | null;
                /** @description Its id. */
                id: string;
                /**
                 * Format: int64
                 * @description How long it may idle before it is suspended.
                 */
                idleSeconds?: number | null;
                /** @description The image from which it descends. */
                image: string;
                /** @description The id of the key that owns it, unless the operator does. */
                key?: string | null;
                /** @description Its labels. */
                labels: {
                    [key: string]: string;
                };
                /** @description Its name. */
                name?: string | null;
                /** @description The sandbox of which it is a fork. */
                parent?: string | null;
                rolledBackTo?: components["schemas"]["Time"] | null;
                /** @description The snapshot that it last took or was started from. */
                snapshot?: string | null;
                /**
                 * @description What has been drawn from its budget, by it and by those that share it. While a command runs,
                 *     that includes an unused slice. With no budget, what it has sent itself.
                 */
                spent: components["schemas"]["Spent"];
                /** @description Whether it runs. */
                state: components["schemas"]["SandboxState"];
                /** @description What tainted it. */
                taintReason?: string | null;
                /** @description Whether it has been exposed to hostile text. This never clears. */
                tainted: boolean;
                /** @description What it has used, over all its machines. */
                usage?: components["schemas"]["Usage"];
                /** @description The user of a command that names none, unless that is root. */
                user?: string | null;
                /** @description Its volumes. */
                volumes?: components["schemas"]["VolumeMount"][];
            })[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_SecretInfo: {
            /** @description The items, oldest first. */
            items: {
                /** @description The only hosts to which it may be sent. */
                hosts: string[];
                /** @description Its name. */
                name: string;
                sharing?: components["schemas"]["SecretSharing"] | null;
                /** @description `value`, `file`, `env`, `oauth2`, `github_app`, `aws` or `command`. */
                source: string;
            }[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_SnapshotInfo: {
            /** @description The items, oldest first. */
            items: {
                /** @description When it was taken. */
                createdAt: components["schemas"]["Time"];
                /**
                 * Format: int64
                 * @description The bytes of disk that it added.
                 */
                diskBytes: number;
                expiresAt?: components["schemas"]["Time"] | null;
                /** @description Its id. */
                id: string;
                /** @description The image from which it descends. */
                image: string;
                /** @description The id of the key that owns it, unless the operator does. */
                key?: string | null;
                /** @description What it holds. */
                kind: components["schemas"]["SnapshotKind"];
                /** @description Its labels. */
                labels: {
                    [key: string]: string;
                };
                /** @description The size of its machine. */
                machine: components["schemas"]["Size"];
                /**
                 * Format: int64
                 * @description The bytes of memory that it added to the store.
                 */
                memoryBytes: number;
                /** @description Its name. */
                name?: string | null;
                /** @description The snapshot before it. Deleting that one does no harm to this. */
                parent?: string | null;
                /**
                 * Format: int64
                 * @description How long the sandbox's commands stood still for it, in microseconds.
                 */
                pausedUs: number;
                /** @description The sandbox of which it was taken. */
                sandbox: string;
                /** @description Whether the sandbox was tainted, as anything started from this will be. */
                tainted: boolean;
            }[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_UrlInfo: {
            /** @description The items, oldest first. */
            items: {
                /** @description Whether its pages may reach only their own origin. */
                contentSecurityPolicy: boolean;
                /** @description When it was made. */
                createdAt: components["schemas"]["Time"];
                expiresAt?: components["schemas"]["Time"] | null;
                /** @description Its id. */
                id: string;
                /**
                 * Format: int32
                 * @description The guest's port.
                 */
                port: number;
                /** @description Whether it needs no ticket. */
                public: boolean;
                /** @description What to open. A private one's holds its ticket. */
                url: string;
            }[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description Part of a list. */
        Page_VolumeInfo: {
            /** @description The items, oldest first. */
            items: {
                /**
                 * Format: int64
                 * @description The room that its layers take.
                 */
                bytes: number;
                committedAt?: components["schemas"]["Time"] | null;
                /** @description When it was created. */
                createdAt: components["schemas"]["Time"];
                /** @description The id of the key that owns it, if one does. */
                key?: string | null;
                /** @description Its labels. */
                labels: {
                    [key: string]: string;
                };
                /** @description Its name. */
                name: string;
                /** @description The sandboxes that may only read it. */
                readers: string[];
                /**
                 * Format: int32
                 * @description Its capacity.
                 */
                sizeMib: number;
                /** @description What tainted that writer. */
                taintReason?: string | null;
                /** @description Whether a writer was tainted, as each sandbox that uses it will be. This never clears. */
                tainted: boolean;
                /** @description The sandbox that may write to it. */
                writer?: string | null;
            }[];
            /** @description If more follow, the `after` that fetches them. */
            next?: string | null;
        };
        /** @description The data of a `stdout` or `stderr` event. */
        Piece: {
            /** @description Text, or base64. */
            data: string;
            /**
             * Format: int64
             * @description Where in its stream it begins.
             */
            offset: number;
        };
        /** @description What to add to a policy. */
        PolicyChange: {
            /**
             * @description Rules to add, after the others.
             * @default []
             */
            allow?: components["schemas"]["RuleOrHost"][];
            /**
             * @description Grants to add. One that only lists packages adds those to the tool's grant.
             * @default []
             */
            grants?: components["schemas"]["GrantOrTool"][];
            /**
             * @description Fields to set, each with its value in TOML: `allow[0].private=true`, `budget.requests=200`.
             * @default []
             */
            set?: string[];
        };
        /**
         * @description What a sandbox may reach. `deny` beats all; then the first rule that matches decides, with
         *     `allow` before `grants`. The empty policy allows nothing.
         */
        PolicySpec: {
            /**
             * @description What may be reached.
             * @default []
             */
            allow?: components["schemas"]["RuleOrHost"][];
            /** @default null */
            budget?: components["schemas"]["BudgetSpec"] | null;
            /**
             * @description What may not, whatever else allows it.
             * @default []
             */
            deny?: components["schemas"]["RuleOrHost"][];
            /**
             * @description Tools that may work. Each expands to rules.
             * @default []
             */
            grants?: components["schemas"]["GrantOrTool"][];
        };
        /** @description Why a request failed, as in RFC 9457. */
        Problem: {
            /** @description A stable word for the kind of failure. */
            code: components["schemas"]["Code"];
            /** @description The cause and, where there is one, the remedy. */
            detail: string;
            /**
             * Format: int32
             * @description The status.
             */
            status: number;
            /** @description The status's name. */
            title: string;
            /** @description Always `about:blank`: `code` tells problems apart. */
            type: string;
        };
        /** @description What to prune. By default only caches go, which caisson fills again when it needs them. */
        Prune: {
            /**
             * @description Says what would go, and removes nothing.
             * @default false
             */
            dryRun?: boolean;
            /**
             * @description Also every owner's images that are not shared, and that no sandbox, snapshot or pool uses.
             * @default false
             */
            images?: boolean;
            /**
             * Format: int64
             * @description Only what was made, deleted or, in a cache, last used at least this long ago.
             * @default null
             */
            olderThanSeconds?: number | null;
            /**
             * @description Only the items with these ids, as a dry run gave them.
             * @default null
             */
            only?: string[] | null;
            /**
             * @description Also every owner's snapshots that have no name and no TTL, unless a sandbox that still exists
             *     took one or started from it.
             * @default false
             */
            snapshots?: boolean;
            /**
             * @description Also the traces and output of deleted sandboxes, before their retention ends.
             * @default false
             */
            traces?: boolean;
        };
        /** @description What a prune has removed, or would. */
        Pruned: {
            /**
             * Format: int64
             * @description The sum of the items.
             */
            bytes: number;
            /** @description Whether nothing was removed. */
            dryRun: boolean;
            /** @description What went. */
            items: components["schemas"]["PrunedItem"][];
            /** @description Why a fleet's hosts, if any, have kept their downloads. */
            skipped: string[];
            /** @description Whether there is more than one call removes. */
            truncated: boolean;
        };
        /** @description One thing that a prune removes. */
        PrunedItem: {
            /**
             * Format: int64
             * @description The room that it frees. A layer that several items share counts in the first.
             */
            bytes: number;
            /** @description Stands for it in `only`. */
            id: string;
            /** @description The id of the key that owns it, if one does. */
            key?: string | null;
            /** @description What it is. */
            kind: components["schemas"]["PrunedKind"];
            /** @description What to call it. */
            name: string;
        };
        /**
         * @description What a prune can remove.
         * @enum {string}
         */
        PrunedKind: "build_cache" | "downloads" | "boot_snapshot" | "image" | "snapshot" | "trace";
        /** @description What passes of a request's query. */
        QuerySpec: boolean | string[];
        /** @description A request to judge. */
        Question: {
            /** @description Its body, for rules with `json`, `mcp` or `graphql`. It is taken to be sent as JSON. */
            body?: string | null;
            /** @description `GET` by default, or `POST` with a `body`. */
            method?: string | null;
            policy: components["schemas"]["PolicySpec"];
            /** @description Whether the sandbox is tainted. */
            tainted?: boolean;
            /** @description Where the request goes. */
            url: string;
        };
        /** @description How much a key may hold at once. What is absent has only the host's limit. */
        Quota: {
            /**
             * Format: int64
             * @description The memory of those sandboxes together.
             * @default null
             */
            memoryMib?: number | null;
            /**
             * Format: int64
             * @description Sandboxes, in any state.
             * @default null
             */
            sandboxes?: number | null;
            /**
             * Format: int64
             * @description Snapshots, taken or imported.
             * @default null
             */
            snapshots?: number | null;
            /**
             * Format: int64
             * @description The sizes of its volumes together.
             * @default null
             */
            volumeMib?: number | null;
        };
        /**
         * @description A stable word for a denial or a failure.
         * @enum {string}
         */
        Reason: "host_not_allowed" | "port_not_allowed" | "method_not_allowed" | "path_not_allowed" | "query_not_allowed" | "body_too_large" | "body_not_allowed" | "push_not_allowed" | "upgrade_not_allowed" | "tls_required" | "signing_refused" | "protocol_not_allowed" | "direct_address" | "name_mismatch" | "private_address" | "forbidden_address" | "tainted" | "not_approved" | "budget_spent" | "rule_changed" | "bad_request" | "limit" | "handshake_failed" | "secret_unavailable" | "upstream_unresolved" | "upstream_unreachable" | "upstream_timeout" | "upstream_certificate" | "upstream_failed" | "daemon_unavailable" | "other";
        /** @description Something that was denied. */
        Refused: {
            /** @description What it was, in printable ASCII. */
            attempt: string;
            /**
             * Format: int64
             * @description How many times.
             */
            count: number;
            /** @description The reason that the trace gives. */
            reason: string;
        };
        /** @description What would let a denied attempt pass. */
        Remedy: {
            change?: components["schemas"]["PolicyChange"] | null;
        };
        /** @description How to resume. */
        Resume: {
            /**
             * @description Boots the disk of a failed sandbox, or of a suspended one whose memory this host cannot
             *     restore. The commands that were running are `lost`.
             * @default false
             */
            diskOnly?: boolean;
        };
        /** @description Where to go back to. */
        Rollback: {
            /** @description A snapshot's id or name; by default, its last suspend or checkpoint. */
            snapshot?: string | null;
        };
        /** @description A rule, or `HOST[:PORT]` for short. */
        RuleOrHost: string | components["schemas"]["RuleSpec"];
        /** @description Which traffic a rule is about, and for an `allow` rule how it is treated. */
        RuleSpec: {
            /** @description Whether each request, or connection, waits for an approval. */
            ask?: boolean;
            /**
             * Format: int32
             * @description How long it waits; by default 60.
             */
            ask_seconds?: number | null;
            budget?: components["schemas"]["BudgetSpec"] | null;
            graphql?: components["schemas"]["GraphqlSpec"] | null;
            /** @description Headers that pass only if a regular expression matches their whole value. */
            header_patterns?: {
                [key: string]: string;
            };
            /** @description The guest's headers that pass. Without it, all do. */
            headers?: string[] | null;
            /** @description A name, `*.name`, `*`, an address or a CIDR range. It may be written with `:PORT`. */
            host: string;
            /** @description Credentials that are added outside the guest. */
            inject?: components["schemas"]["InjectSpec"][];
            /** @description The body must be JSON that passes each of these tests. */
            json?: components["schemas"]["JsonTest"][] | null;
            /**
             * Format: int64
             * @description The longest request body, in bytes.
             */
            max_body?: number | null;
            mcp?: components["schemas"]["McpSpec"] | null;
            /** @description By default, any. */
            methods?: string[] | null;
            /** @description How much of the traffic the gateway reads. */
            mode?: components["schemas"]["Mode"];
            /** @description What the trace calls the rule, in place of its position. */
            name?: string | null;
            /** @description The rule matches nothing but such a URL, given under a rule with the same `name`. */
            only_redirects?: boolean;
            /** @description A regular expression that the whole decoded path must also match. */
            path_pattern?: string | null;
            /** @description Globs: `*` stays within a segment, and `**` is any number of segments. By default, any. */
            paths?: string[] | null;
            /** @description By default 80 and 443; 443 with `inject` or in `tls` mode; every port in `deny`. */
            ports?: number[] | null;
            /** @description Whether the upstream may have an address that is not public. */
            private?: boolean;
            /** @description The body must be a git push that writes only these refs, and deletes none. */
            push?: string[] | null;
            /** @description Whether the query passes, or which of its parameters do. */
            query?: components["schemas"]["QuerySpec"];
            /** @description Whether a redirect from one such rule to another may be followed to its exact URL. */
            redirects?: boolean;
            /** @description The host is a container registry, and the gateway answers its challenges itself. */
            registry_login?: boolean;
            /** @description Headers that are set to fixed values. */
            set_headers?: {
                [key: string]: string;
            };
            /** @description Whether a response taints the sandbox. */
            taints?: boolean;
            /**
             * @description The rule matches nothing but the gateway's requests for tokens for the registry at this
             *     `HOST:PORT`, whose rule has the same `inject`.
             */
            tokens_for?: string | null;
            /** @description Whether a request may become a WebSocket. */
            websocket?: boolean;
            /** @description Whether the rule still applies in a tainted sandbox. */
            when_tainted?: components["schemas"]["WhenTainted"];
        };
        /** @description A sandbox, as it is now. */
        SandboxInfo: components["schemas"]["Size"] & {
            /**
             * Format: int64
             * @description How often it is saved while it changes.
             */
            checkpointSeconds?: number | null;
            /** @description When it was created. */
            createdAt: components["schemas"]["Time"];
            /** @description The working directory of a command that gives none, unless that is its user's home. */
            cwd?: string | null;
            deletedAt?: components["schemas"]["Time"] | null;
            endReason?: components["schemas"]["EndReason"] | null;
            /** @description Variables for every command. */
            env: {
                [key: string]: string;
            };
            /** @description Why it failed, with the end of its console. */
            error?: string | null;
            expiresAt?: components["schemas"]["Time"] | null;
            /** @description The host on which it runs; null while it has no process. */
            host?: string | null;
            /** @description Its id. */
            id: string;
            /**
             * Format: int64
             * @description How long it may idle before it is suspended.
             */
            idleSeconds?: number | null;
            /** @description The image from which it descends. */
            image: string;
            /** @description The id of the key that owns it, unless the operator does. */
            key?: string | null;
            /** @description Its labels. */
            labels: {
                [key: string]: string;
            };
            /** @description Its name. */
            name?: string | null;
            /** @description The sandbox of which it is a fork. */
            parent?: string | null;
            rolledBackTo?: components["schemas"]["Time"] | null;
            /** @description The snapshot that it last took or was started from. */
            snapshot?: string | null;
            /**
             * @description What has been drawn from its budget, by it and by those that share it. While a command runs,
             *     that includes an unused slice. With no budget, what it has sent itself.
             */
            spent: components["schemas"]["Spent"];
            /** @description Whether it runs. */
            state: components["schemas"]["SandboxState"];
            /** @description What tainted it. */
            taintReason?: string | null;
            /** @description Whether it has been exposed to hostile text. This never clears. */
            tainted: boolean;
            /** @description What it has used, over all its machines. */
            usage?: components["schemas"]["Usage"];
            /** @description The user of a command that names none, unless that is root. */
            user?: string | null;
            /** @description Its volumes. */
            volumes?: components["schemas"]["VolumeMount"][];
        };
        /**
         * @description Whether a sandbox runs.
         * @enum {string}
         */
        SandboxState: "running" | "paused" | "suspended" | "failed" | "deleted";
        /** @description Changes to a sandbox. What is absent stays as it is, and what is null is cleared. */
        SandboxUpdate: {
            /**
             * Format: int64
             * @description A new period between checkpoints.
             * @default null
             */
            checkpointSeconds?: number | null;
            /**
             * Format: int64
             * @description A new idle period.
             * @default null
             */
            idleSeconds?: number | null;
            /**
             * @description Replaces the labels.
             * @default null
             */
            labels?: {
                [key: string]: string;
            } | null;
            /**
             * @description A new name.
             * @default null
             */
            name?: string | null;
            /**
             * Format: int64
             * @description Deletes the sandbox this long from now.
             * @default null
             */
            ttlSeconds?: number | null;
        };
        /** @description A secret, without its value. */
        SecretInfo: {
            /** @description The only hosts to which it may be sent. */
            hosts: string[];
            /** @description Its name. */
            name: string;
            sharing?: components["schemas"]["SecretSharing"] | null;
            /** @description `value`, `file`, `env`, `oauth2`, `github_app`, `aws` or `command`. */
            source: string;
        };
        /** @description Which keys may inject one of the operator's secrets, and in what form. */
        SecretSharing: {
            /**
             * @description They may also inject it as a whole Basic login.
             * @default false
             */
            basic?: boolean;
            /**
             * @description They may also inject it as this user's Basic password.
             * @default null
             */
            basicUser?: string | null;
            /**
             * @description That header's one format, likewise.
             * @default null
             */
            format?: string | null;
            /**
             * @description The one header in which they may inject it, as in a policy's `inject`.
             * @default null
             */
            header?: string | null;
            /**
             * @description Their ids or names, or `["*"]` for all. With none, the secret is not shared.
             * @default []
             */
            keys?: string[];
        };
        /** @description One of a stream of server-sent events. */
        SentEvent: {
            /** @description A JSON document. */
            data: string;
            /** @description What `data` is. */
            event?: string | null;
            /** @description The `Last-Event-ID` with which to go on from here. */
            id?: string | null;
        };
        /** @description What an AWS signature is made for. */
        SigV4Spec: {
            /** @description Such as `us-east-1`. */
            region: string;
            /** @description The service's signing name, such as `s3`. */
            service: string;
        };
        /** @description A name, such as `KILL` or `SIGTERM`, or a number. */
        Signal: string | number;
        /** @description The size of a sandbox's machine. */
        Size: {
            /**
             * Format: int32
             * @description The disk.
             */
            diskMib: number;
            /**
             * Format: int32
             * @description Memory.
             */
            memoryMib: number;
            /**
             * Format: int32
             * @description Virtual processors.
             */
            vcpus: number;
        };
        /** @description A snapshot. */
        SnapshotInfo: {
            /** @description When it was taken. */
            createdAt: components["schemas"]["Time"];
            /**
             * Format: int64
             * @description The bytes of disk that it added.
             */
            diskBytes: number;
            expiresAt?: components["schemas"]["Time"] | null;
            /** @description Its id. */
            id: string;
            /** @description The image from which it descends. */
            image: string;
            /** @description The id of the key that owns it, unless the operator does. */
            key?: string | null;
            /** @description What it holds. */
            kind: components["schemas"]["SnapshotKind"];
            /** @description Its labels. */
            labels: {
                [key: string]: string;
            };
            /** @description The size of its machine. */
            machine: components["schemas"]["Size"];
            /**
             * Format: int64
             * @description The bytes of memory that it added to the store.
             */
            memoryBytes: number;
            /** @description Its name. */
            name?: string | null;
            /** @description The snapshot before it. Deleting that one does no harm to this. */
            parent?: string | null;
            /**
             * Format: int64
             * @description How long the sandbox's commands stood still for it, in microseconds.
             */
            pausedUs: number;
            /** @description The sandbox of which it was taken. */
            sandbox: string;
            /** @description Whether the sandbox was tainted, as anything started from this will be. */
            tainted: boolean;
        };
        /**
         * @description What a snapshot holds.
         * @enum {string}
         */
        SnapshotKind: "full" | "disk";
        /** @description Changes to a snapshot. What is absent stays as it is, and what is null is cleared. */
        SnapshotUpdate: {
            /**
             * @description A new name.
             * @default null
             */
            name?: string | null;
            /**
             * Format: int64
             * @description Deletes the snapshot this long from now.
             * @default null
             */
            ttlSeconds?: number | null;
        };
        /** @description What a sandbox has drawn from its budget. */
        Spent: {
            /**
             * Format: int64
             * @description Bytes sent.
             */
            bytesOut: number;
            /**
             * Format: int64
             * @description Requests and connections.
             */
            requests: number;
        };
        /** @description A policy to look at. */
        Subject: {
            policy: components["schemas"]["PolicySpec"];
        };
        /** @description The size of a terminal, in characters. */
        TerminalSize: {
            /**
             * Format: int32
             * @description Its width.
             */
            cols: number;
            /**
             * Format: int32
             * @description Its height.
             */
            rows: number;
        };
        /**
         * Format: date-time
         * @description An instant, to the millisecond. It is written as in RFC 3339, in UTC.
         */
        Time: string;
        /** @description A file or a folder that caisson does not know. */
        UnknownFile: {
            /**
             * Format: int64
             * @description The room that it takes.
             */
            bytes: number;
            /** @description Its path in the data folder. */
            path: string;
        };
        /** @description A URL that has not ended. */
        UrlInfo: {
            /** @description Whether its pages may reach only their own origin. */
            contentSecurityPolicy: boolean;
            /** @description When it was made. */
            createdAt: components["schemas"]["Time"];
            expiresAt?: components["schemas"]["Time"] | null;
            /** @description Its id. */
            id: string;
            /**
             * Format: int32
             * @description The guest's port.
             */
            port: number;
            /** @description Whether it needs no ticket. */
            public: boolean;
            /** @description What to open. A private one's holds its ticket. */
            url: string;
        };
        /**
         * @description What a sandbox or a command has used. The host measures a sandbox's, and all bytes. A command's
         *     time and memory are its guest's word, and are known once it has exited.
         */
        Usage: {
            /**
             * Format: int64
             * @description What upstreams sent it.
             */
            bytesIn: number;
            /**
             * Format: int64
             * @description What it sent to upstreams.
             */
            bytesOut: number;
            /**
             * Format: double
             * @description Processor time. A sandbox's includes its guest's kernel and its gateway.
             */
            cpuSeconds?: number | null;
            /**
             * Format: int64
             * @description The most memory that it had at once.
             */
            peakMemoryMib?: number | null;
        };
        /**
         * @description What came of an attempt.
         * @enum {string}
         */
        Verdict: "allow" | "deny";
        /** @description A volume, as of its last commit. */
        VolumeInfo: {
            /**
             * Format: int64
             * @description The room that its layers take.
             */
            bytes: number;
            committedAt?: components["schemas"]["Time"] | null;
            /** @description When it was created. */
            createdAt: components["schemas"]["Time"];
            /** @description The id of the key that owns it, if one does. */
            key?: string | null;
            /** @description Its labels. */
            labels: {
                [key: string]: string;
            };
            /** @description Its name. */
            name: string;
            /** @description The sandboxes that may only read it. */
            readers: string[];
            /**
             * Format: int32
             * @description Its capacity.
             */
            sizeMib: number;
            /** @description What tainted that writer. */
            taintReason?: string | null;
            /** @description Whether a writer was tainted, as each sandbox that uses it will be. This never clears. */
            tainted: boolean;
            /** @description The sandbox that may write to it. */
            writer?: string | null;
        };
        /** @description A volume in a sandbox. */
        VolumeMount: {
            /** @description The volume's name. */
            name: string;
            /** @description The folder at which it appears, as an absolute path. */
            path: string;
            /** @description Makes the sandbox one of many readers, and not the one writer. */
            readOnly?: boolean;
        };
        /**
         * @description What taint does to a rule.
         * @enum {string}
         */
        WhenTainted: "drop" | "keep";
    };
    responses: never;
    parameters: never;
    requestBodies: never;
    headers: never;
    pathItems: never;
}
export type $defs = Record<string, never>;
export type operations = Record<string, never>;
