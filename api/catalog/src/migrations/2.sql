-- What the trace and the commands add to version 1.

-- The lengths and checksums of stdout and stderr, as JSON: see `StoredOutput` in the journal.
ALTER TABLE commands ADD COLUMN output TEXT;

-- A full trace folds the events of its largest class into totals. `total` is set in an event that
-- is one, and says what its events have in common.
ALTER TABLE events ADD COLUMN class TEXT;
ALTER TABLE events ADD COLUMN total TEXT;

-- What version 2 adds for budgets, variables and retention.

-- What has been drawn from each budget of an account. Sandboxes that share an account share rows.
CREATE TABLE spending (
    account TEXT NOT NULL,
    budget TEXT NOT NULL,
    requests INTEGER NOT NULL,
    bytes_out INTEGER NOT NULL,
    PRIMARY KEY (account, budget)
);
-- The sandboxes and snapshots that name each account. Its rows go with the last of them.
CREATE TABLE account_holders (
    holder TEXT NOT NULL,
    account TEXT NOT NULL,
    PRIMARY KEY (holder, account)
) WITHOUT ROWID;
CREATE INDEX held_accounts ON account_holders (account);

-- The row of `variables` in secrets.db that holds the `env`. It is wiped when no row names it.
ALTER TABLE sandboxes ADD COLUMN variables TEXT;
ALTER TABLE snapshots ADD COLUMN variables TEXT;
CREATE INDEX sandbox_variables ON sandboxes (variables) WHERE variables IS NOT NULL;
CREATE INDEX snapshot_variables ON snapshots (variables) WHERE variables IS NOT NULL;

-- When a deleted sandbox's trace and output go.
ALTER TABLE sandboxes ADD COLUMN purge_ms INTEGER;
CREATE INDEX sandbox_purges ON sandboxes (purge_ms) WHERE deleted_ms IS NOT NULL;

-- The steps of an upgrade that SQL alone cannot do, until upgrade.rs has done them.
CREATE TABLE pending_steps (step TEXT PRIMARY KEY);
INSERT INTO pending_steps VALUES ('rewrite_records'), ('vacuum');
