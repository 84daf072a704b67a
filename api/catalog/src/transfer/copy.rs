//! Adds a folder's rows to a fleet's database. A record that cannot be read arrives as it is.

use std::collections::{BTreeMap, HashSet};

use caisson_keyring::Keyring;
use caisson_model::{Code, Error, LayerId, Owner, Result, SandboxId, Time, VariablesId};
use caisson_policy::Spend;
use caisson_sql::{Row, Sql};

use super::contents::{Contents, Named};
use super::receipts::put_receipt;
use super::sealed_rows::SealedRows;
use crate::databases::Catalog;
use crate::records::{Account, Accounts, SandboxRecord};
use crate::{accounts, images, pins, segments, staged, uploads, volumes};

/// The objects that are [`staged`] for a transfer.
#[derive(Default)]
pub struct Uploads {
    pub uploader: String,
    /// The layers that the fleet lacked.
    pub layers: BTreeMap<LayerId, String>,
    /// The one segment of each sandbox that is to be copied, live or deleted.
    pub journals: BTreeMap<SandboxId, String>,
}

pub struct Transfer<'a> {
    /// The folder's catalog.
    pub from: &'a Catalog,
    /// A transaction on the fleet's database.
    pub db: &'a Sql<'a>,
    /// The fleet's keys.
    pub keyring: &'a Keyring,
    pub uploads: &'a Uploads,
}

