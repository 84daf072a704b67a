//! `caisson snapshot`.

use std::path::{Path, PathBuf};

use axum::body::Body;
use caisson_client::{self as client, Client, escape, labelled};
use caisson_model::text::printable;
use caisson_model::{Change, NewSnapshot, Page, Result, SnapshotInfo, SnapshotKind};
use http::Method;

use crate::each::each;
use crate::flags::pair;
use crate::host::Host;
use crate::owners::{self, Owners};
use crate::{ids, local, print, progress, units};

/// Take a snapshot of a sandbox, or work with snapshots
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    after_help = "\
Examples:
  caisson snapshot job --name before
  caisson snapshot changes after --since before
  caisson snapshot export before -o before.tar"
)]
pub(crate) struct Snapshot {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    take: Take,
}

#[derive(clap::Args)]
struct Take {
    /// The sandbox's id or name
    #[arg(required = true)]
    sandbox: Option<String>,
    /// A name that stands for the snapshot's id
    #[arg(long)]
    name: Option<String>,
    /// Add a label
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// Save the disk alone, which boots afresh
    #[arg(long)]
    disk: bool,
    /// Delete it after this long [default: never]
    #[arg(long, value_name = "TIME", value_parser = units::seconds)]
    ttl: Option<u64>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Take a snapshot, and print its id
    Create(Take),
    /// List the snapshots
    #[command(alias = "list")]
    Ls {
        /// Only those with this label
        #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
        label: Vec<(String, String)>,
    },
    /// Describe a snapshot
    Inspect {
        /// The snapshot's id or name
        snapshot: String,
    },
    /// Delete snapshots
    Rm {
        /// Their ids or names
        #[arg(required = true)]
        snapshots: Vec<String>,
    },
    /// List the files that differ between two snapshots
    Changes {
        /// The snapshot's id or name
        snapshot: String,
        /// The earlier one [default: the sandbox's creation]
        #[arg(long, value_name = "SNAPSHOT")]
        since: Option<String>,
    },
    /// Print one of a snapshot's files
    Cat {
        /// The snapshot's id or name
        snapshot: String,
        /// An absolute path in it
        path: String,
    },
    /// Write one of a snapshot's folders as a tar
    Archive {
        /// The snapshot's id or name
        snapshot: String,
        /// An absolute path in it
        path: String,
        /// Where to write it; `-` is stdout
        #[arg(short, long, value_name = "FILE", default_value = "-")]
        output: PathBuf,
    },
    /// Write what has changed in one of a snapshot's folders, as `git apply` takes it
    Patch {
        /// The snapshot's id or name
        snapshot: String,
        /// An absolute path in it
        path: String,
        /// The earlier one [default: the sandbox's creation]
        #[arg(long, value_name = "SNAPSHOT")]
        since: Option<String>,
    },
    /// Write a snapshot as one portable archive
    Export {
        /// The snapshot's id or name
        snapshot: String,
        /// Where to write it; `-` is stdout
        #[arg(short, long, value_name = "FILE", default_value = "-")]
        output: PathBuf,
    },
    /// Store an exported snapshot, and print its new id
    Import {
        /// The archive; `-` is stdin
        file: PathBuf,
        /// A name for it, in place of the one in the archive
        #[arg(long)]
        name: Option<String>,
    },
}

impl Snapshot {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let action = self.action.unwrap_or(Action::Create(self.take));
        let client =
            if matches!(action, Action::Create(_)) { host.daemon()? } else { host.any().await? };
        let route = async |key: &str| ids::snapshot(&client, key).await;
        let id = |info: &SnapshotInfo| print::line(&info.id);
        match action {
            Action::Create(Take { sandbox, name, label, disk, ttl }) => {
                let kind = if disk { SnapshotKind::Disk } else { SnapshotKind::Full };
                let new = NewSnapshot {
                    name,
                    labels: label.into_iter().collect(),
                    kind,
                    whole: false,
                    ttl_seconds: ttl,
                };
                let route = format!(
                    "{}/snapshots",
                    ids::sandbox(&client, &sandbox.unwrap_or_default()).await?
                );
                host.show(&progress::during("saving", client.post(&route, &new)).await?, id)
            }
            Action::Ls { label } => {
                let page = client.list(&labelled("/snapshots", &label)).await?;
                owners::show(host, &client, &page, table).await
            }
            Action::Inspect { snapshot } => {
                host.show(&client.get(&route(&snapshot).await?).await?, print::fields)
            }
            Action::Rm { snapshots } => {
                each(&snapshots, async |key| client.delete(&route(key).await?).await).await
            }
            Action::Changes { snapshot, since } => {
                changes(host, &client, &route(&snapshot).await?, since, "/").await
            }
            Action::Cat { snapshot, path } => {
                let file = client
                    .download(&format!("{}/files?path={}", route(&snapshot).await?, escape(&path)))
                    .await?;
                local::save(file, Path::new("-")).await
            }
            Action::Archive { snapshot, path, output } => {
                local::refuse_terminal(&output)?;
                let route = format!("{}/archive?path={}", route(&snapshot).await?, escape(&path));
                local::save(progress::counted("copying", client.download(&route).await?), &output)
                    .await
            }
            Action::Patch { snapshot, path, since } => {
                let [path, since] = [path, since.unwrap_or_default()].map(|it| escape(&it));
                let route = format!("{}/patch?path={path}&since={since}", route(&snapshot).await?);
                local::show_text(client.download(&route).await?).await
            }
            Action::Export { snapshot, output } => {
                local::refuse_terminal(&output)?;
                let archive =
                    client.download(&format!("{}/export", route(&snapshot).await?)).await?;
                local::save(progress::counted("exporting", archive), &output).await
            }
            Action::Import { file, name } => {
                let query = name.map(|name| format!("?name={}", escape(&name)));
                let route = format!("/snapshots/import{}", query.unwrap_or_default());
                let archive =
                    Body::from_stream(progress::counted("importing", local::load(&file).await?));
                host.show(
                    &client::json(client.send(Method::POST, &route, archive).await?).await?,
                    id,
                )
            }
        }
    }
}

/// Prints the changes of the sandbox or snapshot at `route`.
pub(crate) async fn changes(
    host: &Host,
    client: &Client,
    route: &str,
    since: Option<String>,
    path: &str,
) -> Result<()> {
    let route = format!(
        "{route}/changes?since={}&path={}",
        escape(&since.unwrap_or_default()),
        escape(path)
    );
    let changes: Page<Change> = progress::during("comparing", client.list(&route)).await?;
    host.show(&changes, |changes| {
        for Change { change, path, .. } in &changes.items {
            print::line(&format!("{} {}", print::mark(*change), printable(path)));
        }
    })
}

fn table(owners: &Owners, snapshots: &[SnapshotInfo]) {
    let row = |info: &SnapshotInfo| {
        [
            info.id.to_string(),
            info.name.clone().unwrap_or_default(),
            print::word(&info.kind) + if info.tainted { ", tainted" } else { "" },
            info.sandbox.to_string(),
            print::bytes(info.memory_bytes.saturating_add(info.disk_bytes)),
            print::age(info.created_at),
            print::labels(&info.labels),
        ]
    };
    owners.table(["ID", "NAME", "KIND", "SANDBOX", "ADDED", "TAKEN", "LABELS"], snapshots, row);
}
