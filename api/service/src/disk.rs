//! What takes up the disk, and pruning it. In a fleet each host answers for its own folder.

use std::time::Duration;

use caisson_model::{DiskUsage, Error, HostDisk, Prune, Pruned, PrunedItem, Result};
use futures_util::future::join_all;

use crate::caisson::Caisson;
use crate::peers::Call;

/// How long another host has to go through its folder.
const WALK_TIMEOUT: Duration = Duration::from_secs(60);

impl Caisson {
    /// Accounts for each byte of every host's data folder, and of a fleet's bucket.
    pub async fn disk_usage(&self) -> Result<DiskUsage> {
        self.owner().require_operator("reading the disk's usage")?;
        let others = join_all(self.call_others(|| Call::Disk, WALK_TIMEOUT).await);
        let (own, bucket, others) = tokio::join!(self.host().disk(), self.host().bucket(), others);
        let or_error = |(host, answer): (String, Result<HostDisk>)| {
            let failed =
                |it: Error| HostDisk { host, error: Some(it.to_string()), ..<_>::default() };
            answer.unwrap_or_else(failed)
        };
        let mut hosts: Vec<_> = others.into_iter().map(or_error).chain([own?]).collect();
        hosts.sort_by(|one, other| one.host.cmp(&other.host));
        Ok(DiskUsage { hosts, bucket: bucket? })
    }

    /// Removes every owner's caches, and what else `wanted` asks for, unless it is in use.
    pub async fn prune(&self, wanted: Prune) -> Result<Pruned> {
        self.owner().require_operator("pruning")?;
        self.detach(async move |this| {
            let mut pruned = this.host().prune_records(&wanted).await?;
            pruned.items.extend(this.host().prune_downloads(&wanted).await?);
            let call = || Call::PruneDownloads(wanted.clone());
            let others = this.call_others::<Option<PrunedItem>>(call, WALK_TIMEOUT).await;
            for (host, answer) in join_all(others).await {
                match answer {
                    Ok(item) => pruned.items.extend(item),
                    Err(error) => pruned.skipped.push(format!("the downloads of {host}: {error}")),
                }
            }
            pruned.bytes = pruned.items.iter().map(|item| item.bytes).sum();
            if !pruned.dry_run {
                tracing::info!(items = pruned.items.len(), bytes = pruned.bytes, "pruned");
            }
            Ok(pruned)
        })
        .await
    }
}