impl Transfer<'_> {
    /// Adds `contents`, which the fleet must lack, and gives how many deleted sandboxes came too.
    /// What makes other hosts wait comes last.
    pub fn add(&self, contents: &Contents) -> Result<usize> {
        let sealed = SealedRows { from: self.from, db: self.db, keyring: self.keyring };
        // To read one of the folder's tables may take longer than a host ever pauses.
        self.db.batch("SET LOCAL idle_in_transaction_session_timeout = '30s'")?;
        sealed.copy_replies()?;
        for (id, layer) in self.from.records.blocking().read(|old| contents.layers(old))? {
            self.add_layer(&id, layer.bytes)?;
        }
        let mut holders = HashSet::new();
        for (id, segment) in &self.uploads.journals {
            if self.add_sandbox(id, sealed)? {
                staged::commit(self.db, &self.uploads.uploader, segment)?;
                segments::append(self.db, id, segment)?;
                holders.insert(id.to_string());
            }
        }
        let deleted = holders.len().saturating_sub(contents.sandboxes.len());
        contents.snapshots.iter().try_for_each(|snapshot| self.add_snapshot(snapshot, sealed))?;
        holders.extend(contents.snapshots.iter().map(|snapshot| snapshot.id.clone()));
        contents.volumes.iter().try_for_each(|volume| self.add_volume(volume))?;
        contents.keys.iter().try_for_each(|key| self.add_key(key))?;
        self.add_accounts(&holders)?;
        contents.images.iter().try_for_each(|image| self.add_image(image))?;
        sealed.add_secrets(&contents.secrets).map(|()| deleted)
    }

    /// A layer never changes, so one that came with a copy of this folder is the same.
    fn add_layer(&self, id: &LayerId, bytes: u64) -> Result<()> {
        let found = uploads::objects(self.db, std::slice::from_ref(id))?.pop();
        if found.is_some_and(|(_, object)| object.is_some()) {
            return Ok(());
        }
        let object = self.uploads.layers.get(id).ok_or_else(|| {
            Error::new(Code::Unavailable, format!("the fleet has just removed {id}; try again"))
        })?;
        pins::put_layer(self.db, id, bytes)?;
        staged::commit(self.db, &self.uploads.uploader, object)?;
        uploads::set_object(self.db, id, object)
    }

    /// False for a deleted one that the fleet has already.
    fn add_sandbox(&self, id: &SandboxId, sealed: SealedRows) -> Result<bool> {
        type Number = Option<u64>;
        let sql = "SELECT owner, name, variables, record FROM sandboxes WHERE id = $1";
        let (owner, name, variables, record): (Owner, Option<String>, Option<VariablesId>, String) =
            self.old_row(sql, id)?;
        let sql = "SELECT seq, memory_mib, retention_seconds, deleted_ms, purge_ms
                   FROM sandboxes WHERE id = $1";
        let (seq, memory, retention, deleted, purge): (u64, u64, Number, Number, Number) =
            self.old_row(sql, id)?;
        let (record, due) = if deleted.is_some() { (record, None) } else { at_rest(record)? };
        let sql = format!(
            "INSERT INTO sandboxes (seq, id, owner, runtime, name, memory_mib, variables,
                                    retention_seconds, deleted_ms, purge_ms, due_ms, record)
             VALUES ($1, $2, $3, '', $4, $5, $6, $7, $8, $9, $10, $11) {}",
            if deleted.is_some() { "ON CONFLICT DO NOTHING" } else { "" }
        );
        let values: [&dyn caisson_sql::Value; 11] = [
            &seq, id, &owner, &name, &memory, &variables, &retention, &deleted, &purge, &due,
            &record,
        ];
        if deleted.is_some() {
            return Ok(self.db.execute(&sql, &values)? > 0);
        }
        self.db.execute_named(&sql, &values, name.as_deref().unwrap_or(id))?;
        sealed.copy_variables(&variables)?;
        sealed.copy_seeds(id)?;
        self.add_pins(id).map(|()| true)
    }

    fn add_snapshot(&self, snapshot: &Named, sealed: SealedRows) -> Result<()> {
        let Named { id, owner, name, record } = snapshot;
        let (seq, variables, expires): (u64, Option<VariablesId>, Option<u64>) =
            self.old_row("SELECT seq, variables, expires_ms FROM snapshots WHERE id = $1", id)?;
        let sql = "INSERT INTO snapshots (seq, id, owner, name, variables, expires_ms, record)
                   VALUES ($1, $2, $3, $4, $5, $6, $7)";
        let shown = name.as_ref().unwrap_or(id);
        self.db.execute_named(
            sql,
            &[&seq, id, owner, name, &variables, &expires, record],
            shown,
        )?;
        sealed.copy_variables(&variables)?;
        self.add_pins(id)
    }

    fn add_volume(&self, Named { id, owner, name, record }: &Named) -> Result<()> {
        let (seq, size_mib): (u64, u64) =
            self.old_row("SELECT seq, size_mib FROM volumes WHERE id = $1", id)?;
        let sql = "INSERT INTO volumes (seq, id, owner, name, size_mib, record)
                   VALUES ($1, $2, $3, $4, $5, $6)";
        let shown = name.as_ref().unwrap_or(id);
        self.db.execute_named(sql, &[&seq, id, owner, name, &size_mib, record], shown)?;
        let sql = "SELECT sandbox, writes FROM attachments WHERE volume = $1";
        let users: Vec<(String, u64)> =
            self.from.records.blocking().read(|old| old.rows(sql, &[id]))?;
        for (sandbox, writes) in users {
            volumes::put_attachment(self.db, id, &sandbox, writes)?;
        }
        self.add_pins(id)
    }

    /// Its receipt keeps a copy of this folder from bringing it back once it is revoked.
    fn add_key(&self, Named { id, name, record: digest, .. }: &Named) -> Result<()> {
        let (seq, record): (u64, String) =
            self.old_row("SELECT seq, record FROM keys WHERE id = $1", id)?;
        let sql = "INSERT INTO keys (id, name, digest, record, seq) VALUES ($1, $2, $3, $4, $5)";
        let shown = name.as_ref().unwrap_or(id);
        self.db.execute_named(sql, &[id, name, digest, &record, &seq], shown)?;
        put_receipt(self.db, self.keyring, id, "")
    }

    fn add_image(&self, Named { id, owner, name, record }: &Named) -> Result<()> {
        images::lock(self.db)?;
        let sql = "INSERT INTO images VALUES ($1, $2, $3)";
        self.db.execute_named(sql, &[owner, name, record], name.as_ref().unwrap_or(id))?;
        self.add_pins(id)
    }

    fn add_pins(&self, holder: &str) -> Result<()> {
        let sql = "SELECT layer FROM pins WHERE holder = $1";
        let layers = self.from.records.blocking().read(|old| old.rows(sql, &[&holder]))?;
        pins::set(self.db, holder, &layers)
    }

    /// An account that the fleet has too keeps the larger of the two amounts.
    fn add_accounts(&self, holders: &HashSet<String>) -> Result<()> {
        let old = self.from.records.blocking();
        let mut held: Vec<(String, String)> =
            old.read(|old| old.rows("SELECT holder, account FROM account_holders", &[]))?;
        held.retain(|(holder, _)| holders.contains(holder));
        for (holder, id) in &held {
            let account = Account { id: id.clone(), limit: None };
            accounts::hold(self.db, holder, &Accounts::from([(String::new(), account)]))?;
        }
        let held: HashSet<_> = held.into_iter().map(|(_, account)| account).collect();
        let sql = "SELECT account, budget, requests, bytes_out FROM spending ORDER BY 1, 2";
        let spending: Vec<(String, String, u64, u64)> = old.read(|old| old.rows(sql, &[]))?;
        for (account, budget, requests, bytes_out) in spending {
            if held.contains(&account) {
                accounts::book(
                    self.db,
                    &account,
                    &budget,
                    Spend { requests, bytes_out },
                    u64::max,
                )?;
            }
        }
        Ok(())
    }

    fn old_row<R: Row>(&self, sql: &str, id: &str) -> Result<R> {
        let row = self.from.records.blocking().read(|old| old.row(sql, &[&id]))?;
        row.ok_or_else(|| Error::internal(format!("{id} has vanished from the folder")))
    }
}

/// A live sandbox's record without its machine, which has ended, and when some host must take it.
fn at_rest(stored: String) -> Result<(String, Option<u64>)> {
    let Ok(mut record) = serde_json::from_str::<SandboxRecord>(&stored) else {
        return Ok((stored, None));
    };
    // The host that takes it finds that its guest is gone, as the next daemon would have.
    let had_machine = record.machine.take().is_some() || record.is_in_memory();
    let at_once = (had_machine || record.must_wake).then(Time::now);
    let due = [record.info.expires_at, record.e2b.pause_at, at_once].into_iter().flatten().min();
    Ok((serde_json::to_string(&record)?, due.map(Time::unix_ms)))
}
