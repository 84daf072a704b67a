//! Package registries on a [`Site`], with packages that are made on the spot.
//!
//! `index` and `files` are origins as the client will see them, such as `https://index.test`; give
//! them different hosts, as the public registries have. Every package has version 1.0.0, and says
//! `hello from NAME` when it is used. [`Site::demand`] makes a host ask for a credential.

mod conda;
mod go;
mod huggingface;
mod maven;

use std::fs;
use std::process::Command;

use base64::Engine;
use serde_json::json;

pub use self::conda::conda;
pub use self::go::go;
pub use self::huggingface::huggingface;
pub use self::maven::{maven, maven_plugins};
use crate::site::gzip;
use crate::{Outcome, Site};

const BINARY: &str = "application/octet-stream";
const JSON: &str = "application/json";

/// Publishes a wheel under `INDEX/simple/`. Its module, with `_` for `-`, has a `greet()`.
pub fn pip(site: &Site, index: &str, files: &str, name: &str) {
    let Wheel { file, url, hash } = wheel(site, files, name);
    let link = format!("<a href=\"{url}#sha256={hash}\" data-core-metadata=\"true\">{file}</a>");
    site.put(&format!("{index}/simple/{name}/"), "text/html", format!("<!DOCTYPE html>{link}\n"));
}

/// The same as the public index serves it to Poetry: a page in JSON, and the release under `/pypi/`.
pub fn pip_json(site: &Site, index: &str, files: &str, name: &str) {
    let Wheel { file, url, hash } = wheel(site, files, name);
    let hashes = json!({"sha256": hash});
    let files = [json!({
        "filename": file, "url": url, "hashes": hashes, "digests": hashes,
        "packagetype": "bdist_wheel",
    })];
    let page = json!({"name": name, "files": files});
    let kind = "application/vnd.pypi.simple.v1+json";
    site.put(&format!("{index}/simple/{name}/"), kind, page.to_string());
    let info = json!({
        "name": name, "version": "1.0.0", "summary": "", "requires_dist": [],
        "requires_python": null,
    });
    let release = json!({"info": info, "urls": files});
    site.put(&format!("{index}/pypi/{name}/1.0.0/json"), JSON, release.to_string());
}

struct Wheel {
    file: String,
    url: String,
    hash: String,
}

