//! The `volumes` table, and `attachments`: which sandboxes have each volume.
//!
//! A volume changes only with its writer's record, in the same transaction, so what fences that
//! write fences the commit. A transaction locks volumes after its key, and in the order of their ids.

use caisson_model::{
    Error, ListFilter, Owner, Page, Result, SandboxId, Time, VolumeId, VolumeInfo,
};
use caisson_sql::{Json, Sql};

use crate::keys::{self, QuotaDelta};
use crate::pins;
use crate::records::{Attachment, SandboxRecord, VolumeRecord};

/// A live sandbox that has a volume.
struct User {
    id: SandboxId,
    name: Option<String>,
    writes: bool,
}

pub fn add(db: &Sql, owner: &Owner, record: &VolumeRecord) -> Result<()> {
    keys::check_quota(db, owner, QuotaDelta::volume(record.size_mib))?;
    keys::check_live(db, owner)?;
    let VolumeRecord { id, name, .. } = record;
    let (seq, size_mib) = (db.next_seq("volumes")?, u64::from(record.size_mib));
    let sql = "INSERT INTO volumes (seq, id, owner, name, size_mib, record)
               VALUES ($1, $2, $3, $4, $5, $6)";
    let text = serde_json::to_string(record)?;
    db.execute_named(sql, &[&seq, id, owner, name, &size_mib, &text], name)?;
    pins::set(db, id, &record.layers)
}

pub fn named(db: &Sql, owner: &Owner, name: &str) -> Result<Option<VolumeId>> {
    db.row("SELECT id FROM volumes WHERE owner = $1 AND name = $2", &[owner, &name])
}

pub fn find(db: &Sql, owner: &Owner, name: &str) -> Result<VolumeRecord> {
    let sql = "SELECT record FROM volumes WHERE owner = $1 AND name = $2";
    db.record(sql, &[owner, &name])?.ok_or_else(|| Error::not_found("volume", name))
}

pub fn describe(db: &Sql, owner: &Owner, record: VolumeRecord) -> Result<VolumeInfo> {
    let VolumeRecord { id, name, size_mib, labels, taint_reason, created_at, committed_at, .. } =
        record;
    let sql = "SELECT CAST(coalesce(sum(bytes), 0) AS BIGINT) FROM pins JOIN layers ON layer = id
               WHERE holder = $1";
    let (writers, readers): (Vec<_>, _) = users(db, &id)?.into_iter().partition(|it| it.writes);
    Ok(VolumeInfo {
        name,
        key: owner.key(),
        size_mib,
        bytes: db.row(sql, &[&id])?.unwrap_or(0),
        writer: writers.into_iter().next().map(|writer| writer.id),
        readers: readers.into_iter().map(|reader| reader.id).collect(),
        tainted: taint_reason.is_some(),
        taint_reason,
        labels,
        created_at,
        committed_at,
    })
}

/// A page of `owner`'s volumes, or of everyone's. One that cannot be read is logged and left out.
pub fn list(db: &Sql, owner: Option<&Owner>, filter: &ListFilter) -> Result<Page<VolumeInfo>> {
    let (after, limit) = filter.window()?;
    let sql = "SELECT seq, owner, name, record FROM volumes
               WHERE owner = coalesce($1, owner) AND seq > $2 ORDER BY seq";
    let admit = |(seq, owner, name, text): (u64, Owner, String, String)| {
        let warn = |error: &_| tracing::warn!(volume = name, %error, "a record is unreadable");
        let record = serde_json::from_str::<VolumeRecord>(&text).inspect_err(warn).ok();
        Ok(record.filter(|it| filter.admits(&it.labels)).map(|it| (seq, (owner, it), text.len())))
    };
    let Page { items, next } = db.page(sql, &[&owner, &after], limit, admit)?;
    let items = items.into_iter().map(|(owner, record)| describe(db, &owner, record));
    Ok(Page { items: items.collect::<Result<_>>()?, next })
}

/// Refuses while a sandbox has the volume.
pub fn remove(db: &Sql, owner: &Owner, name: &str) -> Result<()> {
    let id = named(db, owner, name)?.ok_or_else(|| Error::not_found("volume", name))?;
    db.lock(&id)?;
    match users(db, &id)?.first() {
        Some(user) => Err(user.holds(name, "delete the sandbox first")),
        None => delete(db, &id),
    }
}

/// Removes a revoked key's volumes. Each of its sandboxes keeps the state that it has of one.
pub fn remove_all(db: &Sql, owner: &Owner) -> Result<()> {
    let mut ids: Vec<VolumeId> = db.rows("SELECT id FROM volumes WHERE owner = $1", &[owner])?;
    ids.sort_unstable();
    ids.iter().try_for_each(|id| db.lock(id).and_then(|()| delete(db, id)))
}

