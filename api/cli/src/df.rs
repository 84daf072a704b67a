//! `caisson df`.

use caisson_model::text::printable;
use caisson_model::{DiskKind, DiskPart, DiskUsage, Result};

use crate::host::Host;
use crate::{print, progress};

pub(crate) async fn perform(host: &Host) -> Result<()> {
    let client = host.any().await?;
    host.show(&progress::during("measuring", client.get("/disk")).await?, show)
}

fn show(usage: &DiskUsage) {
    for (place, disk) in usage.hosts.iter().enumerate() {
        if place > 0 {
            print::line("");
        }
        let about = match &disk.error {
            Some(error) => format!("not measured: {error}"),
            None => format!("{}, with {} free", disk.folder, print::bytes(disk.free_bytes)),
        };
        print::line(&printable(&format!("{}: {about}", disk.host)));
        if disk.error.is_none() {
            table(&disk.parts);
        }
        if !disk.unknown.is_empty() {
            print::line("");
            let rows =
                disk.unknown.iter().map(|file| [file.path.clone(), print::bytes(file.bytes)]);
            print::table(["UNKNOWN", "SIZE"], rows);
        }
    }
    if let Some(bucket) = &usage.bucket {
        print::line("\nthe bucket, before compression:");
        table(bucket);
    }
}

fn table(parts: &[DiskPart]) {
    let some = |bytes: u64| if bytes > 0 { print::bytes(bytes) } else { String::new() };
    let row = |part: &DiskPart| {
        let command = match part.kind {
            _ if part.reclaimable_bytes == 0 => "",
            DiskKind::Images => "caisson prune --images",
            DiskKind::Snapshots => "caisson prune --snapshots",
            DiskKind::Output => "caisson prune --traces",
            _ => "caisson prune",
        };
        let (kind, count) = (print::word(&part.kind).replace('_', " "), part.count.to_string());
        [kind, count, print::bytes(part.bytes), some(part.reclaimable_bytes), command.into()]
    };
    let total = [
        "total".into(),
        String::new(),
        print::bytes(parts.iter().map(|part| part.bytes).sum()),
        some(parts.iter().map(|part| part.reclaimable_bytes).sum()),
        String::new(),
    ];
    print::table(
        ["KIND", "COUNT", "SIZE", "RECLAIMABLE", "BY"],
        parts.iter().map(row).chain([total]),
    );
}
