//! A sandbox in which an image's steps run, or its server starts. It is a sandbox like any other, so
//! its policy, its budget, its owner's quota and its trace are too.

use std::sync::Arc;

use caisson_catalog::keys::QuotaDelta;
use caisson_catalog::records::{Chains, OwnedPolicy, SandboxRecord, Settings};
use caisson_model::{Error, Result, SandboxId, Size};

use crate::create::{Budgets, Extras, SetUp, Started};
use crate::host::Host;
use crate::resources::detached;
use crate::sandbox::LiveSandbox;
use crate::vm::Vm;

/// The label that tells in a list which image a builder works on.
const LABEL: &str = "caisson.build";

pub struct NewBuilder {
    /// The name of the image that it works on.
    pub image: String,
    pub policy: OwnedPolicy,
    pub disk: Chains,
    pub size: Size,
    pub settings: Settings,
    pub taint_reason: Option<String>,
}

/// Dropping it deletes the sandbox. If this process dies, the next to find the sandbox does.
pub struct BuilderSandbox(pub Arc<LiveSandbox>);

impl BuilderSandbox {
    pub async fn boot(host: &Arc<Host>, new: NewBuilder) -> Result<Self> {
        let (host, OwnedPolicy { owner, policy, expanded }) = (host.clone(), new.policy);
        detached(async move {
            let (resources, id) = (&host.resources, SandboxId::random()?);
            resources.layers.check_room(0).await?;
            resources.check_quota(&owner, QuotaDelta::sandboxes(1, new.size.memory_mib)).await?;
            let reservation = resources.admission.reserve_sandbox()?;
            let _open = resources.enter()?;
            let vm = Vm::start(resources, new.size, &new.disk).await?;

            let mut record = SandboxRecord::new(id.clone(), owner, new.size);
            record.info.labels.insert(LABEL.into(), new.image.clone());
            (record.info.image, record.settings) = (new.image, new.settings);
            (record.policy, record.expanded, record.head) = (policy, expanded, new.disk);
            (record.processor, record.is_builder) = (resources.boot_processor(), true);
            record.taint(new.taint_reason.as_deref());
            let started =
                vec![Started { id, vm: Some(vm), reservation, set_up: SetUp::AfterPolicy }];
            let made = host.add_sandboxes(record, Budgets::default(), Extras::default(), started);
            made.await?.pop().map(Self).ok_or_else(|| Error::internal("no sandbox was made"))
        })
        .await
    }

    /// Returns once the sandbox no longer counts against any limit.
    pub async fn end(self) {
        let _ = self.0.delete().await;
    }
}

impl Drop for BuilderSandbox {
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let sandbox = self.0.clone();
            runtime.spawn(async move { sandbox.delete().await });
        }
    }
}
