//! `caisson usage`.

use caisson_model::{OwnerUsage, Page, Result};

use crate::host::Host;
use crate::owners::key_name;
use crate::print;

pub(crate) async fn perform(host: &Host) -> Result<()> {
    host.show(&host.any().await?.list("/usage").await?, |page: &Page<OwnerUsage>| {
        let headings = [
            "OWNER",
            "SANDBOXES",
            "RUNNING",
            "MEMORY_MIB",
            "SNAPSHOTS",
            "VOLUME_MIB",
            "IMAGES",
            "DISK",
            "CPU_SECONDS",
            "REQUESTS",
            "SENT",
            "RECEIVED",
        ];
        print::table(headings, page.items.iter().map(row));
    })
}

fn row(usage: &OwnerUsage) -> [String; 12] {
    let of = |held: u64, quota: Option<u64>| match quota {
        Some(quota) => format!("{held}/{quota}"),
        None => held.to_string(),
    };
    [
        match &usage.key {
            None => "operator".into(),
            Some(id) if usage.revoked => format!("{id} (revoked)"),
            Some(id) => key_name(id, usage.name.as_deref()),
        },
        of(usage.sandboxes, usage.quota.sandboxes),
        usage.running.to_string(),
        of(usage.memory_mib, usage.quota.memory_mib),
        of(usage.snapshots, usage.quota.snapshots),
        of(usage.volume_mib, usage.quota.volume_mib),
        usage.images.to_string(),
        print::bytes(usage.disk_bytes),
        format!("{:.1}", usage.cpu_seconds),
        usage.requests.to_string(),
        print::bytes(usage.bytes_out),
        print::bytes(usage.bytes_in),
    ]
}
