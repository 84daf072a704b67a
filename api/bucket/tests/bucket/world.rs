//! A catalog, a bucket, and a host that uses them.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use caisson_bucket::{Bucket, Objects, Upload};
use caisson_catalog::Catalog;
use caisson_folder::Space;
use caisson_keyring::Keyring;
use caisson_model::Result;
use tempfile::TempDir;

pub const MIB: usize = 1 << 20;
pub const GRACE: Duration = Duration::from_secs(60);

pub struct World {
    pub catalog: Catalog,
    pub bucket: Bucket,
    pub objects: Arc<Objects>,
    pub dir: TempDir,
}

impl World {
    /// On SQLite, unless there is the URL of a `database`.
    pub fn new(bucket: Bucket, database: Option<&str>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("key"), "ab".repeat(32)).unwrap();
        let keyring = Keyring::load(&dir.path().join("key")).unwrap();
        let catalog = match database {
            Some(url) => Catalog::connect(url, keyring),
            None => Catalog::open_shared(dir.path(), Space::open(dir.path(), 0).unwrap(), keyring),
        };
        let catalog = catalog.unwrap();
        let objects = Objects::new(bucket.clone(), catalog.clone(), "a".into(), GRACE);
        Self { catalog, bucket, objects, dir }
    }

    pub fn in_folder(folder: &Path) -> Self {
        Self::new(Bucket::open(&format!("file://{}", folder.display())).unwrap(), None)
    }

    pub async fn upload(&self, content: &[u8]) -> Result<Upload> {
        self.objects.upload(file_of(content)).await
    }

    pub async fn commit(&self, upload: Upload) -> Result<String> {
        self.catalog.records.write(move |db| upload.commit(db).map(|()| upload.name().into())).await
    }

    pub async fn store(&self, content: &[u8]) -> String {
        self.commit(self.upload(content).await.unwrap()).await.unwrap()
    }

    pub async fn load(&self, name: &str) -> Result<Vec<u8>> {
        let (mut file, mut content) = (tempfile::tempfile().unwrap(), Vec::new());
        self.objects.download(name, file.try_clone().unwrap()).await?;
        file.read_to_end(&mut content).unwrap();
        Ok(content)
    }

    pub async fn rows(&self) -> Vec<String> {
        self.catalog.records.read(|db| db.rows("SELECT name FROM objects", &[])).await.unwrap()
    }

    pub async fn execute(&self, sql: &'static str) {
        self.catalog.records.write(|db| db.batch(sql)).await.unwrap();
    }

    /// Sizes at the edges of chunks, of ranges and of parts.
    pub async fn check_round_trips(&self) {
        let all = noise(33 * MIB);
        // With this much noise, the object is one byte under, at or over a part.
        let part = 8 * MIB - 16 - 8 * (4 + 16 + 33);
        let near_part = (part - 1..=part + 1).chain([8 * MIB]);
        for length in [0, 1, MIB - 1, MIB, MIB + 1, 4 * MIB, 33 * MIB].into_iter().chain(near_part)
        {
            let name = self.store(&all[..length]).await;
            assert!(self.load(&name).await.unwrap() == all[..length], "{length} bytes");
        }
        let zeros = vec![0; 20 * MIB + 7];
        assert!(self.load(&self.store(&zeros).await).await.unwrap() == zeros);
    }
}

pub fn file_of(content: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(content).unwrap();
    file
}

/// Bytes that do not compress.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    File::open("/dev/urandom").unwrap().read_exact(&mut bytes).unwrap();
    bytes
}

pub fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] });
    all.filter(|path| path.is_file()).collect()
}

pub fn any_file_holds(folder: &Path, needle: &[u8]) -> bool {
    let holds = |bytes: Vec<u8>| memchr::memmem::find(&bytes, needle).is_some();
    files(folder).iter().any(|path| fs::read(path).is_ok_and(holds))
}

pub fn path_of(name: &str) -> String {
    format!("objects/{}/{name}", &name[..2])
}
