//! `caisson prune`.

use std::io::{IsTerminal, stdin};

use caisson_client::Client;
use caisson_model::text::printable;
use caisson_model::{self as model, Error, Pruned, PrunedItem, Result};

use crate::host::Host;
use crate::owners::Owners;
use crate::{print, progress};

/// Free disk space: remove the build cache and downloads, and on request what else nothing uses
#[derive(clap::Args)]
#[command(after_help = "\
It covers every owner. Sandboxes, volumes, named snapshots and files that caisson does not know always stay.

Examples:
  caisson prune --dry-run --images --snapshots --traces
  caisson prune --snapshots --older-than 7d --yes")]
pub(crate) struct Prune {
    /// List what would go, and remove nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Also images that are not shared, and that no sandbox, snapshot or pool uses
    #[arg(long)]
    images: bool,
    /// Also snapshots with no name and no TTL, unless an existing sandbox took one or started from it
    #[arg(long)]
    snapshots: bool,
    /// Also the traces and output of deleted sandboxes
    #[arg(long)]
    traces: bool,
    /// Only what was made, deleted or last used at least this long ago
    #[arg(long, value_name = "TIME", value_parser = crate::units::seconds)]
    older_than: Option<u64>,
    /// Do not ask before removing images, snapshots or traces
    #[arg(short, long, visible_alias = "force", short_alias = 'f')]
    yes: bool,
}

impl Prune {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let Self { dry_run, images, snapshots, traces, older_than, yes } = self;
        let (client, older_than_seconds) = (host.any().await?, older_than);
        let mut wanted =
            model::Prune { dry_run, images, snapshots, traces, older_than_seconds, only: None };
        let mut is_listed = false;
        if !dry_run && !yes && (images || snapshots || traces) {
            let planned = prune(&client, &model::Prune { dry_run: true, ..wanted.clone() }).await?;
            if planned.items.iter().any(|item| !item.kind.is_cache()) {
                is_listed = confirm(host, &client, &planned).await.map(|()| true)?;
            }
            // Nothing goes that was not shown.
            wanted.only = Some(planned.items.into_iter().map(|item| item.id).collect());
        }
        let pruned = prune(&client, &wanted).await?;
        let owners = Owners::of(&client, &pruned.items).await?;
        host.show(&pruned, |pruned| {
            if !is_listed {
                list(&owners, &pruned.items);
            }
            print::line(&summary(pruned));
            for skipped in &pruned.skipped {
                print::aside(&printable(&format!("skipped {skipped}")));
            }
        })
    }
}

async fn prune(client: &Client, wanted: &model::Prune) -> Result<Pruned> {
    progress::during("pruning", client.post("/prune", wanted)).await
}

async fn confirm(host: &Host, client: &Client, planned: &Pruned) -> Result<()> {
    if host.json || !stdin().is_terminal() {
        let message = "nothing was removed: this would delete more than caches; see what with \
                       --dry-run, and then add --yes";
        return Err(Error::invalid(message));
    }
    list(&Owners::of(client, &planned.items).await?, &planned.items);
    print::aside(&format!("{}. Remove them for good? [y/N]", summary(planned)));
    let answer = tokio::task::spawn_blocking(|| stdin().lines().next().transpose()).await??;
    match answer.unwrap_or_default().trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::invalid("nothing was removed")),
    }
}

fn list(owners: &Owners, items: &[PrunedItem]) {
    let row = |item: &PrunedItem| {
        [print::word(&item.kind).replace('_', " "), item.name.clone(), print::bytes(item.bytes)]
    };
    if !items.is_empty() {
        owners.table(["KIND", "NAME", "SIZE"], items, row);
    }
}

fn summary(pruned: &Pruned) -> String {
    let verb = if pruned.dry_run { "would free" } else { "freed" };
    let more = if pruned.truncated { "; there is more, for another prune" } else { "" };
    match pruned.items.len() {
        0 => "nothing to prune".into(),
        _ => format!("{verb} {}{more}", print::bytes(pruned.bytes)),
    }
}
