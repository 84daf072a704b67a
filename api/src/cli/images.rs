//! `caisson image`.

use super::client::escape;
use super::sandboxes::each;
use super::{Host, print, progress};
use crate::error::Result;
use crate::model::{ImageInfo, NewImage, Page};

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// Build an image now, rather than at its first use
    #[command(after_help = "Example:\n  caisson image build base")]
    Build {
        /// The image's name
        name: String,
    },
    /// List the images
    Ls,
    /// Delete images. What descends from them keeps what it needs
    Rm {
        #[arg(required = true)]
        names: Vec<String>,
    },
}

impl Action {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let client = host.any().await?;
        match self {
            Self::Build { name } => {
                let new = NewImage { name: Some(name), ..NewImage::default() };
                let image =
                    progress::building(&client, "building", client.post("/images", &new)).await?;
                host.show(&image, |image: &ImageInfo| {
                    print::line(&format!(
                        "{} is ready ({})",
                        image.name,
                        print::bytes(image.bytes)
                    ));
                })
            }
            Self::Ls => host.show(&client.list("/images").await?, table),
            Self::Rm { names } => {
                each(&names, async |name| client.delete(&format!("/images/{}", escape(name))).await)
                    .await
            }
        }
    }
}

fn table(page: &Page<ImageInfo>) {
    let row = |image: &ImageInfo| {
        [
            image.name.clone(),
            image.progress.clone().unwrap_or_else(|| print::word(&image.state)),
            image.created_at.map(|_| print::bytes(image.bytes)).unwrap_or_default(),
            image.created_at.map(print::age).unwrap_or_default(),
            image.from.clone().unwrap_or_else(|| "built in".into()),
        ]
    };
    print::table(["NAME", "STATE", "SIZE", "BUILT", "FROM"], page.items.iter().map(row));
}
