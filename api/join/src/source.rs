//! A single host's folder, which this process has to itself.

use std::path::PathBuf;
use std::sync::Arc;

use caisson_catalog::transfer::Contents;
use caisson_catalog::{Catalog, sandboxes};
use caisson_egress::Authority;
use caisson_folder::Folder;
use caisson_journal::lose_all;
use caisson_keyring::Keyring;
use caisson_launch::{Accel, JailConfig};
use caisson_machine::{Local, Platform};
use caisson_model::{Code, Error, Limits, Result};
use tokio::task::spawn_blocking;

use crate::barrier::{Attempt, Barrier};

pub struct Settings {
    pub data_dir: PathBuf,
    /// What the folder is sealed with.
    pub keyring: Keyring,
    pub limits: Limits,
    /// Takes the place of this computer's VMMs.
    pub platform: Option<Arc<dyn Platform>>,
}

pub struct Source {
    // It goes first, while the folder is still locked.
    pub(crate) barrier: Barrier,
    pub(crate) folder: Arc<Folder>,
    pub(crate) settings: Settings,
    pub(crate) earlier: Option<Attempt>,
}

impl Source {
    /// Refuses a folder that is in use. None if it is a fleet's already.
    pub async fn claim(settings: Settings) -> Result<Option<Arc<Self>>> {
        spawn_blocking(|| Self::claim_blocking(settings)).await?
    }

    fn claim_blocking(settings: Settings) -> Result<Option<Arc<Self>>> {
        let (root, shown) = (&settings.data_dir, settings.data_dir.display());
        if !Folder::joining(root).metadata().is_ok_and(|file| file.len() > 0) {
            match (root.join("caisson.db").try_exists()?, Folder::is_fleets(root)) {
                (true, false) => {}
                (false, true) => return Ok(None),
                (false, false) => {
                    let message = format!(
                        "{shown} holds no single host's records; give that host's --data-dir. A \
                         new host needs only `caisson serve`"
                    );
                    return Err(Error::new(Code::NotFound, message));
                }
                (true, true) => {
                    return Err(Error::conflict(format!(
                        "{shown} holds both a single host's caisson.db and a fleet host's \
                         journal.db; restore the single host's files to a folder of their own"
                    )));
                }
            }
        }
        let (folder, _opening) = Folder::open(root.clone(), true, settings.limits.free_disk_mib)?;
        if folder.has_other_users()? {
            return Err(Error::conflict(format!(
                "another process, such as `caisson run` or `caisson mcp`, is using {shown}; let it \
                 end, and join again"
            )));
        }
        let (barrier, earlier) = Barrier::lock(&folder)?;
        Ok(Some(Arc::new(Self { barrier, folder: folder.into(), settings, earlier })))
    }

    /// What it holds, unless a VMM still runs. This changes nothing, and blocks.
    pub(crate) fn peek(&self) -> Result<Contents> {
        let contents = Contents::peek(&self.folder, &self.settings.keyring)?;
        let platform = self.settings.platform.clone().unwrap_or_else(|| {
            Arc::new(Local::new(self.folder.clone(), Accel::default(), JailConfig::default(), None))
        });
        let mut machines = platform.left_running()?;
        machines.retain(|id| platform.adopt(id, None).is_some());
        let describe = |machine: &str| {
            let sandbox = contents.sandboxes.iter().find(|it| it.record.contains(machine));
            sandbox.map_or(format!("  machine {machine}"), |it| format!("  sandbox {}", it.shown()))
        };
        let running: Vec<_> = machines.iter().map(|id| describe(id)).collect();
        if running.is_empty() {
            return Ok(contents);
        }
        Err(Error::conflict(format!(
            "nothing was moved, as these still run; start `caisson serve` without [fleet], suspend \
             or delete each, stop it, and join again\n{}",
            running.join("\n")
        )))
    }

    /// Upgrades and tidies it as a daemon's start does, and gives its CA too. This blocks.
    pub(crate) fn open(&self) -> Result<(Catalog, String)> {
        let catalog = Catalog::open(&self.folder, self.settings.keyring.clone())?;
        let authority = Authority::open(self.folder.root(), &catalog.keyring);
        let authority = authority.map_err(Error::invalid)?.to_text();
        let retention = self.settings.limits.retention_seconds.min(u32::MAX.into());
        let dead = self.folder.dead_runtimes()?;
        catalog.records.blocking().write(|db| {
            for runtime in &dead {
                for row in sandboxes::live(db, runtime)? {
                    lose_all(db, &row.id, "the sandbox was deleted")?;
                    sandboxes::mark_deleted(db, &row.id)?;
                }
            }
            sandboxes::set_missing_retention(db, retention, None)
        })?;
        Ok((catalog, authority))
    }
}
