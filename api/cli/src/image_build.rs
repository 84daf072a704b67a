//! `caisson image build`.

use std::io::{BufWriter, Seek, Write};
use std::path::PathBuf;

use caisson_client::Client;
use caisson_model::text::printable;
use caisson_model::{BuildInfo, ByteStream, Code, Error, ImageInfo, NewBuild, NewImage, Result};
use futures_util::{StreamExt, TryStreamExt};
use tokio_util::io::ReaderStream;

use crate::flags::{Network, anchored, variable};
use crate::host::Host;
use crate::signals::Signals;
use crate::{builds, print, progress, timeline};

/// Build an image from a Dockerfile, an OCI image or a snapshot, or a built-in one
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  caisson image build app --grant pip .           # from ./Dockerfile
  caisson image build app --file web/Dockerfile --build-arg VERSION=1.4 --target slim .
  caisson image build app --start 'node server.js' --ready 'curl -sf localhost:3000' .
  caisson image build app --snapshot prepared --shared
  caisson image build app --from images.example.com/team/app:1.4 --secret images
  caisson image build app --from ./app.tar        # from `docker save`
  caisson image build app --from oci:layout:1.4
  caisson image build base")]
pub(crate) struct Build {
    /// The image's name
    name: String,
    /// An OCI reference, or the PATH[:TAG] of an OCI layout or a `docker save` archive
    #[arg(long, value_name = "REFERENCE", value_parser = anchored, conflicts_with = "context")]
    from: Option<String>,
    /// A secret that holds the registry's USER:PASSWORD [default: Docker's login]
    #[arg(long, value_name = "NAME", requires = "from")]
    secret: Option<String>,
    /// A snapshot, whose disk becomes the image
    #[arg(long, conflicts_with_all = ["from", "context"])]
    snapshot: Option<String>,
    /// A shell command that already runs in each new sandbox of the image
    #[arg(long, value_name = "COMMAND", requires = "ready")]
    start: Option<String>,
    /// A shell command that succeeds once --start serves
    #[arg(long, value_name = "COMMAND", requires = "start")]
    ready: Option<String>,
    /// Let every key use the image; needs the operator's token
    #[arg(long)]
    shared: bool,
    #[command(flatten)]
    network: Network,
    #[command(flatten)]
    dockerfile: Dockerfile,
}

#[derive(clap::Args)]
struct Dockerfile {
    /// The folder whose files the Dockerfile copies
    context: Option<PathBuf>,
    /// The Dockerfile [default: CONTEXT/Dockerfile]
    #[arg(short, long, requires = "context")]
    file: Option<PathBuf>,
    /// Set an ARG; with no value, pass this shell's variable
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = variable, requires = "context")]
    build_arg: Vec<(String, String)>,
    /// The stage that becomes the image [default: the last]
    #[arg(long, value_name = "STAGE", requires = "context")]
    target: Option<String>,
    /// Run every step, even one that is in the cache
    #[arg(long, requires = "context")]
    no_cache: bool,
    /// Print the build's trace on stderr at the end
    #[arg(long, requires = "context")]
    trace: bool,
    /// The build's processors, and if given, its sandboxes' default [default: 2]
    #[arg(long, value_name = "N", requires = "context")]
    vcpus: Option<u32>,
    /// The build's memory, and if given, its sandboxes' default [default: 2048]
    #[arg(long, alias = "memory", value_name = "SIZE", requires = "context", value_parser = crate::units::mib)]
    memory_mib: Option<u32>,
    /// The build's disk [default: 8192, or 2048 more than an image that it starts from]
    #[arg(long, alias = "disk", value_name = "SIZE", requires = "context", value_parser = crate::units::mib)]
    disk_mib: Option<u32>,
}

impl Build {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let Self { name, from, secret, snapshot, start, ready, dockerfile, .. } = self;
        let (policy, shared) = (self.network.policy()?, self.shared.then_some(true));
        let Some(context) = dockerfile.context else {
            let new =
                NewImage { name: Some(name), from, secret, snapshot, start, ready, policy, shared };
            return from_image(host, new).await;
        };
        let Dockerfile { target, no_cache, vcpus, memory_mib, disk_mib, .. } = dockerfile;
        let path = dockerfile.file.unwrap_or_else(|| context.join("Dockerfile"));
        let (file, tar) = progress::during("reading the context", pack(context, path)).await?;
        let new = NewBuild {
            name,
            file: Some(file),
            target,
            args: dockerfile.build_arg.into_iter().collect(),
            policy,
            no_cache,
            start,
            ready,
            shared,
            vcpus,
            memory_mib,
            disk_mib,
            background: true,
        };
        let client = host.any().await?;
        let tar = progress::counted("sending the context", tar);
        let ended = watch(&client, client.post_with_tar("/builds", &new, tar).await?).await?;
        if let Some(sandbox) = ended.sandbox.filter(|_| dockerfile.trace) {
            let events =
                client.list(&format!("{}/trace", caisson_client::sandbox(&sandbox))).await?;
            timeline::gathered(&events.items).iter().for_each(|line| print::aside(line));
        }
        if let Some(error) = ended.error {
            return Err(Error::new(ended.code.unwrap_or(Code::Internal), error));
        }
        let mut images = client.list::<ImageInfo>("/images").await?.items.into_iter();
        let image = images.find(|image| image.name == new.name);
        host.show(&image.ok_or_else(|| Error::not_found("image", &new.name))?, announce)
    }
}

pub(crate) async fn from_image(host: &Host, new: NewImage) -> Result<()> {
    let client = host.any().await?;
    let image = progress::building(&client, "building", client.post("/images", &new)).await?;
    host.show(&image, announce)
}

fn announce(image: &ImageInfo) {
    print::line(&format!("{} is ready ({})", printable(&image.name), print::bytes(image.bytes)));
}

/// The context as a tar, and the Dockerfile's name in it.
async fn pack(context: PathBuf, dockerfile: PathBuf) -> Result<(String, ByteStream)> {
    let pack = move || {
        let mut out = BufWriter::new(tempfile::tempfile()?);
        let name = caisson_dockerfile::pack_context(&context, &dockerfile, &mut out)?;
        out.flush().and_then(|()| out.rewind())?;
        Ok::<_, Error>((name, out.into_parts().0))
    };
    let (name, tar) = tokio::task::spawn_blocking(pack).await??;
    Ok((
        name,
        ReaderStream::with_capacity(tokio::fs::File::from_std(tar), 256 << 10).err_into().boxed(),
    ))
}

/// Shows the log until the build has ended. A signal cancels the build.
async fn watch(client: &Client, build: BuildInfo) -> Result<BuildInfo> {
    let mut signals = Signals::listen()?;
    let cancel = async {
        signals.next().await;
        tokio::select! {
            Err(error) = builds::cancel(client, &build.id) => error,
            _ = signals.next() => Error::conflict("the build is being cancelled"),
        }
    };
    tokio::select! {
        ended = builds::follow(client, &build.id, print::aside) => ended,
        error = cancel => Err(error),
    }
}
