//! `caisson volume`.

use caisson_client::{escape, labelled};
use caisson_model::{NewVolume, Result, VolumeInfo};

use crate::each::each;
use crate::flags::pair;
use crate::host::Host;
use crate::owners::{self, Owners};
use crate::print;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Create an empty volume, and print its name
    #[command(after_help = "\
Example:
  caisson volume create cache --size-mib 4096
  caisson run --volume cache:/cache -- sh -c 'date > /cache/last'")]
    Create {
        /// The volume's name
        name: String,
        /// Its capacity; it takes only the room of what is written [default: 1024]
        #[arg(long, alias = "size", value_name = "SIZE", value_parser = crate::units::mib)]
        size_mib: Option<u32>,
        /// Add a label
        #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
        label: Vec<(String, String)>,
    },
    /// List the volumes
    #[command(alias = "list")]
    Ls {
        /// Only those with this label
        #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
        label: Vec<(String, String)>,
        /// For the operator, those of every key too, with their owners
        #[arg(short, long)]
        all: bool,
    },
    /// Describe a volume
    Inspect {
        /// The volume's name
        name: String,
    },
    /// Delete volumes that no sandbox has, with all that they hold
    Rm {
        /// Their names
        #[arg(required = true)]
        names: Vec<String>,
    },
}

impl Action {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let client = host.any().await?;
        let route = |name: &str| format!("/volumes/{}", escape(name));
        match self {
            Self::Create { name, size_mib, label } => {
                let new = NewVolume { name, size_mib, labels: label.into_iter().collect() };
                let volume: VolumeInfo = client.post("/volumes", &new).await?;
                host.show(&volume, |volume| print::line(&volume.name))
            }
            Self::Ls { label, all } => {
                owners::show_named(host, (&(labelled("/volumes", &label) + "&"), all), table).await
            }
            Self::Inspect { name } => host.show(&client.get(&route(&name)).await?, print::fields),
            Self::Rm { names } => {
                each(&names, async |name| client.delete(&route(name)).await).await
            }
        }
    }
}

fn table(owners: &Owners, volumes: &[VolumeInfo]) {
    let row = |volume: &VolumeInfo| {
        let users = match (&volume.writer, &volume.readers[..]) {
            (Some(writer), _) => format!("written by {writer}"),
            (None, []) => "free".into(),
            (None, [reader]) => format!("read by {reader}"),
            (None, readers) => format!("read by {} sandboxes", readers.len()),
        };
        [
            volume.name.clone(),
            users + if volume.tainted { ", tainted" } else { "" },
            volume.size_mib.to_string(),
            print::bytes(volume.bytes),
            volume.committed_at.map(print::age).unwrap_or_default(),
            print::labels(&volume.labels),
        ]
    };
    let headings = ["NAME", "STATE", "SIZE_MIB", "STORED", "COMMITTED", "LABELS"];
    owners.table(headings, volumes, row);
}
