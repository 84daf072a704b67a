-- What version 4 adds for a fleet. `postgres/1.sql` says what each column means. A single host
-- leaves them alone; the model test runs a whole fleet on them.

ALTER TABLE sandboxes ADD COLUMN epoch INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sandboxes ADD COLUMN due_ms INTEGER;
ALTER TABLE sandboxes ADD COLUMN lost_host TEXT;
ALTER TABLE layers ADD COLUMN object TEXT;
ALTER TABLE layers ADD COLUMN unpinned_ms INTEGER;

CREATE TABLE hosts (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    renewals INTEGER NOT NULL,
    record TEXT NOT NULL
);
CREATE TABLE locks (name TEXT PRIMARY KEY, host TEXT NOT NULL);
CREATE TABLE objects (
    name TEXT PRIMARY KEY,
    key TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    uploader TEXT,
    delete_ms INTEGER
);
CREATE TABLE segments (
    sandbox TEXT NOT NULL,
    seq INTEGER NOT NULL,
    object TEXT NOT NULL,
    PRIMARY KEY (sandbox, seq)
);
