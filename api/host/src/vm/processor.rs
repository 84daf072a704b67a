//! The processor that this host gives to guests, and what to do where it falls short.

use caisson_model::{Code, Error, Result, Size};
use caisson_vmm_protocol::{Order, Outcome};

use crate::resources::Resources;

/// The processor that a guest gets when it boots here.
pub async fn describe_processor(resources: &Resources) -> Result<&String> {
    resources.processor.get_or_try_init(|| ask(resources)).await
}

/// The VMM that is asked runs no guest.
async fn ask(resources: &Resources) -> Result<String> {
    let size = Size { vcpus: 1, memory_mib: 0, disk_mib: 0 };
    let (machine, _) = resources.machines.spawn(size, false).await?;
    let outcome = machine.order(Order::DescribeProcessor(resources.config.cpu_model)).await;
    machine.kill().await;
    let unavailable = |error| Error::new(Code::Unavailable, error);
    match outcome {
        Ok(Outcome::Processor(description)) => Ok(description),
        Ok(_) => Err(unavailable(Error::internal("a VMM did not describe the processor"))),
        Err(error) if error.code() == Code::Incompatible => Err(lacks_model(error)),
        Err(error) => Err(unavailable(error.during("a VMM did not describe the processor"))),
    }
}

pub(super) fn lacks_model(cause: Error) -> Error {
    let message =
        format!("`cpu_model` cannot be given here: {cause}; set a lower level, or `host`");
    Error::new(Code::Unavailable, cause).reworded(message)
}

pub(super) fn cannot_restore(cause: Error) -> Error {
    let message = format!(
        "the saved memory cannot run on this host: {cause}; to boot the disk alone, resume or \
         create with `disk_only` (--disk-only)"
    );
    cause.reworded(message)
}
