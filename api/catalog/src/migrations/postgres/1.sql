-- Version 1 of a fleet's database. It has the tables of caisson.db and secrets.db, less the
-- journal's, which stay on each host. A `record` is JSON, whose shape is in `records`.

CREATE TABLE sandboxes (
    seq BIGINT NOT NULL,
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    -- The id of the host that holds it, or '' if none does.
    runtime TEXT NOT NULL,
    -- Rises at each move. A write must name the host and the epoch.
    epoch BIGINT NOT NULL DEFAULT 0,
    -- When some host must take it although no caller asks, as at the end of its TTL.
    due_ms BIGINT,
    -- The name of the host that was lost with it, until its trace says so.
    lost_host TEXT,
    name TEXT,
    memory_mib BIGINT NOT NULL DEFAULT 0,
    variables TEXT,
    retention_seconds BIGINT,
    deleted_ms BIGINT,
    purge_ms BIGINT,
    record TEXT NOT NULL
);
CREATE UNIQUE INDEX sandbox_names ON sandboxes (owner, name)
    WHERE deleted_ms IS NULL AND name IS NOT NULL;
CREATE INDEX sandbox_past_names ON sandboxes (owner, name, seq) WHERE name IS NOT NULL;
CREATE INDEX sandbox_order ON sandboxes (seq) WHERE deleted_ms IS NULL;
CREATE INDEX sandbox_owners ON sandboxes (owner, seq) WHERE deleted_ms IS NULL;
CREATE INDEX sandbox_hosts ON sandboxes (runtime) WHERE runtime <> '';
CREATE INDEX sandbox_dues ON sandboxes (due_ms) WHERE due_ms IS NOT NULL;
CREATE INDEX sandbox_variables ON sandboxes (variables) WHERE variables IS NOT NULL;
CREATE INDEX sandbox_purges ON sandboxes (purge_ms) WHERE deleted_ms IS NOT NULL;

CREATE TABLE snapshots (
    seq BIGINT NOT NULL,
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    name TEXT,
    variables TEXT,
    record TEXT NOT NULL,
    UNIQUE (owner, name)
);
CREATE INDEX snapshot_order ON snapshots (seq);
CREATE INDEX snapshot_variables ON snapshots (variables) WHERE variables IS NOT NULL;

CREATE TABLE images (
    owner TEXT NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (owner, name)
);
CREATE TABLE bases (
    key TEXT PRIMARY KEY,
    image_layer TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    record TEXT NOT NULL
);

CREATE TABLE layers (
    id TEXT PRIMARY KEY,
    bytes BIGINT NOT NULL,
    -- Null while only the host that wrote it has it.
    object TEXT,
    -- Since when nothing has pinned it.
    unpinned_ms BIGINT
);
CREATE TABLE pins (
    holder TEXT COLLATE "C" NOT NULL,
    layer TEXT NOT NULL REFERENCES layers (id),
    PRIMARY KEY (holder, layer)
);
CREATE INDEX pinned ON pins (layer);

-- What the bucket holds. A row exists before its object does, and goes after it.
CREATE TABLE objects (
    name TEXT PRIMARY KEY,
    -- The key that it is encrypted with, sealed.
    key TEXT COLLATE "C" NOT NULL,
    -- Its size before compression.
    bytes BIGINT NOT NULL,
    -- The id of the host that is sending it.
    uploader TEXT,
    -- When it goes, now that nothing names it.
    delete_ms BIGINT
);
CREATE INDEX object_uploaders ON objects (uploader) WHERE uploader IS NOT NULL;
CREATE INDEX object_deletions ON objects (delete_ms) WHERE delete_ms IS NOT NULL;

-- A sandbox's commands, output and trace: each object holds the changes since the one before.
CREATE TABLE segments (
    sandbox TEXT NOT NULL,
    seq BIGINT NOT NULL,
    object TEXT NOT NULL,
    PRIMARY KEY (sandbox, seq)
);

CREATE TABLE hosts (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    -- How often it has renewed its lease.
    renewals BIGINT NOT NULL,
    record TEXT NOT NULL
);
-- Work that only one host may do at a time, such as the build of an image.
CREATE TABLE locks (name TEXT PRIMARY KEY, host TEXT NOT NULL);

CREATE TABLE replies (
    owner TEXT NOT NULL,
    key TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    record TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (owner, key)
);
CREATE INDEX reply_ages ON replies (created_ms);

CREATE TABLE keys (
    id TEXT PRIMARY KEY,
    name TEXT UNIQUE,
    digest TEXT NOT NULL UNIQUE,
    record TEXT NOT NULL,
    seq BIGINT NOT NULL
);

CREATE TABLE spending (
    account TEXT NOT NULL,
    budget TEXT NOT NULL,
    requests BIGINT NOT NULL,
    bytes_out BIGINT NOT NULL,
    PRIMARY KEY (account, budget)
);
CREATE TABLE account_holders (
    holder TEXT NOT NULL,
    account TEXT NOT NULL,
    PRIMARY KEY (holder, account)
);
CREATE INDEX held_accounts ON account_holders (account);

-- The tables of secrets.db. Each `record`, `seed` and `value` is sealed.
CREATE TABLE secrets (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    record TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (owner, name)
);
CREATE TABLE variables (id TEXT PRIMARY KEY, record TEXT COLLATE "C" NOT NULL);
CREATE TABLE seeds (
    sandbox TEXT NOT NULL,
    key TEXT NOT NULL,
    seed TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (sandbox, key)
);
CREATE TABLE shared_values (name TEXT PRIMARY KEY, value TEXT COLLATE "C" NOT NULL);
-- One row, which rises at each change to `secrets`. Hosts poll it.
CREATE TABLE secrets_version (version BIGINT NOT NULL);
INSERT INTO secrets_version VALUES (0);

-- A sealed value begins with its key's id. These tell a host that starts which keys are in use.
CREATE INDEX secret_labels ON secrets (substr(record, 1, 26));
CREATE INDEX variable_labels ON variables (substr(record, 1, 26));
CREATE INDEX seed_labels ON seeds (substr(seed, 1, 26));
CREATE INDEX reply_labels ON replies (substr(record, 1, 26));
CREATE INDEX object_labels ON objects (substr(key, 1, 26));
