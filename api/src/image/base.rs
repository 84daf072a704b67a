//! An image is booted once for each machine size and processor, and snapshotted. Creating a sandbox
//! restores that.

use std::sync::Arc;
use std::time::Duration;

use caisson_agent_protocol::Request;

use crate::engine::{Engine, detached};
use crate::error::{Code, Result};
use crate::machine::{Machine, Saved, Saving, describe_processor};
use crate::model::Size;
use crate::store::images;
use crate::store::records::{ImageRecord, Stack};
use crate::{assets, id};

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

    /// Restores `base`. If it is damaged, or this host cannot run it, a new one takes its place: a
    /// base holds nothing that a boot does not make again.
    pub async fn restore_base(
        self: &Arc<Self>,
        image: &ImageRecord,
        size: Size,
        base: &Stack,
    ) -> Result<Arc<Machine>> {
        match Machine::start(self, size, base).await {
            Err(error) if matches!(error.code(), Code::Incompatible | Code::Corrupt) => {}
            machine => return machine,
        }
        let key = self.base_key(image, size).await?;
        // Another call may have replaced it already.
        self.store.write(|db| match images::base(db, &key)?.as_ref() == Some(base) {
            true => images::remove_base(db, &key),
            false => Ok(()),
        })?;
        Machine::start(self, size, &self.base(image, size).await?).await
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
        let describe = async || describe_processor(self).await.map(|it| id::digest(it.as_bytes()));
        let processor = self.processor.get_or_try_init(describe).await?;
        let (layers, parts) = (image.stack.disk.join("+"), assets::FINGERPRINT);
        Ok(format!("base/{layers}/{vcpus}/{memory_mib}/{disk_mib}/{host}/{processor}/{parts}"))
    }
}
