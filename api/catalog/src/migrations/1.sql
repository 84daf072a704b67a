-- Version 1 of the data folder's database. A `record` is JSON, whose shape is in records.rs.

CREATE TABLE sandboxes (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    -- The daemon, or the embedding process whose life bounds the sandbox's.
    runtime TEXT NOT NULL,
    name TEXT,
    deleted_ms INTEGER,
    record TEXT NOT NULL
);
CREATE UNIQUE INDEX sandbox_names ON sandboxes (owner, name)
    WHERE deleted_ms IS NULL AND name IS NOT NULL;
CREATE INDEX sandbox_deaths ON sandboxes (deleted_ms, runtime);

CREATE TABLE commands (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    sandbox TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    id TEXT NOT NULL,
    tag INTEGER NOT NULL,
    running INTEGER NOT NULL,
    record TEXT NOT NULL,
    UNIQUE (sandbox, id)
);
CREATE INDEX command_order ON commands (sandbox, seq);
CREATE INDEX command_tags ON commands (sandbox, tag);

CREATE TABLE events (
    sandbox TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    verdict TEXT,
    command_id TEXT,
    tool_call_id TEXT,
    count INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (sandbox, seq)
) WITHOUT ROWID;
CREATE INDEX denials ON events (sandbox, command_id, seq) WHERE verdict = 'deny';

CREATE TABLE snapshots (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    name TEXT,
    record TEXT NOT NULL,
    UNIQUE (owner, name)
);

CREATE TABLE images (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (owner, name)
);

-- An image, booted at one size and snapshotted.
CREATE TABLE bases (
    key TEXT PRIMARY KEY,
    image_layer TEXT NOT NULL,
    created_ms INTEGER NOT NULL,
    record TEXT NOT NULL
);

-- A layer's row exists before its file does, and goes after it.
CREATE TABLE layers (id TEXT PRIMARY KEY, bytes INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE pins (
    holder TEXT NOT NULL,
    layer TEXT NOT NULL REFERENCES layers (id),
    PRIMARY KEY (holder, layer)
) WITHOUT ROWID;
CREATE INDEX pinned ON pins (layer);

-- The answers to requests that carried an Idempotency-Key.
CREATE TABLE replies (
    owner TEXT NOT NULL,
    key TEXT NOT NULL,
    created_ms INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (owner, key)
);
CREATE INDEX reply_ages ON replies (created_ms);

-- Scoped API keys. A key's id is the `owner` of what it makes; `digest` is its token's SHA-256.
CREATE TABLE keys (
    id TEXT PRIMARY KEY,
    name TEXT UNIQUE,
    digest TEXT NOT NULL UNIQUE,
    record TEXT NOT NULL
);
