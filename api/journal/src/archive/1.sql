-- Version 1 of journal.db. `commands` and `events` are as in caisson.db.

-- One row, which tells this folder from an empty one in the same place.
CREATE TABLE folder (id TEXT NOT NULL);

-- The local copy of each sandbox's journal. `copies.rs` says what the columns mean.
CREATE TABLE copies (
    sandbox TEXT PRIMARY KEY,
    state TEXT NOT NULL,
    epoch INTEGER NOT NULL DEFAULT 0,
    used_ms INTEGER NOT NULL,
    round INTEGER NOT NULL DEFAULT 0,
    needs_whole INTEGER NOT NULL DEFAULT 0,
    base TEXT NOT NULL DEFAULT '{}'
) WITHOUT ROWID;
CREATE INDEX copy_ages ON copies (used_ms);
CREATE INDEX whole_needs ON copies (sandbox) WHERE needs_whole = 1;

CREATE TABLE commands (
    -- Two hosts may have given the same to commands of different sandboxes.
    seq INTEGER NOT NULL,
    sandbox TEXT NOT NULL REFERENCES copies (sandbox),
    id TEXT NOT NULL,
    tag INTEGER NOT NULL,
    running INTEGER NOT NULL,
    -- How long each stream is in the segments.
    uploaded_stdout INTEGER NOT NULL DEFAULT 0,
    uploaded_stderr INTEGER NOT NULL DEFAULT 0,
    record TEXT NOT NULL,
    output TEXT,
    UNIQUE (sandbox, id)
);
CREATE INDEX command_seqs ON commands (seq);
CREATE INDEX command_order ON commands (sandbox, seq);
CREATE INDEX command_tags ON commands (sandbox, tag);
CREATE INDEX running_commands ON commands (sandbox, seq) WHERE running = 1;

CREATE TABLE events (
    sandbox TEXT NOT NULL REFERENCES copies (sandbox),
    seq INTEGER NOT NULL,
    verdict TEXT,
    command_id TEXT,
    tool_call_id TEXT,
    count INTEGER NOT NULL,
    record TEXT NOT NULL,
    class TEXT,
    total TEXT,
    PRIMARY KEY (sandbox, seq)
) WITHOUT ROWID;
CREATE INDEX denials ON events (sandbox, command_id, seq) WHERE verdict = 'deny';

-- The rows that were added, changed or removed since the last segment, each with the copy's
-- `round` at its last change.
CREATE TABLE changed_commands (
    sandbox TEXT NOT NULL,
    id TEXT NOT NULL,
    round INTEGER NOT NULL,
    PRIMARY KEY (sandbox, id)
) WITHOUT ROWID;
CREATE TABLE changed_events (
    sandbox TEXT NOT NULL,
    seq INTEGER NOT NULL,
    round INTEGER NOT NULL,
    PRIMARY KEY (sandbox, seq)
) WITHOUT ROWID;

CREATE TRIGGER command_added AFTER INSERT ON commands BEGIN
    INSERT INTO changed_commands
    SELECT sandbox, new.id, round FROM copies WHERE sandbox = new.sandbox AND state <> 'partial'
    ON CONFLICT DO UPDATE SET round = excluded.round;
END;
CREATE TRIGGER command_changed AFTER UPDATE ON commands
WHEN (old.running, old.record, old.output) IS NOT (new.running, new.record, new.output) BEGIN
    INSERT INTO changed_commands
    SELECT sandbox, new.id, round FROM copies WHERE sandbox = new.sandbox AND state <> 'partial'
    ON CONFLICT DO UPDATE SET round = excluded.round;
END;
CREATE TRIGGER command_removed AFTER DELETE ON commands BEGIN
    INSERT INTO changed_commands
    SELECT sandbox, old.id, round FROM copies WHERE sandbox = old.sandbox AND state <> 'partial'
    ON CONFLICT DO UPDATE SET round = excluded.round;
END;

CREATE TRIGGER event_added AFTER INSERT ON events BEGIN
    INSERT INTO changed_events
    SELECT sandbox, new.seq, round FROM copies WHERE sandbox = new.sandbox AND state <> 'partial'
    ON CONFLICT DO UPDATE SET round = excluded.round;
END;
CREATE TRIGGER event_changed AFTER UPDATE ON events BEGIN
    INSERT INTO changed_events
    SELECT sandbox, new.seq, round FROM copies WHERE sandbox = new.sandbox AND state <> 'partial'
    ON CONFLICT DO UPDATE SET round = excluded.round;
END;
CREATE TRIGGER event_removed AFTER DELETE ON events BEGIN
    INSERT INTO changed_events
    SELECT sandbox, old.seq, round FROM copies WHERE sandbox = old.sandbox AND state <> 'partial'
    ON CONFLICT DO UPDATE SET round = excluded.round;
END;
