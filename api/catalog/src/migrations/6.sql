-- What version 6 adds for snapshots with a TTL.

ALTER TABLE snapshots ADD COLUMN expires_ms INTEGER;
CREATE INDEX snapshot_expiries ON snapshots (expires_ms) WHERE expires_ms IS NOT NULL;