/// Refuses a second writer, or a writer beside readers. Only the call in [`attach`] is binding; an
/// earlier one saves the work.
pub fn check_free(db: &Sql, wanted: &Attachment) -> Result<()> {
    match users(db, &wanted.id)?.iter().find(|user| user.writes || !wanted.read_only) {
        Some(user) => Err(user.holds(&wanted.name, "it can have one writer or many readers")),
        None => Ok(()),
    }
}

/// Refuses to copy the writer of a volume.
pub fn check_forkable(sandbox: &SandboxRecord) -> Result<()> {
    let Some(volume) = sandbox.written_volumes().next() else { return Ok(()) };
    let writer =
        User { id: sandbox.info.id.clone(), name: sandbox.info.name.clone(), writes: true };
    let remedy = "a fork would be a second writer, so take a snapshot, and create from that";
    Err(writer.holds(&volume.name, remedy))
}

/// Gives a new sandbox its volumes, if they are free, and as they were when its machine started.
pub(crate) fn attach(db: &Sql, sandbox: &SandboxRecord) -> Result<()> {
    for wanted in by_id(sandbox.volumes.iter().filter(|_| !sandbox.revoked)) {
        let Attachment { id, name, .. } = wanted;
        let volume = lock(db, id)?.ok_or_else(|| Error::not_found("volume", name))?;
        check_free(db, wanted)?;
        let lacks_taint = volume.taint_reason.is_some() && !sandbox.info.tainted;
        if lacks_taint || volume.layers.last() != Some(&wanted.first_state) {
            return Err(Error::conflict(format!("volume {name:?} changed meanwhile; try again")));
        }
        let ended = "DELETE FROM attachments WHERE volume = $1 AND NOT EXISTS (
                         SELECT 1 FROM sandboxes WHERE id = sandbox AND deleted_ms IS NULL)";
        db.execute(ended, &[id])?;
        put_attachment(db, id, &sandbox.info.id, u64::from(!wanted.read_only))?;
    }
    Ok(())
}

pub(crate) fn put_attachment(db: &Sql, volume: &str, sandbox: &str, writes: u64) -> Result<()> {
    let sql = "INSERT INTO attachments (volume, sandbox, writes) VALUES ($1, $2, $3)";
    db.execute(sql, &[&volume, &sandbox, &writes]).map(drop)
}

/// Gives the volumes that a sandbox writes its saved state of them, and its taint.
pub(crate) fn commit(db: &Sql, sandbox: &SandboxRecord) -> Result<()> {
    for Attachment { id, layers, .. } in by_id(sandbox.written_volumes()) {
        let Some(old) = lock(db, id)? else { continue };
        let mut new = old.clone();
        if sandbox.info.tainted {
            new.taint_reason.get_or_insert(sandbox.info.taint_reason.clone().unwrap_or_default());
        }
        if new.layers != *layers {
            (new.layers, new.committed_at) = (layers.clone(), Some(Time::now()));
            pins::set(db, id, layers)?;
        }
        if new != old {
            let text = serde_json::to_string(&new)?;
            db.execute("UPDATE volumes SET record = $2 WHERE id = $1", &[id, &text])?;
        }
    }
    Ok(())
}

fn by_id<'a>(volumes: impl Iterator<Item = &'a Attachment>) -> Vec<&'a Attachment> {
    let mut volumes: Vec<_> = volumes.collect();
    volumes.sort_unstable_by_key(|volume| &volume.id);
    volumes
}

/// Keeps others from changing the volume or its users until the transaction ends.
fn lock(db: &Sql, id: &VolumeId) -> Result<Option<VolumeRecord>> {
    db.lock(id)?;
    Ok(db.row("SELECT record FROM volumes WHERE id = $1", &[id])?.map(|Json(record)| record))
}

fn delete(db: &Sql, id: &VolumeId) -> Result<()> {
    db.execute("DELETE FROM attachments WHERE volume = $1", &[id])?;
    db.execute("DELETE FROM volumes WHERE id = $1", &[id])?;
    pins::clear(db, id)
}

fn users(db: &Sql, volume: &VolumeId) -> Result<Vec<User>> {
    let sql = "SELECT id, name, writes FROM attachments JOIN sandboxes ON id = sandbox
               WHERE volume = $1 AND deleted_ms IS NULL ORDER BY seq";
    let user = |(id, name, writes): (_, _, u64)| User { id, name, writes: writes > 0 };
    Ok(db.rows(sql, &[volume])?.into_iter().map(user).collect())
}

impl User {
    fn holds(&self, volume: &str, remedy: &str) -> Error {
        let sandbox = match &self.name {
            Some(name) => format!("{name:?} ({})", self.id),
            None => self.id.to_string(),
        };
        let role = if self.writes { "written" } else { "read" };
        Error::conflict(format!("volume {volume:?} is being {role} by sandbox {sandbox}; {remedy}"))
    }
}
