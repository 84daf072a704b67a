//! `caisson image`.

use caisson_client::escape;
use caisson_model::{ImageInfo, ImageUpdate, NewImage, Result};
use http::Method;

use crate::each::each;
use crate::flags::anchored;
use crate::host::Host;
use crate::image_build::{Build, from_image};
use crate::owners::{self, Owners};
use crate::print;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    Build(Box<Build>),
    /// Fetch an OCI image, or its newer version, under the name of its reference
    #[command(after_help = "Example:\n  caisson image pull python:3.13-slim")]
    Pull {
        /// An OCI reference
        #[arg(value_parser = anchored)]
        reference: String,
        /// A secret that holds the registry's USER:PASSWORD [default: Docker's login]
        #[arg(long, value_name = "NAME")]
        secret: Option<String>,
    },
    /// List the images
    #[command(alias = "list")]
    Ls {
        /// For the operator, those of every key too, with their owners
        #[arg(short, long)]
        all: bool,
    },
    /// Let every key use one of the operator's images
    Share {
        /// The image's name
        name: String,
    },
    /// Stop sharing an image. Keys' sandboxes and snapshots of it keep working
    Unshare {
        /// The image's name
        name: String,
    },
    /// Delete images. What descends from them keeps what it needs
    Rm {
        /// Their names
        #[arg(required = true)]
        names: Vec<String>,
    },
}

impl Action {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let route = |name: &str| format!("/images/{}", escape(name));
        let share = async |name: &str, shared| {
            host.any().await?.tell(Method::PATCH, &route(name), &ImageUpdate { shared }).await
        };
        match self {
            Self::Build(build) => build.perform(host).await,
            Self::Pull { reference, secret } => {
                from_image(host, NewImage { from: Some(reference), secret, ..NewImage::default() })
                    .await
            }
            Self::Ls { all } => owners::show_named(host, ("/images?", all), table).await,
            Self::Share { name } => share(&name, true).await,
            Self::Unshare { name } => share(&name, false).await,
            Self::Rm { names } => {
                let client = host.any().await?;
                each(&names, async |name| client.delete(&route(name)).await).await
            }
        }
    }
}

fn table(owners: &Owners, images: &[ImageInfo]) {
    let row = |image: &ImageInfo| {
        [
            image.name.clone(),
            image.progress.clone().unwrap_or_else(|| print::word(&image.state)),
            image.created_at.map(|_| print::bytes(image.bytes)).unwrap_or_default(),
            image.created_at.map(print::age).unwrap_or_default(),
            match (&image.from, image.shared) {
                (Some(from), true) => format!("{from} (shared)"),
                (Some(from), false) => from.clone(),
                (None, true) => "the operator".into(),
                (None, false) => "built in".into(),
            },
        ]
    };
    owners.table(["NAME", "STATE", "SIZE", "BUILT", "FROM"], images, row);
}
