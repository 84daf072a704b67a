//! Installs into trees shaped like real images. Real clients are tested in `tests/rig`.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use base64::Engine;

use super::*;

struct Image(tempfile::TempDir);

impl Image {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        tree::write(&self.path(path), content.as_ref(), 0o644).unwrap();
    }

    fn install(&self, ca: &str) {
        install(self.0.path(), &self.path("run/caisson"), &certificate(ca)).unwrap();
    }

    fn trusted_by(&self, path: &str) -> Vec<String> {
        let content = fs::read(self.path(path)).unwrap();
        let certificates = match java::parse(&content) {
            Some(entries) => entries.into_iter().map(|entry| entry.der).collect(),
            None => pem::certificates(&content),
        };
        certificates.into_iter().map(|der| String::from_utf8(der).unwrap()).collect()
    }
}

fn certificate(name: &str) -> String {
    let body = base64::engine::general_purpose::STANDARD.encode(name);
    format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n")
}

#[test]
fn an_image_with_no_etc_gets_a_bundle_and_every_variable_names_a_file_with_the_ca() {
    let image = Image::new();
    image.install("ca");
    assert_eq!(image.trusted_by(SYSTEM_BUNDLES[0]), ["ca"]);
    for (name, value) in environment(&image.path("run/caisson")) {
        assert_eq!(image.trusted_by(value.rsplit('=').next().unwrap()), ["ca"], "{name}");
    }
    let for_sudo = fs::read_to_string(image.path("run/caisson/environment")).unwrap();
    assert!(for_sudo.contains("\nPIP_CERT=/run/caisson/bundle.pem\n"), "{for_sudo}");
}

#[test]
fn a_new_ca_replaces_the_old_one_and_the_images_roots_stay() {
    let image = Image::new();
    image.put(SYSTEM_BUNDLES[0], format!("# Root\n{}", certificate("root")).replace('\n', "\r\n"));
    image.put(SYSTEM_JAVA_STORES[0], java::encode(&[java::Entry::new(b"root".to_vec())]));
    image.install("old");
    // As after a snapshot of the disk alone.
    fs::remove_dir_all(image.path("run")).unwrap();
    image.install("new");
    let ours = ["run/caisson/bundle.pem", "run/caisson/java-truststore.jks"];
    for store in [SYSTEM_BUNDLES[0], SYSTEM_JAVA_STORES[0], ours[0], ours[1]] {
        assert_eq!(image.trusted_by(store), ["root", "new"], "{store}");
    }
    assert!(fs::read_to_string(image.path(SYSTEM_BUNDLES[0])).unwrap().starts_with("# Root\r\n"));
}

#[test]
fn the_same_ca_again_writes_nothing_to_the_image() {
    let image = Image::new();
    image.put(SYSTEM_BUNDLES[0], certificate("root"));
    image.install("ca");
    // A second name keeps the inode from being reused, and shows whether the file was replaced.
    fs::hard_link(image.path(SYSTEM_BUNDLES[0]), image.path("before")).unwrap();
    let links = || fs::metadata(image.path("before")).unwrap().nlink();
    fs::remove_dir_all(image.path("run")).unwrap();
    image.install("ca");
    assert_eq!(links(), 2);
    image.install("another");
    assert_eq!(links(), 1);
}

#[test]
fn absolute_links_are_followed_inside_the_image() {
    let image = Image::new();
    image.put("store/roots.pem", certificate("root"));
    fs::create_dir_all(image.path("etc/pki/tls/certs")).unwrap();
    symlink("/../store/roots.pem", image.path(SYSTEM_BUNDLES[1])).unwrap();
    image.install("ca");
    assert_eq!(image.trusted_by("store/roots.pem"), ["root", "ca"]);
    assert_eq!(image.trusted_by("run/caisson/bundle.pem"), ["root", "ca"]);
    assert!(image.path(SYSTEM_BUNDLES[1]).is_symlink());
}

#[test]
fn roots_that_the_user_adds_later_reach_the_variables_bundle() {
    let image = Image::new();
    image.install("ca");
    image.put(SYSTEM_BUNDLES[0], certificate("ca") + &certificate("own"));
    assert_eq!(image.trusted_by("run/caisson/bundle.pem"), ["ca", "own"]);
}

#[test]
fn the_variables_work_where_the_systems_stores_cannot_be_written() {
    let image = Image::new();
    image.put("etc", "a file");
    symlink("usr", image.path("usr")).unwrap();
    image.install("ca");
    assert_eq!(image.trusted_by("run/caisson/bundle.pem"), ["ca"]);
}

#[test]
fn text_that_holds_no_certificate_is_refused() {
    let image = Image::new();
    let error = install(image.0.path(), &image.path("run"), "hello").unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::InvalidInput);
}
