//! Images in the host's files: an OCI layout or what `docker save` writes, as a folder or a tar.
//!
//! A tar is not unpacked. Its members are read where they lie.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use caisson_model::{Code, Error, Result};
use serde::Deserialize;

use super::digest::Digest;
use super::document::{self, Descriptor, Document, ImageConfig};
use super::layer::Layer;

/// The most members of an archive: some thousands of images' worth.
const MAX_MEMBERS: usize = 100_000;

pub(super) struct Local {
    files: Files,
    /// Where `docker save` put each blob, by the path that a layout would give it.
    places: HashMap<String, PathBuf>,
}

enum Files {
    Folder(PathBuf),
    Archive(HashMap<PathBuf, Layer>),
}

/// An entry of `docker save`'s `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: PathBuf,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<PathBuf>>,
}

impl Local {
    /// Opens `PATH[:TAG]`, and gives that image's digest and the document that leads to it.
    pub fn open(place: &str) -> Result<(Self, Digest, Document)> {
        let (path, tag) = split(place);
        let files = if path.is_dir() { Files::Folder(path.into()) } else { scan(path)? };
        let mut local = Self { files, places: HashMap::new() };
        // Newer versions of Docker write both, and their index names platforms that are not there.
        let (digest, document) = if let Ok(list) = local.file("manifest.json".as_ref()) {
            local.saved(document::json("manifest.json", &list.whole()?)?, tag)?
        } else if let Ok(index) = local.file("index.json".as_ref())
            && let Document::Index(entries) = Document::parse(&index.whole()?)?
        {
            let entry = document::ours(&tagged(entries, tag, Descriptor::tags)?)?.clone();
            (entry.digest.clone(), Document::Index(vec![entry]))
        } else {
            return Err(Error::invalid("it is neither an OCI layout nor from `docker save`"));
        };
        Ok((local, digest, document))
    }

    /// The blob that `entry` names, not yet verified.
    pub fn layer(&self, entry: &Descriptor) -> Result<Layer> {
        let path = entry.digest.path();
        let layer = self.file(self.places.get(&path).map_or(path.as_ref(), PathBuf::as_path))?;
        if layer.size != entry.size {
            let how = format!("it has {} bytes, and {} go with its digest", layer.size, entry.size);
            return Err(entry.digest.mismatch(how));
        }
        Ok(layer)
    }

    fn saved(&mut self, list: Vec<Saved>, tag: Option<&str>) -> Result<(Digest, Document)> {
        let mut list = tagged(list, tag, |saved| saved.repo_tags.clone().unwrap_or_default())?;
        let (Some(saved), true) = (list.pop(), list.is_empty()) else {
            return Err(Error::invalid("it must hold one image, or images with tags"));
        };
        let bytes = self.file(&saved.config)?.whole()?;
        let digest = digest_in_name(&saved.config).unwrap_or_else(|| Digest::of(&bytes));
        let config = self.place(saved.config, digest)?;
        let mut diff_ids = ImageConfig::parse(&bytes)?.diff_ids().into_iter();
        let (mut layers, mut unstated) = (Vec::new(), String::new());
        for path in saved.layers.into_iter().flatten() {
            let (file, diff_id) = (self.file(&path)?, diff_ids.next());
            let digest = match digest_in_name(&path) {
                Some(named) if Some(&named) != diff_id.as_ref() => named,
                // A diff id is that of the plain tar, which only the builder sees. It finds damage
                // by the compression's own checksum.
                _ if file.is_compressed()? => {
                    let digest = file.digest()?;
                    unstated.push_str(&digest.to_string());
                    digest
                }
                _ => diff_id.ok_or_else(|| {
                    Error::invalid(format!("it gives no digest for {}", path.display()))
                })?,
            };
            layers.push(self.place(path, digest)?);
        }
        // Images with one digest stand in for each other, so it covers what the diff ids did not.
        let digest = match unstated.is_empty() {
            true => config.digest.clone(),
            false => Digest::of(format!("{}{unstated}", config.digest).as_bytes()),
        };
        Ok((digest, Document::manifest(config, layers)?))
    }

    /// Notes where the blob with this digest is.
    fn place(&mut self, path: PathBuf, digest: Digest) -> Result<Descriptor> {
        let size = self.file(&path)?.size;
        self.places.insert(digest.path(), path);
        Ok(Descriptor::new(digest, size))
    }

    fn file(&self, name: &Path) -> Result<Layer> {
        let name = inside(name);
        let found = match &self.files {
            Files::Folder(folder) => open(&folder.join(&name)),
            Files::Archive(members) => {
                members.get(&name).cloned().ok_or_else(|| io::Error::other("it is missing"))
            }
        };
        found.map_err(|error| Error::invalid(error).during(name.display()))
    }
}

/// Newer archives name each file by its digest.
fn digest_in_name(path: &Path) -> Option<Digest> {
    let name = path.file_prefix()?.to_string_lossy();
    Digest::try_from(format!("sha256:{}", name.trim_start_matches("sha256:"))).ok()
}

