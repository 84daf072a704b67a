//! The images that need no registry: `busybox`, which the binary embeds, and `base`, `docker` and
//! `code`, which are made from Debian's packages.

use std::collections::VecDeque;
use std::process::Stdio;

use bytes::Bytes;
use caisson_assets as assets;
use caisson_catalog::records::{ImageRecord, Settings};
use caisson_model::text::printable;
use caisson_model::{Code, Error, Result};
use futures_util::{Stream, TryStreamExt, stream};
use ring::digest::{Context, SHA256};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncSeekExt, BufReader};
use tokio::process::Command;
use tokio_util::io::ReaderStream;

use super::build::{Builder, Description};
use super::docker;
use super::progress::Progress;
use super::size::EMPTY_DISK_MIB;
use crate::resources::Resources;

/// The image of a sandbox that names none.
pub const DEFAULT: &str = "busybox";
/// Every built-in image.
pub const NAMES: &[&str] = &[DEFAULT, "base", docker::NAME, CODE];
/// It has what `…/code` needs, and libraries for tables and charts.
const CODE: &str = "code";
const BASE_DISK_MIB: u32 = 768;
const LARGE_DISK_MIB: u32 = 1536;
/// Python with pandas and matplotlib takes about 150 MiB.
const CODE_MEMORY_MIB: u32 = 1024;
/// How much of the script's output an error quotes.
const LOG_LINES: usize = 12;

pub(super) async fn build(
    resources: &Resources,
    name: &str,
    progress: &Progress<'_>,
) -> Result<ImageRecord> {
    if name == DEFAULT {
        let builder = Builder::start(resources, progress, EMPTY_DISK_MIB).await?;
        let tar = embedded(assets::BUSYBOX_TAR_ZST);
        let applied = builder.apply(name, tar).await.map(|()| Description {
            digest: format!("sha256:{}", caisson_model::digest(assets::BUSYBOX_TAR_ZST)),
            fingerprint: Some(assets::FINGERPRINT.into()),
            ..Description::default()
        });
        return builder.finish(applied).await;
    }

    // A host that cannot run the builder should say so before minutes go into Debian.
    resources.platform().prepare().await?;
    // It names a tar that `rootfs/base` made elsewhere, for a host that cannot make one.
    let variable = format!("CAISSON_{}_TAR", name.to_uppercase());
    let tar = match std::env::var_os(&variable) {
        Some(path) => (tokio::fs::File::open(path).await)
            .map_err(|error| Error::invalid(error).during(variable))?,
        None => bootstrap(resources, name, progress).await?,
    };
    let is_docker = name == docker::NAME;
    let disk_mib = if is_docker || name == CODE { LARGE_DISK_MIB } else { BASE_DISK_MIB };
    let builder = Builder::start(resources, progress, disk_mib).await?;
    let mut digest = Context::new(&SHA256);
    let tar = ReaderStream::with_capacity(tar, caisson_agent_protocol::CHUNK).err_into();
    let applied = async {
        builder.apply("Debian", tar.inspect_ok(|piece| digest.update(piece))).await?;
        let env = [("LANG".into(), "C.UTF-8".into())].into();
        let settings = Settings { env, ..Settings::default() };
        let mut description = Description { settings, ..Description::default() };
        if is_docker {
            builder.apply(name, embedded(assets::DOCKER_TAR_ZST)).await?;
            digest.update(assets::DOCKER_TAR_ZST);
            description.settings.server = Some(docker::server());
            description.memory_mib = Some(docker::MEMORY_MIB);
        } else if name == CODE {
            description.memory_mib = Some(CODE_MEMORY_MIB);
        }
        Ok(Description {
            digest: format!("sha256:{}", hex::encode(digest.finish())),
            ..description
        })
    };
    let applied = applied.await;
    builder.finish(applied).await
}

fn embedded(layer: &'static [u8]) -> impl Stream<Item = Result<Bytes>> {
    stream::iter([Ok(Bytes::from_static(layer))])
}

/// Runs the embedded script, and gives the tar that it wrote, in a file with no name.
async fn bootstrap(
    resources: &Resources,
    name: &str,
    progress: &Progress<'_>,
) -> Result<tokio::fs::File> {
    progress.say("fetching Debian");
    let tar = tempfile::tempfile_in(resources.folder.run())?;
    let mut script = Command::new("bash")
        .args(["-c", assets::BASE_SCRIPT, "base", name])
        .stdin(Stdio::null())
        .stdout(tar.try_clone()?)
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| Error::new(Code::Unavailable, format!("cannot run bash: {error}")))?;
    let log = match script.stderr.take() {
        Some(stderr) => relay(stderr, progress).await?,
        None => String::new(),
    };
    if !script.wait().await?.success() {
        return Err(Error::new(Code::Unavailable, log));
    }
    let mut tar = tokio::fs::File::from_std(tar);
    tar.rewind().await?;
    Ok(tar)
}

/// Shows each line as progress, and gives the last few.
async fn relay(log: impl AsyncRead + Unpin, progress: &Progress<'_>) -> Result<String> {
    let mut lines = BufReader::new(log).split(b'\n');
    let mut last = VecDeque::new();
    while let Some(line) = lines.next_segment().await? {
        // Whoever shows the failure calls it an error already.
        let line = printable(String::from_utf8_lossy(&line).trim().trim_start_matches("error: "));
        progress.say(&line);
        last.push_back(line);
        last.drain(..last.len().saturating_sub(LOG_LINES));
    }
    Ok(Vec::from(last).join("\n"))
}
