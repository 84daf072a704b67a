//! A snapshot as one portable file: a tar of `manifest.json`, then its layers.
//!
//! An archive is hostile. Its entries must be exactly those that its manifest implies, in order,
//! and no name in it is ever used as a path.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use caisson_layer::Kind;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use super::export;
use crate::caller::Caller;
use crate::engine::{Engine, Hold};
use crate::error::{Code, Error, Result};
use crate::image::Wanted;
use crate::machine::ByteStream;
use crate::model::{self, SnapshotInfo, SnapshotKind};
use crate::store::keys::{self, More};
use crate::store::records::{
    Account, Accounts, Ledger, Settings, SnapshotRecord, Stack, Variables,
};
use crate::store::{accounts, snapshots};
use crate::{id, text};

const FORMAT: &str = "caisson-snapshot";
const VERSION: u32 = 1;
const MANIFEST: &str = "manifest.json";
/// Room for the most variables, labels and budgets, with every character escaped.
const MAX_MANIFEST: u64 = 64 << 20;
/// No chain that caisson makes is half as deep.
const MAX_LAYERS: usize = 32;
/// The id of its sandbox, which is repeated for each budget.
const MAX_ID: usize = 128;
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
    info: SnapshotInfo,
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
    fn into_record(self, owner: String, stack: Stack) -> Result<(SnapshotRecord, Variables)> {
        let Self { info, settings, env, taint_reason, ledger, accounts: named, disk, memory } =
            self;
        let taint_reason = taint_reason.or(info.tainted.then(String::new));
        let mut accounts = Account::for_ledger(&owner, &info.sandbox, &ledger);
        for (budget, account) in named {
            let id = Account::id(&owner, account.name());
            accounts.insert(budget, Account { id, ..account });
        }
        let info = SnapshotInfo {
            id: id::new("snp")?,
            parent: None,
            tainted: taint_reason.is_some(),
            disk_bytes: disk.iter().sum(),
            memory_bytes: memory.iter().sum(),
            ..info
        };
        let (variables, origin) = (Engine::name_variables(&env)?, None);
        let record = SnapshotRecord {
            info,
            owner,
            settings,
            variables,
            taint_reason,
            accounts,
            ledger,
            stack,
            flushed: false,
            origin,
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

pub(super) async fn export(engine: &Arc<Engine>, record: &SnapshotRecord) -> Result<ByteStream> {
    let SnapshotRecord { info, settings, taint_reason, mut accounts, .. } = record.clone();
    let env = engine.variables(&info.id, record.variables.as_deref())?;
    let ledger = engine.store.read(|db| accounts::ledger(db, &accounts))?;
    accounts.values_mut().for_each(|account| account.id = account.name().into());
    let (files, disk_layers) = export::layers(engine, record).await?;
    let mut disk: Vec<_> =
        files.iter().map(|file| Ok(file.metadata()?.len())).collect::<Result<_>>()?;
    let memory = disk.split_off(disk_layers);
    let manifest = Manifest { info, settings, env, taint_reason, ledger, accounts, disk, memory };
    let snapshot = serde_json::value::to_raw_value(&manifest)?;
    let sha256 = id::digest(snapshot.get().as_bytes());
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

impl Engine {
    /// Stores the snapshot in an archive, under a new id. If that fails, nothing changes.
    pub async fn import(
        self: &Arc<Self>,
        caller: &Caller,
        name: Option<String>,
        archive: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Result<SnapshotRecord> {
        self.check_quota(caller.owner(), More::SNAPSHOT)?;
        let key = caller.scope().map(String::from);
        let archive =
            SyncIoBridge::new(StreamReader::new(archive.map_err(io::Error::other).boxed()));
        let (engine, owner) = (self.clone(), caller.owner().to_owned());
        let import = move || {
            let hold = engine.layers.hold(&Stack::default())?;
            let (manifest, stack) = engine.unpack(archive, &hold, &owner, name)?;
            let (mut record, env) = manifest.into_record(owner, stack)?;
            record.info.key = key;
            engine.store.write(|db| {
                keys::check_live(db, record.info.key.as_deref())?;
                accounts::carry_over(db, &record.ledger, &Accounts::new(), &record.accounts)?;
                snapshots::add(db, &record)?;
                engine.store_variables(db, record.variables.as_deref(), &env)
            })?;
            Ok(record)
        };
        let imported: Result<_> = tokio::task::spawn_blocking(import).await?;
        self.layers.tidy().await;
        imported.map_err(|error| error.during("cannot import the archive"))
    }

    fn unpack(
        &self,
        archive: impl Read,
        hold: &Hold,
        owner: &str,
        name: Option<String>,
    ) -> Result<(Manifest, Stack)> {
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
        self.check_manifest(&manifest)?;
        if let Some(name) = &manifest.info.name
            && self.store.read(|db| snapshots::find(db, owner, name))?.is_some()
        {
            let message = format!(
                "the name {name:?} is in use; give another with --name, or with the parameter `name`"
            );
            return Err(Error::new(Code::Conflict, message));
        }

        let (mut stack, size) = (Stack::default(), manifest.info.machine);
        for (kind, name, bytes) in manifest.entries() {
            let mut entry = next(&name)?;
            if entry.size() != bytes {
                return Err(corrupt(format!("{name} is not the size that the manifest gives")));
            }
            let (chain, mib) = match kind {
                Kind::Disk => (&mut stack.disk, size.disk_mib),
                Kind::Memory => (&mut stack.memory, size.memory_mib),
            };
            let stored = hold.store(kind, mib, |out| Ok(io::copy(&mut entry, out).map(drop)?));
            chain.push(stored.map_err(|error| error.during(&name))?.id);
        }
        if entries.next().is_some() {
            return Err(corrupt("it holds more than its manifest lists"));
        }
        Ok((manifest, stack))
    }

    fn check_manifest(&self, manifest: &Manifest) -> Result<()> {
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
        wanted.check(self)?;
        info.name.iter().try_for_each(|name| id::check_name("a snapshot", name))?;
        if info.sandbox.len() > MAX_ID {
            return Err(corrupt("its manifest names an impossible sandbox"));
        }
        model::check_labels(&info.labels)?;
        model::check_stored_env(&manifest.env)?;
        model::check_stored_env(&manifest.settings.env)?;
        self.layers
            .check_room(disk.iter().chain(memory).fold(0, |sum, &size| size.saturating_add(sum)))
    }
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
        envelope.snapshot.filter(|text| id::digest(text.get().as_bytes()) == envelope.sha256);
    let snapshot = snapshot.ok_or_else(|| corrupt("its manifest was altered or damaged"))?;
    serde_json::from_str(snapshot.get()).map_err(unreadable)
}

fn damaged(error: io::Error) -> Error {
    let detail = text::printable(&text::clip(error.to_string(), 200));
    corrupt(format!("it is truncated, or not a snapshot's archive ({detail})"))
}

fn corrupt(message: impl ToString) -> Error {
    Error::new(Code::Corrupt, message)
}