/// A path may hold colons, and so may a tag. The path is the longest part that exists.
fn split(place: &str) -> (&Path, Option<&str>) {
    let cuts = place.rmatch_indices(':').map(|(at, _)| (&place[..at], Some(&place[at + 1..])));
    let mut ways = [(place, None)].into_iter().chain(cuts);
    let (path, tag) = ways.find(|(path, _)| Path::new(path).exists()).unwrap_or((place, None));
    (path.as_ref(), tag)
}

/// The images that have `tag`. Without one, all of them, if they do not go by different names.
fn tagged<T>(mut all: Vec<T>, tag: Option<&str>, tags: fn(&T) -> Vec<String>) -> Result<Vec<T>> {
    let names: BTreeSet<_> = all.iter().map(tags).collect();
    let known = names.iter().flatten().cloned().collect::<Vec<_>>().join(", ");
    let Some(tag) = tag else {
        let several = format!("it holds several images; add `:` and one of: {known}");
        return if names.len() > 1 { Err(Error::invalid(several)) } else { Ok(all) };
    };
    let spellings = [tag.into(), format!("{tag}:latest")];
    all.retain(|image| tags(image).iter().any(|name| spellings.contains(name)));
    if all.is_empty() {
        let message = format!("the tag {tag:?} was not found; there are: {known}");
        return Err(Error::new(Code::NotFound, message));
    }
    Ok(all)
}

fn open(path: &Path) -> io::Result<Layer> {
    // Opening a pipe would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = File::open(path)?;
    Ok(Layer { size: file.metadata()?.len(), file: Arc::new(file), offset: 0 })
}

fn scan(path: &Path) -> Result<Files> {
    let whole = open(path).map_err(Error::invalid)?;
    if whole.is_compressed()? {
        return Err(Error::invalid("the archive is compressed; decompress it first"));
    }
    let members = members(&whole)
        .map_err(|error| Error::invalid(format!("it is not a whole tar archive ({error})")))?;
    Ok(Files::Archive(members))
}

fn members(whole: &Layer) -> io::Result<HashMap<PathBuf, Layer>> {
    let (mut members, mut links) = (HashMap::new(), Vec::new());
    for (count, entry) in tar::Archive::new(&*whole.file).entries_with_seek()?.enumerate() {
        let entry = entry?;
        let (name, kind) = (inside(&entry.path()?), entry.header().entry_type());
        let (offset, size) = (entry.raw_file_position(), entry.size());
        if count == MAX_MEMBERS {
            return Err(io::Error::other(format!("it has over {MAX_MEMBERS} members")));
        } else if offset.saturating_add(size) > whole.size {
            return Err(io::Error::other("it is cut short"));
        } else if let Some(target) = entry.link_name()? {
            // Docker stores a layer that occurs twice as a link.
            let base = name.parent().filter(|_| kind.is_symlink()).unwrap_or("".as_ref());
            links.push((inside(&base.join(target)), name));
        } else if kind.is_file() {
            members.insert(name, Layer { file: whole.file.clone(), offset, size });
        }
    }
    for (target, name) in links {
        members.extend(members.get(&target).cloned().map(|layer| (name, layer)));
    }
    Ok(members)
}

/// `name` as a plain relative path, which `..` cannot lead out of the image.
fn inside(name: &Path) -> PathBuf {
    name.components().fold(PathBuf::new(), |mut path, part| {
        match part {
            Component::Normal(part) => path.push(part),
            Component::ParentDir => drop(path.pop()),
            _ => {}
        }
        path
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_saved_layer_may_be_compressed_and_cannot_then_pass_for_another() {
        let config = json!({"rootfs": {"diff_ids": [Digest::of(b"tar").to_string()]}}).to_string();
        let open = async |layer: &[u8]| {
            let folder = tempfile::tempdir().unwrap();
            let list = br#"[{"Config": "config.json", "Layers": ["layer.tar"]}]"#;
            for (name, content) in [
                ("manifest.json", &list[..]),
                ("config.json", config.as_bytes()),
                ("layer.tar", layer),
            ] {
                fs::write(folder.path().join(name), content).unwrap();
            }
            let (local, digest, document) = Local::open(folder.path().to_str().unwrap())?;
            let Document::Manifest { layers, .. } = document else { panic!("an index") };
            local.layer(&layers[0])?.verify(&layers[0].digest).await.map(|()| digest)
        };
        let packed = |tar: &[u8]| zstd::encode_all(tar, 1).unwrap();
        let plain = open(b"tar").await.unwrap();
        assert_eq!(plain, Digest::of(config.as_bytes()));
        assert_eq!(open(b"other").await.unwrap_err().code(), Code::Corrupt);
        let (same, other) = (open(&packed(b"tar")).await, open(&packed(b"other")).await.unwrap());
        assert!(other != same.unwrap() && other != plain);
    }
}
