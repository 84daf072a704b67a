//! An image is booted once for each machine size, and snapshotted. Creating a sandbox restores that.

use std::sync::Arc;
use std::time::Duration;

use caisson_agent_protocol::Request;

use crate::assets;
use crate::engine::{Engine, detached};
use crate::error::Result;
use crate::machine::{Machine, Saved, Saving};
use crate::model::Size;
use crate::store::images;
use crate::store::records::{ImageRecord, Stack};

/// Linux reports its free pages two seconds after it boots. Waiting for that keeps them out of
/// the base, and spares each sandbox the work.
const REPORTING: Duration = Duration::from_millis(2500);
const FOR_GOOD: Saving = Saving { memory: true, whole: false, resume: false };

impl Engine {
    /// The base snapshot of `image` at this size, made now if there is none.
    pub async fn base(self: &Arc<Self>, image: &ImageRecord, size: Size) -> Result<Stack> {
        let key = self.base_key(image, size).await?;
        if let Some(base) = self.store.read(|db| images::base(db, &key))? {
            return Ok(base);
        }
        let (engine, image) = (self.clone(), image.clone());
        detached(async move {
            let _turn = engine.builds.turns.lock(key.clone()).await;
            if let Some(base) = engine.store.read(|db| images::base(db, &key))? {
                return Ok(base);
            }
            let _hold = engine.layers.hold(&image.stack)?;
            let booted = engine.rehearse_and_save(size, &image.stack).await?;
            // The second layer holds just the pages which a new sandbox writes first. A VMM maps
            // those before its guest runs.
            let base = engine.rehearse_and_save(size, &booted.stack).await?;
            engine.store.write(|db| images::put_base(db, &image, &key, &base.stack))?;
            Ok(base.stack)
        })
        .await
    }

    /// Forgets a base that this host cannot restore, so that the next call boots a new one.
    pub async fn forget_base(&self, image: &ImageRecord, size: Size) -> Result<()> {
        let key = self.base_key(image, size).await?;
        self.store.write(|db| images::remove_base(db, &key))
    }

    /// Starts `stack`, does what every new sandbox does first, and saves the machine.
    async fn rehearse_and_save(&self, size: Size, stack: &Stack) -> Result<Saved> {
        let (machine, boots) = (Machine::start(self, size, stack).await?, stack.memory.is_empty());
        let saved = async {
            let name = if boots { "caisson" } else { "rehearsal" };
            machine.setup(name, self.authority.pem(), Vec::new()).await?;
            machine.rehearse().await?;
            if boots {
                tokio::time::sleep(REPORTING).await;
                // What the boot wrote must be on the disk, or each sandbox would write it again.
                machine.freeze(true).await?;
            }
            // Its answer also shows that the agent has finished with the command.
            machine.call(&Request::Thaw).await?;
            machine.save(self, stack, FOR_GOOD).await
        };
        let saved = saved.await;
        machine.kill().await;
        saved
    }

    async fn base_key(&self, image: &ImageRecord, size: Size) -> Result<String> {
        let Size { vcpus, memory_mib, disk_mib } = size;
        let host = if self.launcher().await?.emulated().is_some() { "emulated" } else { "kvm" };
        let (layers, parts) = (image.stack.disk.join("+"), assets::FINGERPRINT);
        Ok(format!("base/{layers}/{vcpus}/{memory_mib}/{disk_mib}/{host}/{parts}"))
    }
}
