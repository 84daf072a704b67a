//! An image is booted once for each machine size and processor, and snapshotted. Creating a sandbox
//! restores that.

use std::sync::Arc;
use std::time::Duration;

use caisson_agent_protocol::Request;
use caisson_catalog::images;
use caisson_catalog::records::{Chains, ImageRecord};
use caisson_model::{Code, Result, Size, digest};

use crate::resources::Resources;
use crate::vm::{Saved, Saving, Vm, describe_processor};

/// Linux reports its free pages two seconds after it boots. Waiting for that keeps them out of
/// the base, and spares each sandbox the work.
const REPORTING: Duration = Duration::from_millis(2500);

pub struct Bases {
    resources: Arc<Resources>,
}

impl Bases {
    pub fn new(resources: Arc<Resources>) -> Arc<Self> {
        Arc::new(Self { resources })
    }

    /// The base snapshot of `image` at this size, made now if there is none.
    pub async fn get(self: &Arc<Self>, image: &ImageRecord, size: Size) -> Result<Chains> {
        let key = self.key(image, size).await?;
        if let Some(base) = self.stored(key.clone()).await? {
            return Ok(base);
        }
        let (bases, image) = (self.clone(), image.clone());
        let make = async move {
            // Callers that need the same base share one boot.
            let _turn = bases.resources.lock(key.clone()).await?;
            if let Some(base) = bases.stored(key.clone()).await? {
                return Ok(base);
            }
            let _pin = bases.resources.pin(&image.chains).await?;
            let booted = bases.warm_up_and_save(size, &image.chains).await?;
            // The second layer holds just the pages which a new sandbox writes first. A VMM maps
            // those before its guest runs.
            let Saved { chains, pin: _pin, .. } =
                bases.warm_up_and_save(size, &booted.chains).await?;
            bases.resources.upload(&chains).await?;
            let records = bases.resources.records();
            records
                .write(move |db| images::put_base(db, &image, &key, &chains).map(|()| chains))
                .await
        };
        self.resources.until_closing(make).await
    }

    /// Restores `base`. If it is damaged, or this host cannot run it, a new one takes its place: a
    /// base holds nothing that a boot does not make again.
    pub async fn restore(
        self: &Arc<Self>,
        image: &ImageRecord,
        size: Size,
        base: &Chains,
    ) -> Result<Arc<Vm>> {
        match Vm::start(&self.resources, size, base).await {
            Err(error) if matches!(error.code(), Code::Incompatible | Code::Corrupt) => {}
            vm => return vm,
        }
        let (key, broken) = (self.key(image, size).await?, Some(base.clone()));
        // Another call may have replaced it already.
        let remove = move |db: &caisson_sql::Sql| {
            images::lock(db)?;
            if images::base(db, &key)? == broken { images::remove_base(db, &key) } else { Ok(()) }
        };
        self.resources.records().write(remove).await?;
        Vm::start(&self.resources, size, &self.get(image, size).await?).await
    }

    async fn stored(&self, key: String) -> Result<Option<Chains>> {
        self.resources.records().read(move |db| images::base(db, &key)).await
    }

    /// Starts `chains`, does what every new sandbox does first, and saves the machine.
    async fn warm_up_and_save(&self, size: Size, chains: &Chains) -> Result<Saved> {
        let (resources, boots) = (&self.resources, chains.memory.is_empty());
        let vm = Vm::start(resources, size, chains).await?;
        let saved = async {
            let name = if boots { "caisson" } else { "warm-up" };
            vm.setup(name, resources.authority.pem(), Vec::new()).await?;
            vm.warm_up().await?;
            if boots {
                tokio::time::sleep(REPORTING).await;
                // What the boot wrote must be on the disk, or each sandbox would write it again.
                vm.freeze(true).await?;
            }
            // Its answer also shows that the agent has finished with the command.
            vm.call(&Request::Thaw).await?;
            vm.save(resources, chains, Saving::ALL).await
        };
        let saved = saved.await;
        vm.kill().await;
        saved
    }

    /// The name of that base snapshot.
    pub async fn key(&self, image: &ImageRecord, size: Size) -> Result<String> {
        let (Size { vcpus, memory_mib, disk_mib }, platform) = (size, self.resources.platform());
        platform.prepare().await?;
        let host = if platform.emulated_status().is_some() { "emulated" } else { "kvm" };
        let processor = digest(describe_processor(&self.resources).await?.as_bytes());
        let (layers, assets) = (image.chains.disk.join("+"), caisson_assets::FINGERPRINT);
        Ok(format!("base/{layers}/{vcpus}/{memory_mib}/{disk_mib}/{host}/{processor}/{assets}"))
    }
}
