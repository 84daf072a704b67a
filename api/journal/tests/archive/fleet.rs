//! Three hosts, one sandbox, and a way to read all that its journal holds.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use caisson_bucket::{Bucket, Objects};
use caisson_catalog::records::SandboxRecord;
use caisson_catalog::sandboxes::{self, Holder};
use caisson_catalog::{Catalog, segments};
use caisson_folder::Folder;
use caisson_journal::{Archive, CommandReader, CommandRecord, Ending, Journal, Run};
use caisson_keyring::Keyring;
use caisson_model::{
    CommandId, Event, EventKind, ListFilter, NewCommand, Owner, SandboxId, Size, TraceFilter,
};
use caisson_sql::{Database, Sql};
use futures_util::StreamExt;
use object_store::local::LocalFileSystem;
use tempfile::TempDir;

pub const MIB: usize = 1 << 20;
/// So little that a stream soon becomes a ring, and old commands go.
const OUTPUT_MIB: u64 = 4;

pub struct Fleet {
    pub id: SandboxId,
    pub hosts: [Host; 3],
    pub catalog: Catalog,
    pub bucket: PathBuf,
    _root: TempDir,
}

pub struct Host {
    pub archive: Arc<Archive>,
    pub folder: Arc<Folder>,
    pub database: Database,
    pub objects: Arc<Objects>,
}

/// The sandbox, on the host that holds it.
pub struct Held {
    pub journal: Arc<Journal>,
    pub holder: Holder,
    pub archive: Arc<Archive>,
}

impl Fleet {
    /// The sandbox is in the catalog as the first host's, and has no journal yet.
    pub fn empty() -> Self {
        let (root, id) = (tempfile::tempdir().unwrap(), SandboxId::random().unwrap());
        let folder = |name: &str| Folder::open(root.path().join(name), true, 0).unwrap().0;
        let catalog = Catalog::open(&folder("catalog"), Keyring::default()).unwrap();
        let bucket = root.path().join("bucket");
        fs::create_dir(&bucket).unwrap();
        let hosts = ["0", "1", "2"].map(|name| {
            let store = Bucket::over(Arc::new(LocalFileSystem::new_with_prefix(&bucket).unwrap()));
            let objects =
                Objects::new(store, catalog.clone(), name.into(), Duration::from_secs(60));
            let (folder, records) = (Arc::new(folder(name)), catalog.records.clone());
            let (database, _) = Archive::open_database(&folder).unwrap();
            let archive = Archive::new(folder.clone(), database.clone(), records, objects.clone());
            Host { archive, folder, database, objects }
        });
        let fleet = Self { id, hosts, catalog, bucket, _root: root };
        fleet.add_sandbox(&fleet.catalog);
        fleet
    }

    pub fn add_sandbox(&self, catalog: &Catalog) {
        let size = Size { vcpus: 1, memory_mib: 1, disk_mib: 1 };
        let record = SandboxRecord::new(self.id.clone(), Owner::operator(), size);
        catalog.records.blocking().write(|db| sandboxes::add(db, "0", &record)).unwrap();
    }

    pub async fn new() -> (Self, Held) {
        let fleet = Self::empty();
        fleet.hosts[0].archive.begin(vec![fleet.id.clone()], note("created")).await.unwrap();
        let held = fleet.open(0, 0).await;
        (fleet, held)
    }

    pub fn query<T>(&self, work: impl FnOnce(&Sql) -> caisson_model::Result<T>) -> T {
        self.catalog.records.blocking().write_lazily(work).unwrap()
    }

    /// Gives the sandbox to a host in the catalog, and says at what epoch.
    pub fn claim(&self, host: usize) -> u64 {
        let sql = "UPDATE sandboxes SET runtime = $1, epoch = epoch + 1 RETURNING epoch";
        self.query(|db| db.row(sql, &[&host.to_string()])).unwrap()
    }

    pub async fn take(&self, host: usize, gap: Option<Event>) -> Held {
        let epoch = self.claim(host);
        self.hosts[host].archive.load(&self.id, epoch, gap).await.unwrap();
        self.open(host, epoch).await
    }

    pub async fn open(&self, host: usize, epoch: u64) -> Held {
        let journal = self.journal(host);
        journal.reopen().await.unwrap();
        let holder = Holder { runtime: host.to_string(), epoch };
        Held { journal, holder, archive: self.hosts[host].archive.clone() }
    }

    pub fn journal(&self, host: usize) -> Arc<Journal> {
        let Host { folder, database, .. } = &self.hosts[host];
        Journal::new(folder, database.clone(), self.id.clone(), OUTPUT_MIB)
    }

    pub async fn release(&self, held: &Held) {
        held.upload().await;
        held.abandon();
        held.archive.release(&self.id).await.unwrap();
    }

    pub fn segments(&self) -> Vec<String> {
        self.query(|db| segments::list(db, &self.id))
    }

