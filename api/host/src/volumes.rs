//! Makes volumes, and finds those that a new sandbox asks for.

use std::ops::RangeInclusive;

use caisson_blobs::{PinGuard, layer_error};
use caisson_catalog::keys::QuotaDelta;
use caisson_catalog::records::{Attachment, Chains, VolumeRecord};
use caisson_catalog::replies::{self, Receipt};
use caisson_catalog::volumes;
use caisson_layer::Kind;
use caisson_model::text::clip;
use caisson_model::{
    Error, NewVolume, Owner, Result, Time, VolumeId, VolumeInfo, VolumeMount, check_labels,
    check_name, check_volumes,
};
use caisson_sql::{Sql, name_taken};
use tokio::task::spawn_blocking;

use crate::resources::Resources;
use crate::sandbox::MAX_TAINT_REASON;

/// The least is the size of the smaller empty file system that the binary embeds.
const SIZE_MIB: RangeInclusive<u32> = 16..=1 << 20;
const DEFAULT_MIB: u32 = 1024;
/// The size of the larger one.
const LARGE_MIB: u32 = 128;

/// The volumes of a sandbox that has no record yet.
#[derive(Default)]
pub(crate) struct Found {
    pub attachments: Vec<Attachment>,
    pub taint_reason: Option<String>,
    _pin: Option<PinGuard>,
}

/// A new volume is an empty file system, which its first writer grows.
pub async fn create(
    resources: &Resources,
    owner: Owner,
    NewVolume { name, size_mib, labels }: NewVolume,
    receipt: Option<Receipt>,
) -> Result<VolumeInfo> {
    check_name("a volume", &name).and(check_labels(&labels))?;
    let size_mib = size_mib.unwrap_or(DEFAULT_MIB);
    if !SIZE_MIB.contains(&size_mib) {
        let (min, max) = SIZE_MIB.into_inner();
        return Err(Error::invalid(format!("`size_mib` must be {min} to {max}, not {size_mib}")));
    }
    let (whose, wanted) = (owner.clone(), name.clone());
    if resources.records().read(move |db| volumes::named(db, &whose, &wanted)).await?.is_some() {
        return Err(name_taken(&name));
    }
    resources.check_quota(&owner, QuotaDelta::volume(size_mib)).await?;
    resources.layers.check_room(0).await?;

    let pin = resources.pin(&Chains::default()).await?;
    let storing = pin.clone();
    let store = move || {
        let raw = zstd::decode_all(match size_mib {
            LARGE_MIB.. => caisson_assets::EMPTY_DISK_ZST,
            _ => caisson_assets::SMALL_DISK_ZST,
        })?;
        storing.store(Kind::Disk, size_mib, |out| {
            caisson_layer_tools::from_raw(Kind::Disk, &raw, out).map_err(layer_error)
        })
    };
    let layers = vec![spawn_blocking(store).await??.id];
    resources.layers.upload(layers.clone()).await?;
    let record = VolumeRecord {
        id: VolumeId::random()?,
        name,
        size_mib,
        labels,
        layers,
        taint_reason: None,
        created_at: Time::now(),
        committed_at: None,
    };
    let add = move |db: &Sql| {
        volumes::add(db, &owner, &record)?;
        replies::put_made(db, &receipt, &[&record.name])?;
        volumes::describe(db, &owner, record)
    };
    resources.records().write(add).await
}

/// `owner`'s volumes of these names as of their last commits, if they are free and intact.
pub(crate) async fn find(
    resources: &Resources,
    owner: &Owner,
    wanted: Vec<VolumeMount>,
) -> Result<Found> {
    if wanted.is_empty() {
        return Ok(Found::default());
    }
    check_volumes(&wanted)?;
    let owner = owner.clone();
    let read = move |db: &Sql| {
        let mut found = Found::default();
        for mount in wanted {
            let volume = volumes::find(db, &owner, &mount.name)?;
            let attachment = volume.attach(mount);
            volumes::check_free(db, &attachment)?;
            found.attachments.push(attachment);
            let reason = volume.taint_reason.map(|why| format!("volume {}: {why}", volume.name));
            found.taint_reason = found.taint_reason.or(reason.map(|it| clip(it, MAX_TAINT_REASON)));
        }
        Ok(found)
    };
    let found = resources.records().read(read).await?;
    let _pin = Some(resources.pin(&Attachment::all_layers(&found.attachments)).await?);
    for Attachment { name, layers, .. } in &found.attachments {
        let opened = resources.layers.open(&Chains::of_disk(layers.clone())).await;
        opened.map_err(|error| error.during(format_args!("volume {name:?}")))?;
    }
    Ok(Found { _pin, ..found })
}
