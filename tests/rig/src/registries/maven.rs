//! A Maven repository.

use std::fs;
use std::path::Path;

use super::{BINARY, zip};
use crate::Site;

/// Publishes `test.acme:NAME`, a JAR with the resource `greeting`, in the repository `index`.
pub fn maven(site: &Site, index: &str, name: &str) {
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>test.acme</groupId>\
         <artifactId>{name}</artifactId><version>1.0.0</version></project>"
    );
    let stem = format!("{index}/test/acme/{name}/1.0.0/{name}-1.0.0");
    put(site, &format!("{stem}.pom"), pom.into());
    put(site, &format!("{stem}.jar"), zip(&[("greeting".into(), format!("hello from {name}\n"))]));
}

/// Publishes there all that Debian has installed for Maven, its plugins among that.
pub fn maven_plugins(site: &Site, index: &str) {
    put_folder(site, index, Path::new("/usr/share/maven-repo"));
}

fn put_folder(site: &Site, url: &str, folder: &Path) {
    for entry in fs::read_dir(folder).expect("see tests/packages.txt").map(Result::unwrap) {
        let url = format!("{url}/{}", entry.file_name().display());
        if entry.path().is_dir() {
            put_folder(site, &url, &entry.path());
        } else if let Ok(content) = fs::read(entry.path()) {
            put(site, &url, content);
        }
    }
}

fn put(site: &Site, url: &str, content: Vec<u8>) {
    let digest = ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, &content);
    site.put(&format!("{url}.sha1"), BINARY, hex::encode(digest));
    site.put(url, BINARY, content);
}
