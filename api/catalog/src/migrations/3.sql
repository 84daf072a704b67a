-- What version 3 adds, so that no query has to look inside a record or use SQLite's `rowid`.

-- What the sandbox counts against its key's quota, and how long its trace outlives it.
ALTER TABLE sandboxes ADD COLUMN memory_mib INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sandboxes ADD COLUMN retention_seconds INTEGER;
UPDATE sandboxes SET memory_mib = coalesce(record ->> '$.info.memory_mib', 0),
                     retention_seconds = record ->> '$.retention_seconds'
    WHERE json_valid(record);

-- The order in which keys were made.
ALTER TABLE keys ADD COLUMN seq INTEGER NOT NULL DEFAULT 0;
UPDATE keys SET seq = rowid;
