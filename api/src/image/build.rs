//! Unpacks an image inside a builder sandbox, so that the host never unpacks or mounts one.

use std::sync::Arc;

use bytes::Bytes;
use caisson_agent_protocol::Request;
use caisson_layer::Kind;
use futures_util::{Stream, StreamExt};
use tokio::task::spawn_blocking;

use super::{Progress, size};
use crate::assets;
use crate::engine::{Engine, Hold};
use crate::error::Result;
use crate::machine::{Machine, Saving};
use crate::model::{ImageInfo, ImageState, Size, Time};
use crate::store::images;
use crate::store::records::{ImageRecord, Settings, Stack};

/// The size of the empty file system that the binary carries.
pub(super) const EMPTY_DISK_MIB: u32 = 128;

/// A machine with no network, on whose empty disk layers are unpacked.
pub(super) struct Builder<'a> {
    engine: &'a Engine,
    progress: &'a Progress<'a>,
    machine: Arc<Machine>,
    empty: Stack,
    disk_mib: u32,
    _hold: Hold,
}

/// What is known of an image beside its files.
#[derive(Default)]
pub(super) struct Description {
    pub from: Option<String>,
    pub secret: Option<String>,
    pub digest: String,
    pub settings: Settings,
    pub fingerprint: Option<String>,
}

impl<'a> Builder<'a> {
    pub async fn start(
        engine: &'a Engine,
        progress: &'a Progress<'a>,
        disk_mib: u32,
    ) -> Result<Self> {
        progress.say("starting a builder");
        engine.layers.check_room(0)?;
        let hold = engine.layers.hold(&Stack::default())?;
        let storing = hold.clone();
        let layer = spawn_blocking(move || {
            let raw = zstd::decode_all(assets::EMPTY_DISK_ZST)?;
            storing.store(Kind::Disk, EMPTY_DISK_MIB, |out| {
                Ok(caisson_layer::from_raw(Kind::Disk, &raw, out)?)
            })
        });
        let empty = Stack { disk: vec![layer.await??.id], memory: Vec::new() };
        let machine = Machine::start(engine, Size { disk_mib, ..size::DEFAULT }, &empty).await?;
        Ok(Self { engine, progress, machine, empty, disk_mib, _hold: hold })
    }

    /// Unpacks one layer, a tar that may be compressed, over the earlier ones.
    pub async fn apply(&self, what: &str, layer: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        let mut sent = 0;
        let counted = layer.inspect(|piece| {
            sent += piece.as_ref().map_or(0, Bytes::len);
            self.progress.say(format!("unpacking {what}: {} MiB", sent >> 20));
        });
        self.machine.session()?.upload(&Request::ApplyLayer, counted).await
    }

    /// Makes a folder and its missing parents.
    pub async fn make_folder(&self, path: &str) -> Result<()> {
        self.machine.call(&Request::MakeDir { path: path.into(), user: None }).await.map(drop)
    }

    /// Stores the image if `applied` went well, and ends the builder either way.
    pub async fn finish(self, applied: Result<Description>) -> Result<ImageRecord> {
        let image = async { self.store(applied?).await }.await;
        self.machine.kill().await;
        image
    }

    async fn store(&self, description: Description) -> Result<ImageRecord> {
        let Description { from, secret, digest, settings, fingerprint } = description;
        self.progress.say("saving the disk");
        self.machine.freeze(true).await?;
        let saving = Saving { memory: false, whole: false, resume: false };
        let saved = self.machine.save(self.engine, &self.empty, saving).await?;
        let (owner, name) = self.progress.key.clone();
        let info = ImageInfo {
            name,
            state: ImageState::Ready,
            progress: None,
            from,
            digest: Some(digest),
            bytes: saved.disk_bytes,
            created_at: Some(Time::now()),
        };
        let (stack, disk_mib) = (saved.stack.clone(), self.disk_mib);
        let image = ImageRecord { info, settings, stack, disk_mib, fingerprint, secret };
        self.engine.store.write(|db| images::put(db, &owner, &image))?;
        Ok(image)
    }
}
