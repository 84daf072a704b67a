//! Finds out what this computer gives, for `caisson doctor`.

use std::path::PathBuf;

use caisson_launch::{JailLayer, LaunchError};
use caisson_model::{Code, Error, NewCommand, NewSandbox, Result};

use crate::caisson::Caisson;

/// One layer of the jail.
pub struct Layer {
    pub name: String,
    pub active: bool,
    /// What it does, or why it is missing.
    pub detail: String,
}

/// Has the VMM run a few guest instructions. The error ends with its remedy.
pub async fn kvm() -> Result<()> {
    caisson_launch::probe_kvm(&caisson_assets::programs()?).await.map_err(|error| match &error {
        LaunchError::NoKvm(fault) => {
            let message = format!("{}; {}", fault.cause, fault.remedy);
            Error::new(Code::Unavailable, error).reworded(message)
        }
        _ => Error::new(Code::Unavailable, error),
    })
}

pub fn qemu() -> Result<PathBuf> {
    caisson_launch::find_qemu().map_err(|error| Error::new(Code::Unavailable, error))
}

/// The outermost jail in which `caisson` has run a guest, or else the one that this host gives.
pub fn jail(caisson: Option<&Caisson>) -> Result<Vec<Layer>> {
    let used = caisson.and_then(|caisson| caisson.host().resources.platform().jail());
    let layers = used.map_or_else(caisson_launch::probe_jail, Ok).map_err(Error::internal)?;
    let describe =
        |JailLayer { name, active, detail }| Layer { name: name.to_string(), active, detail };
    Ok(layers.into_iter().map(describe).collect())
}

/// The data folder, if it has room.
pub async fn data_folder(caisson: &Caisson) -> Result<PathBuf> {
    let resources = &caisson.host().resources;
    resources.layers.check_room(0).await.map(|()| resources.folder.root().into())
}

/// Does what a user's first task does, and gives the name of the guest's kernel.
pub async fn guest(caisson: &Caisson) -> Result<String> {
    caisson.host().resources.platform().prepare().await?;
    caisson.host().try_boot().await?;
    let sandbox = caisson.create(NewSandbox::default()).await?;
    let ran = sandbox.run(NewCommand::argv(["uname", "-sr"])).await;
    sandbox.delete().await?;
    match ran? {
        ran if ran.exit_code == Some(0) => Ok(ran.stdout.trim().into()),
        ran => Err(Error::new(Code::SandboxFailed, format!("uname failed in it: {}", ran.stderr))),
    }
}
