-- What the trace and the commands add to version 1.

-- The lengths and checksums of stdout and stderr, as JSON: see `StoredOutput` in commands.rs.
ALTER TABLE commands ADD COLUMN output TEXT;

-- A full trace folds the events of its largest class into totals. `total` is set in an event that
-- is one, and says what its events have in common.
ALTER TABLE events ADD COLUMN class TEXT;
ALTER TABLE events ADD COLUMN total TEXT;
