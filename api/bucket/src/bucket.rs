//! One bucket, and the requests to it. Each fails soon if the bucket is away, and may take long if
//! it is only slow.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use caisson_model::{Code, Error, Result};
use futures_util::{StreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutPayload};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::s3;

/// The object that says whose bucket this is.
pub(crate) const MARKER: &str = "caisson-fleet";

/// After this long without any answer, a waiting call asks for the marker.
const QUIET: Duration = Duration::from_secs(2);
/// A bucket that does not answer that in this time is away.
const PROBE_TIMEOUT: Duration = Duration::from_secs(6);
/// No request takes longer, even if the bucket answers others.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Debug, Clone)]
pub struct Bucket(Arc<Shared>);

struct Shared {
    store: Arc<dyn ObjectStore>,
    url: String,
    address: Option<(String, u16)>,
    last_answer: Mutex<Instant>,
    has_marker: AtomicBool,
}

impl Bucket {
    /// `s3://bucket/prefix`, with this process's `AWS_` variables, or `file:///folder`. This makes
    /// no request.
    pub fn open(url: &str) -> Result<Self> {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self::open_with(url, std::env::vars_os().filter_map(text))
    }

    /// The same, with these variables alone.
    pub fn open_with(
        url: &str,
        variables: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self> {
        let url = url.trim();
        let named = |error: Error| error.during(format_args!("the bucket {url}"));
        if let Some(folder) = url.strip_prefix("file://").filter(|it| it.starts_with('/')) {
            let store = LocalFileSystem::new_with_prefix(folder).map_err(Error::invalid);
            return Ok(Self::new(Arc::new(store.map_err(named)?.with_fsync(true)), url, None));
        }
        let rest = url.strip_prefix("s3://").unwrap_or_default();
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if name.is_empty()
            || !name.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it))
        {
            // Such a URL may hold a password, so it is not shown.
            return Err(Error::invalid("the bucket must be s3://BUCKET/PREFIX or file:///FOLDER"));
        }
        let prefix = Path::parse(prefix).map_err(Error::invalid).map_err(named)?;
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        let (client, address) = s3::client(name, variables).map_err(named)?;
        Ok(Self::new(Arc::new(PrefixStore::new(client, prefix)), url, Some(address)))
    }

    /// A bucket in any store, for tests.
    pub fn over(store: Arc<dyn ObjectStore>) -> Self {
        let url = store.to_string();
        Self::new(store, &url, None)
    }

    fn new(store: Arc<dyn ObjectStore>, url: &str, address: Option<(String, u16)>) -> Self {
        let (last_answer, has_marker) = (Mutex::new(Instant::now()), AtomicBool::new(false));
        Self(Arc::new(Shared { store, url: url.into(), address, last_answer, has_marker }))
    }

    /// The host and port of its server, which no guest may reach.
    pub fn address(&self) -> Option<(String, u16)> {
        self.0.address.clone()
    }

    pub(crate) fn url(&self) -> &str {
        &self.0.url
    }

    pub(crate) fn store(&self) -> &dyn ObjectStore {
        &*self.0.store
    }

    pub(crate) fn note_marker(&self) {
        self.0.has_marker.store(true, Ordering::Relaxed);
    }

    pub(crate) async fn put(&self, path: &Path, payload: PutPayload) -> Result<()> {
        self.request(self.store().put(path, payload)).await.map(drop)
    }

    /// As much of `range` as the object has, and its size. `None` if it is missing.
    pub(crate) async fn get(&self, path: &Path, range: Range<u64>) -> Result<Option<(Bytes, u64)>> {
        let read = async {
            let options = GetOptions::new().with_range(Some(range.clone()));
            match self.store().get_opts(path, options).await {
                Ok(found) => {
                    let size = found.meta.size;
                    Ok((found.bytes().await?, size))
                }
                Err(error) if is_missing(&error) => Err(error),
                // A range past the end has no error of its own.
                Err(error) => match self.store().head(path).await {
                    Ok(meta) if meta.size <= range.start => Ok((Bytes::new(), meta.size)),
                    _ => Err(error),
                },
            }
        };
        let found = self.request(async { unless_missing(read.await) }).await?;
        if found.is_none() {
            self.check_still_there().await?;
        }
        Ok(found)
    }

    /// Deletes them all. One that is missing counts as deleted.
    pub(crate) async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let mut outcomes = self.store().delete_stream(stream::iter(paths).map(Ok).boxed());
        let mut any_missing = false;
        while let Some(deleted) =
            self.request(async { outcomes.next().await.map(unless_missing).transpose() }).await?
        {
            any_missing |= deleted.is_none();
        }
        if any_missing { self.check_still_there().await } else { Ok(()) }
    }

    /// A share that is not mounted, or a bucket that is gone, calls every object missing.
    async fn check_still_there(&self) -> Result<()> {
        if !self.0.has_marker.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.request(self.store().head(&MARKER.into())).await.map(drop)
    }

    pub(crate) async fn request<T>(
        &self,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        let answer = self.unless_away(timeout(REQUEST_TIMEOUT, request)).await?;
        let value = answer.map_err(|_| self.silent())?.map_err(|error| self.failed(error))?;
        *self.0.last_answer.lock() = Instant::now();
        Ok(value)
    }

    /// Waits for `work` as long as the bucket answers anyone.
    pub(crate) async fn unless_away<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            value = work => Ok(value),
            error = self.until_away() => Err(error),
        }
    }

    async fn until_away(&self) -> Error {
        let last_answer = || *self.0.last_answer.lock();
        loop {
            let began = Instant::now();
            sleep(QUIET).await;
            if last_answer() > began {
                continue;
            }
            let probe = timeout(PROBE_TIMEOUT, self.store().head(&MARKER.into())).await;
            match probe.map(unless_missing) {
                Ok(Ok(_)) => *self.0.last_answer.lock() = Instant::now(),
                _ if last_answer() > began => {}
                Ok(Err(error)) => return self.failed(error),
                Err(_) => return self.silent(),
            }
        }
    }

    fn silent(&self) -> Error {
        Error::new(Code::Unavailable, format!("the bucket {} does not answer", self.url()))
    }

    fn failed(&self, error: object_store::Error) -> Error {
        Error::new(Code::Unavailable, error)
            .during(format_args!("the bucket {} failed", self.url()))
    }
}

impl std::fmt::Debug for Shared {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.url)
    }
}

fn is_missing(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::NotFound { .. })
}

pub(crate) fn unless_missing<T>(
    outcome: object_store::Result<T>,
) -> object_store::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if is_missing(&error) { Ok(None) } else { Err(error) })
}