fn wheel(site: &Site, files: &str, name: &str) -> Wheel {
    let module = name.replace('-', "_");
    let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1.0.0\n");
    let info = |file| format!("{module}-1.0.0.dist-info/{file}");
    let mut members = vec![
        (format!("{module}.py"), format!("def greet():\n    return 'hello from {name}'\n")),
        (info("METADATA"), metadata.clone()),
        (info("WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".into()),
    ];
    let record: String = members.iter().map(|(path, _)| format!("{path},,\n")).collect();
    members.push((info("RECORD"), record + &info("RECORD,,\n")));
    let wheel = zip(&members);

    let (file, hash) = (format!("{module}-1.0.0-py3-none-any.whl"), sha256(&wheel));
    let url = format!("{files}/packages/{}/{}/{}/{file}", &hash[..2], &hash[2..4], &hash[4..]);
    site.put(&format!("{url}.metadata"), BINARY, metadata);
    site.put(&url, BINARY, wheel);
    Wheel { file, url, hash }
}

/// Publishes an npm package, which may have a scope, under `INDEX/`. It exports the greeting, and
/// its `bin/NAME.js` prints it.
pub fn npm(site: &Site, index: &str, files: &str, name: &str) {
    let url = format!("{files}/{name}/-/{}-1.0.0.tgz", name.rsplit('/').next().unwrap());
    site.put(&url, BINARY, npm_listing(site, index, name, &url));
}

/// Lists such a package with its tarball at `url`, and gives the tarball for the caller to serve.
pub fn npm_listing(site: &Site, index: &str, name: &str, url: &str) -> Vec<u8> {
    let mut manifest = json!({"name": name, "version": "1.0.0"});
    let archive = tar_gz(&[
        ("package/package.json".into(), manifest.to_string()),
        ("package/index.js".into(), format!("module.exports = 'hello from {name}';\n")),
        (format!("package/bin/{name}.js"), "console.log(require('..'));\n".into()),
    ]);
    let digest = ring::digest::digest(&ring::digest::SHA512, &archive);
    let digest = base64::engine::general_purpose::STANDARD.encode(digest);
    manifest["dist"] = json!({"tarball": url, "integrity": format!("sha512-{digest}")});
    for version in ["latest", "1.0.0"] {
        site.put(&format!("{index}/{name}/{version}"), JSON, manifest.to_string());
    }
    let versions = json!({"1.0.0": manifest});
    let listing = json!({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions});
    site.put(&format!("{index}/{}", name.replace('/', "%2f")), JSON, listing.to_string());
    archive
}

/// Publishes a crate, whose name has four letters or more, in the sparse index `INDEX/`. It has a
/// constant `GREETING`.
pub fn cargo(site: &Site, index: &str, files: &str, name: &str) {
    let manifest = format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    let source = format!("pub const GREETING: &str = \"hello from {name}\";\n");
    let path = |file| format!("{name}-1.0.0/{file}");
    let archive = tar_gz(&[(path("Cargo.toml"), manifest), (path("src/lib.rs"), source)]);
    let entry = json!({
        "name": name, "vers": "1.0.0", "deps": [], "features": {}, "yanked": false,
        "cksum": sha256(&archive),
    });
    let config = json!({"dl": format!("{files}/crates")});
    site.put(&format!("{index}/config.json"), JSON, config.to_string());
    site.put(&format!("{index}/{}/{}/{name}", &name[..2], &name[2..4]), JSON, entry.to_string());
    site.put(&format!("{files}/crates/{name}/1.0.0/download"), BINARY, archive);
}

/// Publishes an archive of one package, version `1.0.0+test~1`, and gives its `sources.list` line.
/// The package holds `/usr/share/NAME/greeting`. The archive is not signed.
pub fn apt(site: &Site, origin: &str, name: &str) -> String {
    apt_in(site, origin, &format!("pool/main/{}/{name}", &name[..1]), name)
}

/// The same, with the package in this folder of the archive.
pub fn apt_in(site: &Site, origin: &str, folder: &str, name: &str) -> String {
    let control = format!(
        "Package: {name}\nVersion: 1.0.0+test~1\nArchitecture: all\n\
         Maintainer: Test <test@apt.test>\nDescription: a greeting\n"
    );
    let dir = tempfile::tempdir().unwrap();
    let greeting = (format!("usr/share/{name}/greeting"), format!("hello from {name}\n"));
    for (path, content) in [("DEBIAN/control".into(), control.clone()), greeting] {
        let path = dir.path().join("tree").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let build = "--root-owner-group --nocheck -Zgzip --build tree out.deb";
    Outcome::of(Command::new("dpkg-deb").args(build.split(' ')).current_dir(&dir)).ok();
    let deb = fs::read(dir.path().join("out.deb")).unwrap();

    let file = format!("{folder}/{name}_1.0.0+test~1_all.deb");
    let listing =
        format!("{control}Filename: {file}\nSize: {}\nSHA256: {}\n", deb.len(), sha256(&deb));
    let hash = sha256(listing.as_bytes());
    let release = format!(
        "Suite: stable\nCodename: stable\nDate: Thu, 01 Jan 2026 00:00:00 UTC\nComponents: main\n\
         Architectures: amd64\nAcquire-By-Hash: yes\nSHA256:\n {hash} {} main/binary-amd64/Packages\n",
        listing.len()
    );
    let suite = format!("{origin}/debian/dists/stable");
    site.put(&format!("{suite}/Release"), BINARY, release);
    site.put(&format!("{suite}/main/binary-amd64/Packages"), BINARY, listing.clone());
    site.put(&format!("{suite}/main/binary-amd64/by-hash/SHA256/{hash}"), BINARY, listing);
    site.put(&format!("{origin}/debian/{file}"), BINARY, deb);
    format!("deb [trusted=yes arch=amd64] {origin}/debian stable main\n")
}

fn sha256(content: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, content))
}

fn tar_gz(members: &[(String, String)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in members {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(1_700_000_000);
        archive.append_data(&mut header, path, content.as_bytes()).unwrap();
    }
    gzip(&archive.into_inner().unwrap())
}

/// A ZIP archive with no compression, dated 1980.
fn zip(members: &[(String, String)]) -> Vec<u8> {
    let short = |number: usize| u16::try_from(number).unwrap().to_le_bytes();
    let long = |number: usize| u32::try_from(number).unwrap().to_le_bytes();
    let (mut archive, mut directory) = (Vec::new(), Vec::new());
    for (path, content) in members {
        let mut crc = flate2::Crc::new();
        crc.update(content.as_bytes());
        let (crc, size) = (crc.sum().to_le_bytes(), long(content.len()));
        let version_to_date = [20, 0, 0, 0, 0, 0, 0, 0, 33, 0];
        let facts =
            [&version_to_date[..], &crc, &size, &size, &short(path.len()), &[0; 2]].concat();
        let (path, offset) = (path.as_bytes(), long(archive.len()));
        directory.extend([b"PK\x01\x02\x14\0", &facts[..], &[0; 10], &offset, path].concat());
        archive.extend([b"PK\x03\x04", &facts[..], path, content.as_bytes()].concat());
    }
    let (count, size, offset) = (short(members.len()), long(directory.len()), long(archive.len()));
    let end = [&b"PK\x05\x06\0\0\0\0"[..], &count, &count, &size, &offset, &[0; 2]].concat();
    [archive, directory, end].concat()
}
