//! An image is booted once for each machine size and processor, and snapshotted. Creating a sandbox
//! restores that base. If the image has a server, the base holds it, running and ready.

use std::sync::Arc;

use caisson_agent_protocol::Request;
use caisson_blobs::PinGuard;
use caisson_catalog::images::{self, BASE};
use caisson_catalog::records::{Attachment, BaseRecord, ImageRecord, OwnedPolicy};
use caisson_model::{Code, Owner, Result, Size, digest};

use crate::builder::{BuilderSandbox, NewBuilder};
use crate::host::Host;
use crate::vm::{Saved, Saving, Vm, describe_processor};

impl Host {
    /// The base snapshot of `image` at this size, made now if there is none.
    pub(crate) async fn base(
        self: &Arc<Self>,
        image: &ImageRecord,
        size: Size,
    ) -> Result<BaseRecord> {
        let key = self.base_key(image, size).await?;
        if let Some(base) = self.stored_base(key.clone()).await? {
            return Ok(base);
        }
        let (host, image) = (self.clone(), image.clone());
        let make = async move {
            // Callers that need the same base share one boot.
            let _turn = host.resources.lock(key.clone()).await?;
            if let Some(base) = host.stored_base(key.clone()).await? {
                return Ok(base);
            }
            let (base, _pin) = host.make_base(&image, size).await?;
            let records = host.resources.records();
            records.write(move |db| images::put_base(db, &image, &key, &base).map(|()| base)).await
        };
        self.resources.until_closing(make).await
    }

    /// Restores the base, and says why it is tainted, if it is. If it is damaged, or this host cannot
    /// run it, a new one takes its place: a base holds nothing that a boot does not make again.
    pub(crate) async fn restore_base(
        self: &Arc<Self>,
        image: &ImageRecord,
        size: Size,
        base: BaseRecord,
        volumes: &[Attachment],
    ) -> Result<(Arc<Vm>, Option<String>)> {
        match Vm::start_with(&self.resources, size, &base.chains, volumes).await {
            Err(error) if matches!(error.code(), Code::Incompatible | Code::Corrupt) => {}
            vm => return Ok((vm?, base.taint_reason)),
        }
        let (key, broken) = (self.base_key(image, size).await?, Some(base));
        // Another call may have replaced it already.
        let remove = move |db: &caisson_sql::Sql| {
            images::lock(db)?;
            if images::base(db, &key)? == broken { images::remove_base(db, &key) } else { Ok(()) }
        };
        self.resources.records().write(remove).await?;
        let base = self.base(image, size).await?;
        Ok((Vm::start_with(&self.resources, size, &base.chains, volumes).await?, base.taint_reason))
    }

    /// The name of that base snapshot.
    pub(crate) async fn base_key(&self, image: &ImageRecord, size: Size) -> Result<String> {
        let (Size { vcpus, memory_mib, disk_mib }, platform) = (size, self.resources.platform());
        platform.prepare().await?;
        let host = if platform.emulated_status().is_some() { "emulated" } else { "kvm" };
        let processor = digest(describe_processor(&self.resources).await?.as_bytes());
        let (layers, assets) = (image.chains.disk.join("+"), caisson_assets::FINGERPRINT);
        let key =
            format!("{BASE}{layers}/{vcpus}/{memory_mib}/{disk_mib}/{host}/{processor}/{assets}");
        if image.settings.server.is_none() {
            return Ok(key);
        }
        let server = (&image.settings, &image.server_policy, &image.taint_reason);
        Ok(format!("{key}/{}", digest(&serde_json::to_vec(&server)?)))
    }

    /// A new base, which no record names yet.
    pub(crate) async fn make_base(
        self: &Arc<Self>,
        image: &ImageRecord,
        size: Size,
    ) -> Result<(BaseRecord, PinGuard)> {
        let _pin = self.resources.pin(&image.chains).await?;
        let (Saved { chains, pin, .. }, taint_reason) = if image.settings.server.is_some() {
            (self.serve_and_save(image, size).await).map_err(|error| {
                error.during(format_args!("cannot start the server of image {}", image.info.name))
            })?
        } else {
            let resources = &self.resources;
            let booted = self.warm_up_and_save(Vm::start(resources, size, &image.chains).await?);
            let booted = booted.await?;
            // The second layer holds just the pages which a new sandbox writes first, and the third
            // run shows which it reads. A VMM maps both before its guest runs.
            let warm = self.warm_up_and_save(Vm::start(resources, size, &booted.chains).await?);
            let warm = warm.await?;
            let learning = Vm::start_learning(resources, size, &warm.chains).await?;
            (self.warm_up_and_save(learning).await?, None)
        };
        self.resources.upload(&chains).await?;
        Ok((BaseRecord { chains, taint_reason }, pin))
    }

    async fn stored_base(&self, key: String) -> Result<Option<BaseRecord>> {
        self.resources.records().read(move |db| images::base(db, &key)).await
    }

    /// Does what every new sandbox does first, and saves and ends the machine.
    async fn warm_up_and_save(&self, vm: Arc<Vm>) -> Result<Saved> {
        let (resources, chains) = (&self.resources, &vm.mapped);
        let boots = chains.memory.is_empty();
        let saved = async {
            // A name that differs from the last, as each sandbox's does.
            let name = format!("caisson-{}", chains.memory.len());
            vm.setup(&name, resources.authority.pem(), Vec::new()).await?;
            vm.warm_up().await?;
            if boots {
                vm.call(&Request::ReportFreePages).await?;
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

    /// Saves a sandbox whose server is ready, with the server frozen, as a fork's processes are.
    async fn serve_and_save(
        self: &Arc<Self>,
        image: &ImageRecord,
        size: Size,
    ) -> Result<(Saved, Option<String>)> {
        let closed = || OwnedPolicy::closed(Owner::operator());
        let new = NewBuilder {
            image: image.info.name.clone(),
            policy: image.server_policy.clone().unwrap_or_else(closed),
            disk: image.chains.clone(),
            size,
            settings: image.settings.clone(),
            taint_reason: image.taint_reason.clone(),
        };
        let builder = BuilderSandbox::boot(self, new).await?;
        let saved = async {
            builder.0.start_server().await?;
            // What the server wrote must be on the disk, or each sandbox would write it again.
            let (mut session, access) = builder.0.session(false).await?;
            session.call(&Request::Flush).await?;
            session.call(&Request::ReportFreePages).await?;
            drop((session, access));
            builder.0.save_for_fork().await
        };
        let saved = saved.await;
        builder.end().await;
        saved.map(|(saved, record)| (saved, record.info.taint_reason.clone()))
    }
}
