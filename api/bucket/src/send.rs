//! Turns a file into an object.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use caisson_model::Result;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use object_store::PutPayload;
use ring::digest::{SHA256, digest};

use crate::bucket::Bucket;
use crate::format::{self, CHUNK, Format};
use crate::multipart::Multipart;

/// An object of up to this size takes one request.
const PART: u64 = 8 << 20;
/// S3's limit.
const MAX_PARTS: u64 = 10_000;
const PARALLEL_CHUNKS: usize = 4;

/// A file that no longer changes, and the format of its object.
pub(crate) struct Source {
    pub(crate) file: File,
    pub(crate) format: Format,
}

impl Source {
    pub(crate) async fn name(self: &Arc<Self>) -> Result<String> {
        let mut namer = self.format.namer();
        let mut digests = self.each_chunk(|_, _, chunk| Ok(digest(&SHA256, chunk)));
        while let Some(digest) = digests.try_next().await? {
            namer.update(digest.as_ref());
        }
        Ok(hex::encode(namer.sign()))
    }

    pub(crate) async fn send(self: &Arc<Self>, bucket: &Bucket, name: &str) -> Result<()> {
        // Some servers want all parts but the last to be of one size.
        let part_size = PART.max(self.format.max_size().div_ceil(MAX_PARTS));
        let part_size = usize::try_from(part_size).unwrap_or(usize::MAX);
        let (path, mut multipart) = (format::path(name), None);
        let (mut part, mut filled) =
            (vec![Bytes::from(self.format.header())], format::HEADER_BYTES);
        let mut frames = self.each_chunk(Format::frame);
        while let Some(frame) = frames.try_next().await? {
            let mut frame = Bytes::from(frame);
            if filled + frame.len() > part_size {
                part.push(frame.split_to(part_size - filled));
                let multipart = match &mut multipart {
                    Some(begun) => begun,
                    None => multipart.insert(Multipart::begin(bucket, &path).await?),
                };
                multipart.add(PutPayload::from_iter(part.drain(..))).await?;
                filled = 0;
            }
            filled += frame.len();
            part.push(frame);
        }
        let last = PutPayload::from_iter(part);
        let Some(mut multipart) = multipart else { return bucket.put(&path, last).await };
        multipart.add(last).await?;
        multipart.complete().await
    }

    /// What `work` makes of each chunk, in order. It runs on threads that may block.
    fn each_chunk<T: Send + 'static>(
        self: &Arc<Self>,
        work: fn(&Format, u64, &[u8]) -> Result<T>,
    ) -> impl Stream<Item = Result<T>> + Send + Unpin + use<T> {
        let this = self.clone();
        let start = move |number| {
            let this = this.clone();
            tokio::task::spawn_blocking(move || {
                let mut chunk = vec![0; this.format.chunk_length(number)];
                this.file.read_exact_at(&mut chunk, number * CHUNK)?;
                work(&this.format, number, &chunk)
            })
        };
        let outcomes = stream::iter(0..self.format.chunks()).map(start).buffered(PARALLEL_CHUNKS);
        outcomes.map(|outcome| outcome?).boxed()
    }
}
