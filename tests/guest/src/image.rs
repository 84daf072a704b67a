//! The smallest image that a test can build.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::{Ran, World};

impl World {
    /// Writes a `docker save` archive that has busybox as `/bin/sh`, and sets `MOTTO=small`.
    pub fn small_image(&self) -> PathBuf {
        let layer = tar_of(&[("bin/sh", &fs::read("/bin/busybox").unwrap())]);
        let digest = Ran::of(&mut Command::new("sha256sum"), &layer).ok();
        let config = json!({
            "architecture": "amd64",
            "os": "linux",
            "config": { "Env": ["MOTTO=small"] },
            "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", &digest[..64])] },
        });
        let manifest =
            json!([{ "Config": "config.json", "RepoTags": ["small:1"], "Layers": ["layer.tar"] }]);
        let archive = tar_of(&[
            ("manifest.json", manifest.to_string().as_bytes()),
            ("config.json", config.to_string().as_bytes()),
            ("layer.tar", &layer),
        ]);
        self.write("small.tar", archive)
    }
}

fn tar_of(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        tar.append_data(&mut header, path, *content).unwrap();
    }
    tar.into_inner().unwrap()
}
