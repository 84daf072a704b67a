//! `df` and `prune`.

mod accounts;
mod pruning;
mod races;

use std::path::Path;
use std::process::Command;

use caisson_lifecycle_tests::Api;
use caisson_model::{DiskKind, DiskPart, DiskUsage, HostDisk, Pruned};
use serde_json::{Value, json};

use crate::builds::post;

pub fn everything() -> Value {
    json!({ "images": true, "snapshots": true, "traces": true })
}

pub async fn usage(api: &Api) -> DiskUsage {
    serde_json::from_value(api.get("/v1/disk").await.json(200)).unwrap()
}

async fn df(api: &Api) -> HostDisk {
    usage(api).await.hosts.remove(0)
}

pub fn part(parts: &[DiskPart], kind: DiskKind) -> &DiskPart {
    parts.iter().find(|part| part.kind == kind).unwrap()
}

pub async fn prune(api: &Api, wanted: Value) -> Pruned {
    serde_json::from_value(api.post("/v1/prune", wanted).await.json(200)).unwrap()
}

pub fn du(folder: &Path) -> u64 {
    let output = Command::new("du").arg("-sB1").arg(folder).output().unwrap().stdout;
    String::from_utf8(output).unwrap().split('\t').next().unwrap().parse().unwrap()
}

/// Leaves a file where a pull would, and gives its path.
pub fn download(folder: &Path, digit: char) -> std::path::PathBuf {
    let path = folder.join("blobs").join(String::from(digit).repeat(64));
    std::fs::create_dir_all(folder.join("blobs")).unwrap();
    std::fs::write(&path, vec![1; 1 << 20]).unwrap();
    path
}

/// Builds an image whose one step writes this much.
pub async fn build(api: &Api, name: &str, mib: u64) {
    post(api, json!({ "name": name }), &format!("FROM busybox\nRUN fill {mib}"), "")
        .await
        .json(201);
}

/// Makes a sandbox that has written this much, and gives the id of a snapshot of it.
pub async fn saved(api: &Api, sandbox: &str, mib: u64, snapshot: Value) -> String {
    let route = format!("/v1/sandboxes/{sandbox}");
    api.post("/v1/sandboxes", json!({ "name": sandbox })).await.json(201);
    let line = format!("fill {mib}; echo {}", "output".repeat(4000));
    api.post(&format!("{route}/commands"), json!({ "shell": line })).await.json(200);
    let taken = api.post(&format!("{route}/snapshots"), snapshot).await.json(201);
    taken["id"].as_str().unwrap().into()
}

pub async fn delete(api: &Api, sandbox: &str) {
    api.call("DELETE", &format!("/v1/sandboxes/{sandbox}"), ()).await.bytes(204);
}
