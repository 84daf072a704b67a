//! Turns an object back into a file.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use caisson_model::Result;
use object_store::path::Path;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::bucket::Bucket;
use crate::damage::damaged;
use crate::format::{self, CHUNK, Format, HEADER_BYTES};

const RANGE: u64 = 4 << 20;
const PARALLEL_RANGES: usize = 6;
const PARALLEL_CHUNKS: usize = 4;

pub(crate) async fn receive(bucket: &Bucket, name: &str, format: Format, into: File) -> Result<()> {
    let mut reader = Reader::open(bucket, format::path(name), format.max_size()).await?;
    format.check_header(&reader.take(HEADER_BYTES).await?)?;
    let (format, into) = (Arc::new(format), Arc::new(into));
    let mut writing = JoinSet::new();
    for number in 0..format.chunks() {
        let length = Format::body_length(&reader.take(4).await?)?;
        let mut body = reader.take(length).await?;
        if writing.len() >= PARALLEL_CHUNKS
            && let Some(written) = writing.join_next().await
        {
            written??;
        }
        let (format, into) = (format.clone(), into.clone());
        writing.spawn_blocking(move || -> Result<()> {
            into.write_all_at(&format.chunk(number, &mut body)?, number * CHUNK)?;
            if number + 1 == format.chunks() {
                into.set_len(format.length)?;
            }
            Ok(())
        });
    }
    while let Some(written) = writing.join_next().await {
        written??;
    }
    if reader.is_at_end() { Ok(()) } else { Err(damaged("it is too long")) }
}

/// An object's bytes in order, from ranges that are fetched ahead.
struct Reader {
    bucket: Bucket,
    path: Path,
    size: u64,
    /// Where the next range to ask for begins.
    asked: u64,
    fetching: VecDeque<AbortOnDropHandle<Result<Bytes>>>,
    ready: Bytes,
}

impl Reader {
    async fn open(bucket: &Bucket, path: Path, max_size: u64) -> Result<Self> {
        let asked = RANGE.min(max_size);
        let found = bucket.get(&path, 0..asked).await?;
        let (ready, size) = found.ok_or_else(|| damaged("it is missing"))?;
        let (bucket, fetching) = (bucket.clone(), VecDeque::new());
        let mut reader = Self { bucket, path, size, asked, fetching, ready };
        reader.fetch_ahead();
        Ok(reader)
    }

    async fn take(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            if self.ready.is_empty() {
                let next = self.fetching.pop_front().ok_or_else(|| damaged("it is cut short"))?;
                self.ready = next.await??;
                self.fetch_ahead();
            }
            let available = self.ready.len().min(length - bytes.len());
            bytes.extend_from_slice(&self.ready.split_to(available));
        }
        Ok(bytes)
    }

    fn fetch_ahead(&mut self) {
        while self.asked < self.size && self.fetching.len() < PARALLEL_RANGES {
            let range = self.asked..self.size.min(self.asked + RANGE);
            self.asked = range.end;
            let (bucket, path) = (self.bucket.clone(), self.path.clone());
            self.fetching.push_back(AbortOnDropHandle::new(tokio::spawn(async move {
                Ok(bucket.get(&path, range).await?.ok_or_else(|| damaged("it is missing"))?.0)
            })));
        }
    }

    fn is_at_end(&self) -> bool {
        self.ready.is_empty() && self.fetching.is_empty()
    }
}
