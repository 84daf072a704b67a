//! A snapshot as one portable file: a tar of `manifest.json`, then its layers.
//!
//! An archive is hostile. Its entries must be exactly those that its manifest implies, in order,
//! and no name in it is ever used as a path.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use caisson_blobs::{PinGuard, Urgency};
use caisson_catalog::keys::{self, QuotaDelta};
use caisson_catalog::records::{
    Account, Accounts, Chains, Ledger, Settings, SnapshotFields, SnapshotRecord, Variables,
};
use caisson_catalog::replies::{self, Receipt};
use caisson_catalog::{accounts, snapshots, variables};
use caisson_layer::Kind;
use caisson_model::{
    ByteStream, Code, Error, Owner, Result, SnapshotId, SnapshotKind, check_labels, check_name,
    check_stored_env, digest, text,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use super::export::layers;
use crate::images::Wanted;
use crate::resources::Resources;

const FORMAT: &str = "caisson-snapshot";
const VERSION: u32 = 1;
const MANIFEST: &str = "manifest.json";
/// Room for the most variables, labels and budgets, with every character escaped.
const MAX_MANIFEST: u64 = 64 << 20;
/// No chain that caisson makes is half as deep.
const MAX_LAYERS: usize = 32;
/// The id of its sandbox, which is repeated for each budget.
const MAX_ID: usize = 128;
const MAX_IMPORTS: usize = 64;
const BLOCK: usize = 512;
const READ_SIZE: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Envelope {
    format: String,
    version: u32,
    /// The SHA-256 of `snapshot`'s text, so that damage to a taint or a budget is noticed.
    #[serde(default)]
    sha256: String,
    #[serde(default)]
    snapshot: Option<Box<serde_json::value::RawValue>>,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    info: SnapshotFields,
    settings: Settings,
    env: Variables,
    taint_reason: Option<String>,
    ledger: Ledger,
    /// Their ids name no owner. Absent if the export is older than shared budgets.
    #[serde(default)]
    accounts: Accounts,
    /// The size of each layer, oldest first.
    disk: Vec<u64>,
    memory: Vec<u64>,
}

impl Manifest {
    /// `owner`'s record of the snapshot, under a new id, and its variables.
    fn into_record(self, owner: Owner, chains: Chains) -> Result<(SnapshotRecord, Variables)> {
        let Self { info, settings, env, taint_reason, ledger, accounts: named, disk, memory } =
            self;
        let taint_reason = taint_reason.or(info.tainted.then(String::new));
        let mut accounts = Account::for_ledger(&owner, &info.sandbox, &ledger);
        for (budget, account) in named {
            let id = Account::id(&owner, account.name());
            accounts.insert(budget, Account { id, ..account });
        }
        let info = SnapshotFields {
            expires_at: None,
            id: SnapshotId::random()?,
            key: owner.key(),
            parent: None,
            tainted: taint_reason.is_some(),
            disk_bytes: disk.iter().sum(),
            memory_bytes: memory.iter().sum(),
            ..info
        };
        let (variables, origin) = (variables::name(&env)?, None);
        let record = SnapshotRecord {
            info,
            owner,
            settings,
            variables,
            taint_reason,
            accounts,
            ledger,
            chains,
            flushed: false,
            origin,
            processor: None,
        };
        Ok((record, env))
    }

    /// Each layer's kind, name in the archive, and size.
    fn entries(&self) -> impl Iterator<Item = (Kind, String, u64)> {
        let chain = |kind, name: &'static str, sizes: Vec<u64>| {
            sizes.into_iter().enumerate().map(move |(n, size)| (kind, format!("{name}/{n}"), size))
        };
        chain(Kind::Disk, "disk", self.disk.clone()).chain(chain(
            Kind::Memory,
            "memory",
            self.memory.clone(),
        ))
    }
}