    pub fn last_segment_bytes(&self) -> u64 {
        let last = self.segments().pop().unwrap();
        self.query(|db| caisson_catalog::objects::bytes(db, &last)).unwrap()
    }

    /// Lists a segment with exactly this content, and its key sealed by `keyring`.
    pub async fn add_segment(&self, content: &[u8], keyring: Keyring) {
        let mut catalog = self.catalog.clone();
        catalog.keyring = keyring;
        let store = Arc::new(LocalFileSystem::new_with_prefix(&self.bucket).unwrap());
        let objects = Objects::new(Bucket::over(store), catalog, "other".into(), Duration::ZERO);
        let mut file: File = tempfile::tempfile().unwrap();
        file.write_all(content).and_then(|()| file.rewind()).unwrap();
        let upload = objects.upload(file).await.unwrap();
        self.query(|db| {
            segments::append(db, &self.id, upload.name()).and_then(|_| upload.commit(db))
        });
    }

    pub fn object_file(&self, name: &str) -> PathBuf {
        let mut paths = vec![self.bucket.clone()];
        loop {
            let path = paths.pop().unwrap();
            if path.is_file() && path.to_str().unwrap().ends_with(name) {
                return path;
            }
            paths.extend(fs::read_dir(path).into_iter().flatten().map(|it| it.unwrap().path()));
        }
    }

    /// Waits until each object is a listed segment or is to be deleted.
    pub async fn await_no_leak(&self) {
        let sql = "SELECT count(*) FROM objects
                   WHERE (name IN (SELECT object FROM segments)) = (delete_ms IS NOT NULL)";
        let settled = async {
            while self.query(|db| db.row::<u64>(sql, &[])) != Some(0) {
                for host in &self.hosts {
                    host.objects.tidy().await;
                }
            }
        };
        tokio::time::timeout(Duration::from_secs(60), settled).await.unwrap();
    }
}

impl Held {
    pub async fn upload(&self) {
        self.archive.upload(&self.journal, &self.holder).await.unwrap();
    }

    pub fn abandon(&self) {
        self.journal.abandon(caisson_model::Error::moved());
    }

    pub async fn start(&self) -> Arc<Run> {
        let (id, new) = (CommandId::random().unwrap(), NewCommand::default());
        let record = CommandRecord::new(id, 1, vec!["say \"é\"\n".into()], &new);
        self.journal.start(record, "say".into(), false, |_| Ok(())).await.unwrap()
    }

    /// Adds the next `count` bytes of [`pattern`].
    pub async fn write(&self, run: &Run, stream: usize, count: usize) {
        let bytes = pattern(run.lengths()[stream], count);
        self.journal.append(run, stream, bytes).await.unwrap();
    }

    pub async fn end(&self, run: &Run) {
        let ending = Ending { exit_code: Some(0), ..Ending::default() };
        self.journal.store_end(run, &ending).await.unwrap();
        self.journal.announce_end(run);
    }
}

pub fn note(reason: &str) -> Event {
    Event::note(EventKind::Lifecycle, reason, None)
}

/// Text whose period divides no ring's size by chance.
pub fn pattern(offset: u64, count: usize) -> Vec<u8> {
    const PERIOD: usize = 1009;
    let period: Vec<u8> =
        (0..PERIOD).map(|at| b'0' + u8::try_from(at * at % 73).unwrap()).collect();
    let start = usize::try_from(offset).unwrap() % PERIOD;
    period.repeat(count / PERIOD + 2)[start..start + count].into()
}

pub async fn events(journal: &Journal) -> Vec<Event> {
    let (mut filter, mut all) = (TraceFilter::default(), Vec::new());
    loop {
        let page = journal.trace.list(&filter).await.unwrap();
        all.extend(page.items);
        let Some(next) = page.next else { return all };
        filter.after = next.parse().ok();
    }
}

pub async fn reasons(journal: &Journal) -> Vec<String> {
    events(journal).await.into_iter().filter_map(|event| event.facts.reason).collect()
}

/// A line for each event, command and piece of output. It also checks the output's every byte.
pub async fn everything(journal: &Arc<Journal>) -> Vec<String> {
    let mut lines: Vec<_> = events(journal).await.iter().map(|it| format!("{it:?}")).collect();
    for listed in CommandReader::list(journal, &ListFilter::default()).await.unwrap().items {
        let mut reader = CommandReader::find(journal, listed.id.clone()).await.unwrap();
        lines.push(format!("{listed:?} {:?}", reader.summary().await.unwrap()));
        // Without its run, a reader does not wait for more.
        reader.run = None;
        for offsets in [[0, u64::MAX], [u64::MAX, 0]] {
            let mut output = reader.follow(offsets).await.unwrap();
            while let Some(piece) = output.next().await {
                let piece = piece.unwrap();
                assert!(piece.data == pattern(piece.offset, piece.data.len()), "{}", piece.offset);
                lines.push(format!("{:?} {} {}", piece.stream, piece.offset, piece.data.len()));
            }
        }
    }
    lines
}
