//! A volume, mounted for one call. The host never reads a file system itself, so a guest does: the
//! volume's writer, or else a sandbox that lives as long as the call.

use caisson_model::text::{clip, printable};
use caisson_model::{Error, NewCommand, NewSandbox, Result, VolumeMount};
use caisson_service::{Caisson, Files, Sandbox};
use tokio::sync::OwnedMutexGuard;

use crate::front::Front;
use crate::guest::join;

/// If the daemon dies during a call, its sandbox ends after this.
const TTL_SECONDS: u64 = 3600;
const COMMAND_SECONDS: u64 = 60;

pub(super) struct Mounted {
    pub files: Files,
    root: String,
    /// Held until a sandbox that was made for this call has gone.
    turn: Option<OwnedMutexGuard<()>>,
}

impl Mounted {
    pub async fn turn(front: &Front, caisson: &Caisson, name: &str) -> OwnedMutexGuard<()> {
        front.volume_turns.lock(format!("{}/{name}", caisson.owner())).await
    }

    pub async fn open(front: &Front, caisson: &Caisson, name: &str, writes: bool) -> Result<Self> {
        let turn = Self::turn(front, caisson, name).await;
        if let Some(writer) = caisson.volume(name).await?.writer {
            let sandbox = caisson.sandbox(&writer).await?;
            let mount = sandbox.info().await?.volumes.into_iter().find(|it| it.name == name);
            let root = mount.ok_or_else(|| Error::not_found("volume", name))?.path;
            return Ok(Self { files: sandbox.files(None), root, turn: None });
        }
        let mount = VolumeMount { name: name.into(), path: "/volume".into(), read_only: !writes };
        let (caisson, root) = (caisson.clone(), mount.path.clone());
        let new = NewSandbox {
            volumes: vec![mount],
            ttl_seconds: Some(TTL_SECONDS),
            ..NewSandbox::default()
        };
        // If the caller has gone by then, dropping the outcome deletes the sandbox.
        let open = async move {
            Ok(Self { files: caisson.create(new).await?.files(None), root, turn: Some(turn) })
        };
        tokio::spawn(open).await?
    }

    /// Where a path of the volume is in the guest.
    pub fn path(&self, inside: &str) -> String {
        join("/", &format!("{}{}", self.root, join("/", inside)))
    }

    pub async fn run(&self, argv: &[&str]) -> Result<()> {
        let (user, timeout_seconds) = (Some("0".into()), Some(COMMAND_SECONDS));
        let command =
            NewCommand { user, timeout_seconds, ..NewCommand::argv(argv.iter().copied()) };
        match self.files.sandbox.run(command).await? {
            ran if ran.exit_code == Some(0) => Ok(()),
            ran => Err(Error::invalid(printable(&clip(ran.stderr.trim().into(), 1024)))),
        }
    }

    /// Commits what was written, unless the volume's writer will.
    pub async fn close(mut self) -> Result<()> {
        match self.turn.take() {
            Some(turn) => tokio::spawn(end(self.files.sandbox.clone(), turn, true)).await?,
            None => Ok(()),
        }
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        if let Some((turn, runtime)) =
            self.turn.take().zip(tokio::runtime::Handle::try_current().ok())
        {
            runtime.spawn(end(self.files.sandbox.clone(), turn, false));
        }
    }
}

async fn end(sandbox: Sandbox, _turn: OwnedMutexGuard<()>, commits: bool) -> Result<()> {
    let deleted = if commits { sandbox.delete().await } else { sandbox.discard().await };
    if deleted.is_err() {
        let _ = sandbox.discard().await;
    }
    let _ = sandbox.purge().await;
    deleted
}
