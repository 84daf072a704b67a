//! The processor that this host gives to guests, and what to do where it falls short.

use std::sync::Weak;

use caisson_launch::Spawn;
use caisson_vmm_protocol::{Order, Outcome};

use super::Link;
use crate::engine::Engine;
use crate::error::{Code, Error, Result};

/// Asks a VMM which processor a guest gets when it boots here. That VMM runs no guest.
pub(crate) async fn describe_processor(engine: &Engine) -> Result<String> {
    let spawn = Spawn {
        scratch_dir: engine.folder.run(),
        listener: None,
        memory_mib: 0,
        disk_mib: 0,
        vcpus: 1,
        cpu_percent: None,
    };
    let spawned = engine.launcher().await?.spawn(spawn).await;
    let (socket, process) = spawned.map_err(|error| Error::new(Code::Unavailable, error))?;
    let link = Link::open(socket, Weak::new())?;
    let order = link.order(Order::DescribeProcessor(engine.config.cpu_model), Vec::new());
    let outcome = tokio::time::timeout(engine.patience(), order).await;
    process.kill().await;
    match outcome {
        Ok(Ok(Outcome::Processor(description))) => Ok(description),
        Ok(Err(error)) if error.code() == Code::Incompatible => Err(lacks_model(&error)),
        Ok(Err(error)) if error.code() != Code::SandboxFailed => {
            Err(Error::new(Code::Unavailable, error))
        }
        _ => {
            let message = format!("a VMM did not describe the processor: {}", process.wait().await);
            Err(Error::new(Code::Unavailable, message))
        }
    }
}

pub(super) fn lacks_model(cause: &Error) -> Error {
    let message =
        format!("`cpu_model` cannot be given here: {cause}; set a lower level, or `host`");
    Error::new(Code::Unavailable, message)
}

pub(super) fn cannot_restore(cause: &Error) -> Error {
    let message = format!(
        "the saved memory cannot run on this host: {cause}; to boot the disk alone, resume or \
         create with `disk_only` (--disk-only)"
    );
    Error::new(Code::Incompatible, message)
}