pub async fn export(resources: &Resources, record: &SnapshotRecord) -> Result<ByteStream> {
    let SnapshotRecord { info, settings, taint_reason, mut accounts, .. } = record.clone();
    let env = resources.catalog.variables(&info.id, &record.variables).await?;
    let held = accounts.clone();
    let ledger = resources.records().read(move |db| accounts::ledger(db, &held)).await?;
    accounts.values_mut().for_each(|account| account.id = account.name().into());
    let (files, disk_layers) = layers(resources, record).await?;
    let mut disk: Vec<_> =
        files.iter().map(|file| Ok(file.metadata()?.len())).collect::<Result<_>>()?;
    let memory = disk.split_off(disk_layers);
    let manifest = Manifest { info, settings, env, taint_reason, ledger, accounts, disk, memory };
    let snapshot = serde_json::value::to_raw_value(&manifest)?;
    let sha256 = digest(snapshot.get().as_bytes());
    let envelope =
        Envelope { format: FORMAT.into(), version: VERSION, sha256, snapshot: Some(snapshot) };
    let text = Bytes::from(serde_json::to_vec(&envelope)?);

    let mut parts = vec![entry(MANIFEST, text.len() as u64, once(text))?];
    for ((_, name, size), file) in manifest.entries().zip(files) {
        let content = ReaderStream::with_capacity(tokio::fs::File::from_std(file), READ_SIZE);
        parts.push(entry(&name, size, content.err_into().boxed())?);
    }
    parts.push(once(vec![0; 2 * BLOCK]));
    Ok(stream::iter(parts).flatten().boxed())
}

fn entry(name: &str, size: u64, content: ByteStream) -> Result<ByteStream> {
    let mut header = tar::Header::new_gnu();
    header.set_path(name)?;
    header.set_size(size);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_cksum();
    let padding = usize::try_from(size.next_multiple_of(BLOCK as u64) - size).unwrap_or(0);
    Ok(once(header.as_bytes().to_vec()).chain(content).chain(once(vec![0; padding])).boxed())
}

fn once(bytes: impl Into<Bytes>) -> ByteStream {
    stream::iter([Ok(bytes.into())]).boxed()
}

/// A snapshot to import.
pub struct Import {
    pub owner: Owner,
    /// In place of the name in the archive.
    pub name: Option<String>,
    pub receipt: Option<Receipt>,
}

/// Stores the snapshot in an archive, under a new id. If that fails, nothing changes.
pub async fn import(
    resources: &Arc<Resources>,
    Import { owner, name, receipt }: Import,
    archive: ByteStream,
) -> Result<SnapshotRecord> {
    /// Each holds a thread for as long as its sender likes, and the databases need threads too.
    static IMPORTS: Semaphore = Semaphore::const_new(MAX_IMPORTS);
    let turn = IMPORTS.try_acquire().map_err(|_| {
        let message = format!("at most {MAX_IMPORTS} snapshots are imported at once; try again");
        Error::new(Code::LimitReached, message)
    })?;
    resources.check_quota(&owner, QuotaDelta::SNAPSHOT).await?;
    let archive = SyncIoBridge::new(StreamReader::new(archive.map_err(io::Error::other)));
    let (shared, pin) = (resources.clone(), resources.pin(&Chains::default()).await?);
    let import = move || {
        let _turn = turn;
        let (manifest, chains) = unpack(&shared, archive, &pin, &owner, name)?;
        let (record, env) = manifest.into_record(owner, chains)?;
        tokio::runtime::Handle::current().block_on(shared.upload(&record.chains))?;
        shared.records().blocking().write(|db| {
            keys::check_live(db, &record.owner)?;
            accounts::carry_over(db, &record.ledger, &Accounts::new(), &record.accounts)?;
            snapshots::add(db, &record)?;
            replies::put_made(db, &receipt, &[&record.info.id])?;
            shared.catalog.store_variables(db, &record.variables, &env)
        })?;
        Ok(record)
    };
    let imported: Result<_> = tokio::task::spawn_blocking(import).await?;
    resources.layers.collect_if_needed().await;
    imported.map_err(|error| error.during("cannot import the archive"))
}

