//! Writes images into an OCI layout, member by member, and pushes them with curl.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use caisson_guest_tests::{Ran, World, text};
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";

/// A layer that is being written.
pub struct Tar(Builder<Vec<u8>>);

impl Tar {
    pub fn new() -> Self {
        Self(Builder::new(Vec::new()))
    }

    /// `body` is a file's content, or a link's target.
    pub fn add(mut self, kind: EntryType, path: &str, mode: u32, owner: u64, body: &[u8]) -> Self {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(owner);
        header.set_gid(owner * 2);
        header.set_mtime(1_700_000_000 + self.0.get_ref().len() as u64);
        header.set_device_major(1).unwrap();
        header.set_device_minor(3).unwrap();
        if kind.is_symlink() || kind.is_hard_link() {
            header.set_size(0);
            self.0.append_link(&mut header, path, str::from_utf8(body).unwrap()).unwrap();
        } else {
            header.set_size(body.len() as u64);
            self.0.append_data(&mut header, path, body).unwrap();
        }
        self
    }

    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.add(EntryType::Regular, path, 0o644, 0, content.as_ref())
    }

    pub fn folders(self, paths: &[&str]) -> Self {
        paths.iter().fold(self, |tar, path| tar.add(EntryType::Directory, path, 0o755, 0, b""))
    }

    /// Copies one of this machine's programs.
    pub fn program(self, path: &str, from: &str) -> Self {
        self.add(EntryType::Regular, path, 0o755, 0, &fs::read(from).unwrap())
    }

    /// Gives the next member an extended attribute.
    pub fn attribute(mut self, name: &str, value: &[u8]) -> Self {
        self.0.append_pax_extensions([(&*format!("SCHILY.xattr.{name}"), value)]).unwrap();
        self
    }

    pub fn bytes(self) -> Vec<u8> {
        self.0.into_inner().unwrap()
    }
}

pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", &Ran::of(&mut Command::new("sha256sum"), bytes).ok()[..64])
}

/// The layout in a world's folder `layout`.
pub struct Layout<'a> {
    world: &'a World,
    tagged: Vec<Value>,
}

impl<'a> Layout<'a> {
    pub fn new(world: &'a World) -> Self {
        world.write("layout/oci-layout", r#"{"imageLayoutVersion": "1.0.0"}"#);
        Self { world, tagged: Vec::new() }
    }

    /// Where the blob of a descriptor is.
    pub fn path(&self, blob: &Value) -> PathBuf {
        self.world.path(&format!("layout/blobs/{}", text(&blob["digest"]).replace(':', "/")))
    }

    /// The JSON that a descriptor names.
    pub fn read(&self, blob: &Value) -> Value {
        serde_json::from_slice(&fs::read(self.path(blob)).unwrap()).unwrap()
    }

    fn blob(&self, kind: &str, bytes: impl AsRef<[u8]>) -> Value {
        let (size, digest) = (bytes.as_ref().len(), digest(bytes.as_ref()));
        self.world.write(&format!("layout/blobs/{}", digest.replace(':', "/")), bytes);
        json!({"mediaType": kind, "digest": digest, "size": size})
    }

    /// Stores an image, and gives its descriptor. A layer comes with its compressor, if any.
    pub fn image(&self, architecture: &str, config: Value, layers: &[(&str, &[u8])]) -> Value {
        let store = |&(compressor, tar): &(&str, &[u8])| {
            let kind = "application/vnd.oci.image.layer.v1.tar";
            if compressor.is_empty() {
                return self.blob(kind, tar);
            }
            let file = self.world.write("layer.tar", tar);
            let packed = Command::new(compressor).arg("-1c").arg(file).output().unwrap();
            self.blob(&format!("{kind}+{compressor}"), packed.stdout)
        };
        let diff_ids: Vec<_> = layers.iter().map(|(_, tar)| digest(tar)).collect();
        let config = json!({
            "os": "linux", "architecture": architecture, "config": config,
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
        });
        let manifest = json!({
            "schemaVersion": 2, "mediaType": MANIFEST,
            "config": self.blob("application/vnd.oci.image.config.v1+json", config.to_string()),
            "layers": layers.iter().map(store).collect::<Vec<_>>(),
        });
        let mut image = self.blob(MANIFEST, manifest.to_string());
        image["platform"] = json!({"os": "linux", "architecture": architecture});
        image
    }

    pub fn index(&self, images: &[&Value]) -> Value {
        let index = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": images});
        self.blob(INDEX, index.to_string())
    }

    pub fn tag(&mut self, tag: &str, image: &Value) {
        let mut entry = image.clone();
        entry["annotations"] = json!({"org.opencontainers.image.ref.name": tag});
        self.tagged.push(entry);
        let index = json!({"schemaVersion": 2, "manifests": self.tagged});
        self.world.write("layout/index.json", index.to_string());
    }

    /// Pushes an image or an index, and all that it names, to the repository `app`.
    pub fn push(&self, host: &str, login: &str, tag: &str, image: &Value) {
        let curl = |arguments: &[&str]| {
            let mut curl = self.world.program("curl");
            curl.args(["-fsS", "-u", login, "--resolve", &format!("{host}:127.0.0.1"), "--cacert"]);
            Ran::of(curl.arg(self.world.ca.file()).args(arguments), b"").ok()
        };
        let put = |url: &str, blob: &Value| {
            let kind = format!("Content-Type: {}", text(&blob["mediaType"]));
            let body = format!("@{}", self.path(blob).display());
            curl(&["-X", "PUT", "-H", &kind, "--data-binary", &body, url]);
        };
        let document = self.read(image);
        let list = |key: &str| document[key].as_array().into_iter().flatten();
        for inner in list("manifests") {
            self.push(host, login, text(&inner["digest"]), inner);
        }
        for blob in list("layers").chain(document.get("config")) {
            let uploads = format!("https://{host}/v2/app/blobs/uploads/");
            let upload = curl(&["-X", "POST", "-w", "%header{location}", &uploads]);
            put(&format!("{upload}&digest={}", text(&blob["digest"])), blob);
        }
        put(&format!("https://{host}/v2/app/manifests/{tag}"), image);
    }
}
