//! Reads the files of a saved state.

use caisson_agent_protocol::{Entry, Request};
use caisson_catalog::records::Chains;
use caisson_model::{ByteStream, Result, Size};

use crate::resources::Resources;
use crate::vm::TempVm;

/// Every file.
pub async fn manifest(resources: &Resources, (chains, size): (Chains, Size)) -> Result<Vec<Entry>> {
    TempVm::manifest(resources, &chains, size).await
}

pub async fn download(
    resources: &Resources,
    (chains, size): (Chains, Size),
    path: String,
) -> Result<ByteStream> {
    let reader = TempVm::start(resources, &chains, size).await?;
    let mut session = reader.vm.session()?;
    session.entry(&Request::ReadFile { path }).await?;
    Ok(session.download(reader))
}