fn unpack(
    resources: &Resources,
    archive: impl Read,
    pin: &PinGuard,
    owner: &Owner,
    name: Option<String>,
) -> Result<(Manifest, Chains)> {
    let mut archive = tar::Archive::new(archive);
    // Raw entries: the library would read a long name or an extended header into memory whole.
    let mut entries = archive.entries().map_err(damaged)?.raw(true);
    let mut next = |name: &str| {
        let entry = entries.next().ok_or_else(|| corrupt(format!("it ends before {name}")))?;
        let entry = entry.map_err(damaged)?;
        if !entry.header().entry_type().is_file() || *entry.path_bytes() != *name.as_bytes() {
            let found = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            return Err(corrupt(format!("it holds {found:?} where {name} belongs")));
        }
        Ok(entry)
    };
    let mut text = Vec::new();
    next(MANIFEST)?.take(MAX_MANIFEST).read_to_end(&mut text).map_err(damaged)?;
    let mut manifest = parse(&text)?;
    manifest.info.name = name.or(manifest.info.name);
    check_manifest(resources, &manifest)?;
    if let Some(name) = &manifest.info.name
        && resources.records().blocking().read(|db| snapshots::find(db, owner, name))?.is_some()
    {
        let message = format!(
            "the name {name:?} is in use; give another with --name, or with the parameter `name`"
        );
        return Err(Error::new(Code::Conflict, message));
    }

    let (mut chains, size) = (Chains::default(), manifest.info.machine);
    for (kind, name, bytes) in manifest.entries() {
        let mut entry = next(&name)?;
        if entry.size() != bytes {
            return Err(corrupt(format!("{name} is not the size that the manifest gives")));
        }
        let (chain, mib) = match kind {
            Kind::Disk => (&mut chains.disk, size.disk_mib),
            Kind::Memory => (&mut chains.memory, size.memory_mib),
        };
        let stored = pin.store(kind, mib, |out| Ok(io::copy(&mut entry, out).map(drop)?));
        chain.push(stored.map_err(|error| error.during(&name))?.id);
    }
    if entries.next().is_some() {
        return Err(corrupt("it holds more than its manifest lists"));
    }
    Ok((manifest, chains))
}

fn check_manifest(resources: &Resources, manifest: &Manifest) -> Result<()> {
    let Manifest { info, disk, memory, .. } = manifest;
    let has_memory = info.kind == SnapshotKind::Full;
    if disk.is_empty()
        || memory.is_empty() == has_memory
        || disk.len().max(memory.len()) > MAX_LAYERS
    {
        return Err(corrupt("its manifest lists an impossible set of layers"));
    }
    let wanted = Wanted {
        vcpus: Some(info.machine.vcpus.into()),
        memory_mib: Some(info.machine.memory_mib),
        disk_mib: Some(info.machine.disk_mib),
    };
    wanted.check(resources)?;
    info.name.iter().try_for_each(|name| check_name("a snapshot", name))?;
    if info.sandbox.len() > MAX_ID {
        return Err(corrupt("its manifest names an impossible sandbox"));
    }
    check_labels(&info.labels)?;
    check_stored_env(&manifest.env)?;
    check_stored_env(&manifest.settings.env)?;
    let bytes = disk.iter().chain(memory).fold(0, |sum, &size| size.saturating_add(sum));
    resources.layers.check_room_blocking(bytes, Urgency::Normal)
}

fn parse(text: &[u8]) -> Result<Manifest> {
    let unreadable = |error| corrupt(format!("its manifest is unreadable: {error}"));
    let envelope: Envelope = serde_json::from_slice(text).map_err(unreadable)?;
    if envelope.format != FORMAT {
        return Err(corrupt("it is not a caisson snapshot"));
    }
    if envelope.version > VERSION {
        let version = envelope.version;
        return Err(corrupt(format!(
            "it is in format {version}, and this release reads up to {VERSION}; upgrade caisson"
        )));
    }
    let snapshot =
        envelope.snapshot.filter(|text| digest(text.get().as_bytes()) == envelope.sha256);
    let snapshot = snapshot.ok_or_else(|| corrupt("its manifest was altered or damaged"))?;
    serde_json::from_str(snapshot.get()).map_err(unreadable)
}

fn damaged(error: io::Error) -> Error {
    let detail = text::printable(&text::clip(error.to_string(), 200));
    corrupt(format!("it is truncated, or not a snapshot's archive ({detail})"))
}

fn corrupt(message: impl ToString) -> Error {
    Error::new(Code::Corrupt, message.to_string())
}
