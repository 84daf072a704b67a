//! `caisson capture`.

use std::fs::{File, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use caisson_model::Result;

use crate::host::Host;
use crate::{ids, local, progress};

/// Capture a sandbox's virtual link as pcapng, until interrupted
#[derive(clap::Args)]
#[command(after_help = "Example:\n  caisson capture job | wireshark -k -i -")]
pub(crate) struct Capture {
    /// The sandbox's id or name
    sandbox: String,
    /// Where to write it; `-` is stdout
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
}

impl Capture {
    pub async fn perform(self, host: &Host) -> Result<()> {
        local::refuse_terminal(&self.output)?;
        let client = host.daemon()?;
        let frames =
            client.download(&(ids::sandbox(&client, &self.sandbox).await? + "/capture")).await?;
        if self.output == Path::new("-") {
            return local::save(frames, &self.output).await;
        }
        let file = tokio::fs::File::from_std(create_private(&self.output)?);
        local::pour(progress::counted("capturing", frames), file, &self.output).await
    }
}

/// Opens an empty file that only this user can read, to be written in place. A pipe or a device
/// stays as it is.
pub(crate) fn create_private(path: &Path) -> Result<File> {
    let create = || {
        let file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
        let found = file.metadata()?;
        if found.is_file() {
            if found.permissions().mode() & 0o077 != 0 {
                file.set_permissions(Permissions::from_mode(0o600))?;
            }
            file.set_len(0)?;
        }
        Ok(file)
    };
    create().map_err(local::about(path))
}
