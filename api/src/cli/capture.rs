//! `caisson capture`.

use std::path::{Path, PathBuf};

use super::client::sandbox;
use super::{Host, local, progress};
use crate::error::Result;

/// Capture a sandbox's virtual link as pcapng, until interrupted
#[derive(clap::Args)]
#[command(after_help = "Example:\n  caisson capture job | wireshark -k -i -")]
pub(super) struct Capture {
    /// The sandbox's id or name
    sandbox: String,
    /// Where to write it; `-` is stdout
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
}

impl Capture {
    pub async fn perform(self, host: &Host) -> Result<()> {
        local::refuse_terminal(&self.output)?;
        let frames =
            host.daemon()?.download(&format!("{}/capture", sandbox(&self.sandbox))).await?;
        if self.output == Path::new("-") {
            return local::save(frames, &self.output).await;
        }
        let file =
            tokio::fs::File::create(&self.output).await.map_err(local::about(&self.output))?;
        local::pour(progress::counted("capturing", frames), file, &self.output).await
    }
}
