//! A conda channel.

use std::fs;
use std::process::Command;

use serde_json::{Map, json};

use super::{BINARY, JSON, sha256};
use crate::{Outcome, Site};

/// Publishes the `channel` with these packages. Each holds `share/NAME/greeting`.
pub fn conda(site: &Site, channel: &str, names: &[&str]) {
    let mut packages = Map::new();
    for name in names {
        let mut record = json!({
            "name": name, "version": "1.0.0", "build": "0", "build_number": 0, "depends": [],
            "subdir": "noarch", "noarch": "generic", "arch": null, "platform": null,
        });
        let (dir, greeting) = (tempfile::tempdir().unwrap(), format!("share/{name}/greeting"));
        let text = format!("hello from {name}\n");
        let path = json!({
            "_path": greeting, "path_type": "hardlink", "size_in_bytes": text.len(),
            "sha256": sha256(text.as_bytes()),
        });
        for (path, content) in [
            ("info/index.json", record.to_string()),
            ("info/paths.json", json!({ "paths": [path], "paths_version": 1 }).to_string()),
            ("info/files", format!("{greeting}\n")),
            (&greeting, text),
        ] {
            let path = dir.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        Outcome::of(Command::new("tar").args(["-cjf", "out", "info", "share"]).current_dir(&dir))
            .ok();
        let (archive, file) =
            (fs::read(dir.path().join("out")).unwrap(), format!("{name}-1.0.0-0.tar.bz2"));
        (record["sha256"], record["size"]) = (sha256(&archive).into(), archive.len().into());
        site.put(&format!("{channel}/noarch/{file}"), BINARY, archive);
        packages.insert(file, record);
    }
    for (subdir, packages) in [("noarch", packages), ("linux-64", Map::new())] {
        let listing = json!({ "info": { "subdir": subdir }, "packages": packages });
        site.put(&format!("{channel}/{subdir}/repodata.json"), JSON, listing.to_string());
    }
}
