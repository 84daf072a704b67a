//! Unpacks an image inside a builder sandbox, so that the host never unpacks or mounts one.

use std::sync::Arc;

use bytes::Bytes;
use caisson_agent_protocol::Request;
use caisson_blobs::{PinGuard, layer_error};
use caisson_catalog::images;
use caisson_catalog::records::{Chains, ImageFields, ImageRecord, Settings};
use caisson_layer::Kind;
use caisson_model::{ImageConfig, Result, Size, Time};
use futures_util::{Stream, StreamExt};
use tokio::task::spawn_blocking;

use super::progress::Progress;
use super::size::{self, EMPTY_DISK_MIB};
use crate::resources::Resources;
use crate::vm::{Saving, Vm};

/// A machine with no network, on whose empty disk layers are unpacked.
pub(super) struct Builder<'a> {
    resources: &'a Resources,
    progress: &'a Progress<'a>,
    machine: Arc<Vm>,
    empty: Chains,
    disk_mib: u32,
    _pin: PinGuard,
}

/// What is known of an image beside its files.
#[derive(Default)]
pub(super) struct Description {
    pub from: Option<String>,
    pub secret: Option<String>,
    pub digest: String,
    pub settings: Settings,
    pub config: Option<ImageConfig>,
    /// What its sandboxes get by default, if that is not the usual.
    pub memory_mib: Option<u32>,
    pub fingerprint: Option<String>,
}

impl<'a> Builder<'a> {
    pub async fn start(
        resources: &'a Resources,
        progress: &'a Progress<'a>,
        disk_mib: u32,
    ) -> Result<Self> {
        progress.say("starting a builder");
        let (empty, pin) = empty_disk(resources).await?;
        let machine = Vm::start(resources, Size { disk_mib, ..size::DEFAULT }, &empty).await?;
        Ok(Self { resources, progress, machine, empty, disk_mib, _pin: pin })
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
        let Description { from, secret, digest, settings, config, memory_mib, fingerprint } =
            description;
        self.progress.say("saving the disk");
        self.machine.freeze(true).await?;
        let saved = self.machine.save(self.resources, &self.empty, Saving::DISK).await?;
        self.resources.upload(&saved.chains).await?;
        let (owner, name) = self.progress.key.clone();
        let info = ImageFields {
            name,
            from,
            digest: Some(digest),
            bytes: saved.disk_bytes,
            created_at: Some(Time::now()),
            config,
            ..ImageFields::default()
        };
        let (chains, disk_mib) = (saved.chains.clone(), self.disk_mib);
        let image = ImageRecord {
            info,
            settings,
            chains,
            disk_mib,
            memory_mib,
            fingerprint,
            secret,
            ..ImageRecord::default()
        };
        self.resources.records().write(move |db| images::put(db, &owner, &image)).await
    }
}

/// A new disk of `EMPTY_DISK_MIB` with nothing on it.
pub async fn empty_disk(resources: &Resources) -> Result<(Chains, PinGuard)> {
    resources.layers.check_room(0).await?;
    let pin = resources.pin(&Chains::default()).await?;
    let storing = pin.clone();
    let layer = spawn_blocking(move || {
        let raw = zstd::decode_all(caisson_assets::EMPTY_DISK_ZST)?;
        storing.store(Kind::Disk, EMPTY_DISK_MIB, |out| {
            caisson_layer_tools::from_raw(Kind::Disk, &raw, out).map_err(layer_error)
        })
    });
    Ok((Chains::of_disk(vec![layer.await??.id]), pin))
}
