//! An object that is sent in parts, several at a time. If it is dropped unfinished, it is aborted.

use std::collections::VecDeque;
use std::time::Duration;

use caisson_model::{Error, Result};
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use crate::bucket::{Bucket, unless_missing};

const PARALLEL_PARTS: usize = 3;
/// The pauses between them double from a second, so they span about half an hour.
const ABORT_ATTEMPTS: u32 = 11;

pub(crate) struct Multipart {
    bucket: Bucket,
    /// `None` once it is complete.
    upload: Option<Box<dyn MultipartUpload>>,
    sending: VecDeque<AbortOnDropHandle<Result<()>>>,
}

impl Multipart {
    pub(crate) async fn begin(bucket: &Bucket, path: &Path) -> Result<Self> {
        let upload = Some(bucket.request(bucket.store().put_multipart(path)).await?);
        Ok(Self { bucket: bucket.clone(), upload, sending: VecDeque::new() })
    }

    pub(crate) async fn add(&mut self, part: PutPayload) -> Result<()> {
        self.wait_until_sending(PARALLEL_PARTS - 1).await?;
        let (bucket, request) = (self.bucket.clone(), self.upload()?.put_part(part));
        let sent = tokio::spawn(async move { bucket.request(request).await });
        self.sending.push_back(AbortOnDropHandle::new(sent));
        Ok(())
    }

    pub(crate) async fn complete(mut self) -> Result<()> {
        self.wait_until_sending(0).await?;
        self.bucket.clone().request(self.upload()?.complete()).await?;
        self.upload = None;
        Ok(())
    }

    async fn wait_until_sending(&mut self, at_most: usize) -> Result<()> {
        while self.sending.len() > at_most
            && let Some(oldest) = self.sending.pop_front()
        {
            oldest.await??;
        }
        Ok(())
    }

    fn upload(&mut self) -> Result<&mut Box<dyn MultipartUpload>> {
        self.upload.as_mut().ok_or_else(|| Error::internal("the upload is complete"))
    }
}

impl Drop for Multipart {
    fn drop(&mut self) {
        self.sending.clear();
        if let (Some(upload), Ok(runtime)) = (self.upload.take(), Handle::try_current()) {
            runtime.spawn(abort(self.bucket.clone(), upload));
        }
    }
}

/// The usual reason for an abort is that the bucket is away, so this waits for it to come back.
async fn abort(bucket: Bucket, mut upload: Box<dyn MultipartUpload>) {
    for attempt in 0..ABORT_ATTEMPTS {
        if bucket.request(async { unless_missing(upload.abort().await) }).await.is_ok() {
            return;
        }
        tokio::time::sleep(Duration::from_secs(1 << attempt)).await;
    }
    tracing::warn!(bucket = bucket.url(), "cannot abort a multipart upload");
}
