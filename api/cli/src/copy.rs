//! Copies into and out of a sandbox: `caisson cp`, and `--mount`.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use axum::body::Body;
use caisson_client::{Client, escape, sandbox};
use caisson_model::text::{escape_path, unescape_path};
use caisson_model::{Code, Error, FileInfo, FileKind, Result, SandboxInfo};
use caisson_workspace::guard::GitGuard;
use futures_util::{StreamExt, TryStreamExt};
use http::Method;
use tokio::task::spawn_blocking;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::archive::LeftOut;
use crate::host::Host;
use crate::local::{about, save_as, until_interrupted};
use crate::{archive, ids, progress};

/// The longest chain of links that is followed, as in the kernel.
const MAX_LINKS: usize = 40;

/// Copy a file or folder into or out of a sandbox
#[derive(clap::Args)]
#[command(after_help = "\
As with `cp -r`, a source goes into a destination that is a folder, and else becomes it. A source
that ends in `/.` gives its contents. A copy out leaves out what git would run on this host, such
as hooks and `.git/config`, and never widens a file's mode.

Examples:
  caisson cp ./project job:/src
  caisson cp job:/src/report.pdf .")]
pub(crate) struct Copy {
    /// A local path, or SANDBOX:/PATH
    source: String,
    /// SANDBOX:/PATH, or a local path
    destination: String,
    /// Read or write in the guest as this user, who may be given a new folder anywhere [default: root]
    #[arg(short, long)]
    user: Option<String>,
    /// Also copy out git's hooks and settings, which can run the guest's code on this host
    #[arg(long)]
    trust_git: bool,
}

impl Copy {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let (client, user) = (&host.daemon()?, self.user.as_deref());
        match (in_guest(&self.source), in_guest(&self.destination)) {
            (None, Some((key, path))) => {
                let sandbox = &ids::sandbox(client, key).await?;
                let mut guest = Guest { client, sandbox, user, owner: None };
                let is_folder = match guest.stat(&format!("{path}/.")).await {
                    Err(error) if matches!(error.code(), Code::NotFound | Code::InvalidRequest) => {
                        path.ends_with('/')
                    }
                    found => found?.kind == FileKind::Dir,
                };
                let name = last_name(&self.source).filter(|_| is_folder);
                let inside = |name: &str| format!("{path}/{}", escape_path(name.as_ref()));
                let (source, path) = (Path::new(&self.source), name.map_or(path.into(), inside));
                let info: SandboxInfo = client.get(sandbox).await?;
                let is_new =
                    async || guest.stat(&path).await.is_err_and(|it| it.code() == Code::NotFound);
                if user.is_none() || (source.is_dir() && is_new().await) {
                    (guest.user, guest.owner) = (None, user.or(info.user.as_deref()));
                }
                guest.copy_in(source, &path).await
            }
            (Some((key, path)), None) => {
                let mut local = PathBuf::from(&self.destination);
                let is_folder = local.is_dir() || self.destination.ends_with('/');
                local.extend(last_name(path).filter(|_| is_folder).map(unescape_path));
                let sandbox = &ids::sandbox(client, key).await?;
                Guest { client, sandbox, user, owner: None }
                    .copy_out(path, local, self.trust_git)
                    .await
            }
            _ => Err(Error::invalid(
                "exactly one of the two must be SANDBOX:/PATH, with an absolute path",
            )),
        }
    }
}

/// The name that a source has in a destination folder. One that ends in `/.` has none.
fn last_name(path: &str) -> Option<&str> {
    path.trim_end_matches('/').rsplit('/').next().filter(|name| !["", ".", ".."].contains(name))
}

#[derive(clap::Args)]
pub(crate) struct Mounts {
    /// Copy a file or folder in first
    #[arg(long, value_name = "LOCAL:GUEST", value_parser = mount)]
    mount: Vec<(PathBuf, String)>,
}

impl Mounts {
    /// Fails for a missing file, which should not cost the start of a sandbox.
    pub fn check(&self) -> Result<()> {
        self.mount
            .iter()
            .try_for_each(|(local, _)| local.metadata().map(drop).map_err(about(local)))
    }

    pub async fn copy_into(&self, client: &Client, id: &str, owner: Option<&str>) -> Result<()> {
        for (local, guest) in &self.mount {
            Guest { client, sandbox: &sandbox(id), user: None, owner }
                .copy_in(local, guest)
                .await?;
        }
        Ok(())
    }
}

fn mount(text: &str) -> Result<(PathBuf, String), String> {
    match text.rsplit_once(":/") {
        Some((_, guest)) if guest.contains(':') => {
            Err("this is a copy, so it takes no option such as `:ro`: the guest cannot change \
                 this host's files; give LOCAL:GUEST, such as .:/src"
                .into())
        }
        Some((local, guest)) if !local.is_empty() => Ok((local.into(), format!("/{guest}"))),
        _ => Err("give LOCAL:GUEST, where GUEST is absolute, such as .:/src".into()),
    }
}

fn in_guest(place: &str) -> Option<(&str, &str)> {
    place
        .split_once(':')
        .filter(|(key, path)| !key.is_empty() && !key.contains('/') && path.starts_with('/'))
}

/// A sandbox's files, as one user.
struct Guest<'a> {
    client: &'a Client,
    /// Its route.
    sandbox: &'a str,
    user: Option<&'a str>,
    /// Who gets what root copies in.
    owner: Option<&'a str>,
}

impl Guest<'_> {
    fn route(&self, call: &str, path: &str) -> String {
        let user = self.user.map(|user| format!("&user={}", escape(user))).unwrap_or_default();
        format!("{}/{call}?path={}{user}", self.sandbox, escape(path))
    }

    async fn stat(&self, path: &str) -> Result<FileInfo> {
        self.client.get(&self.route("stat", path)).await
    }

    /// Makes `path` a copy of `local`.
    async fn copy_in(&self, local: &Path, path: &str) -> Result<()> {
        let metadata = local.metadata().map_err(about(local))?;
        let (route, content) = match metadata.is_dir() {
            true => (self.route("archive", path), archive::pack(local.into())),
            false => {
                let mode = metadata.permissions().mode() & 0o777;
                let route = format!("{}&mode={mode:o}", self.route("files", path));
                (route, archive::whole_file(local.into()))
            }
        };
        let body = Body::from_stream(progress::counted("copying", content));
        let owner = self.owner.map(|owner| format!("&owner={}", escape(owner))).unwrap_or_default();
        self.client.send(Method::PUT, &(route + &owner), body).await.map(drop)
    }

    /// Makes `local` a copy of `path`.
    async fn copy_out(&self, path: &str, local: PathBuf, trust_git: bool) -> Result<()> {
        let found = self.behind_links(path).await?;
        let (is_folder, mode) = (found.kind == FileKind::Dir, found.mode & 0o777);
        let route = self.route(if is_folder { "archive" } else { "files" }, path);
        if !is_folder && !trust_git && GitGuard::covers_file(&local).map_err(about(&local))? {
            let cause = "git could run this file, or what it names; give --trust-git to write it";
            return Err(Error::invalid(cause).during(local.display()));
        }
        let broke_off = |error: Error| {
            let causes = "a file may have been rewritten while it was read, or may not be \
                          readable; each file here is old or new";
            Error::new(error.code(), format!("the copy broke off ({error}); {causes}"))
        };
        let content = self.client.download(&route).await?.map_err(broke_off).boxed();
        let content = progress::counted("copying", content);
        if !is_folder {
            return save_as(content, &local, mode).await;
        }
        let content = until_interrupted(content)?.map_err(io::Error::other);
        let tar = SyncIoBridge::new(StreamReader::new(content));
        spawn_blocking(move || {
            let mut left_out = LeftOut::default();
            let unpacked = archive::unpack(tar, &local, mode, trust_git, &mut left_out);
            left_out.print();
            unpacked.map_err(about(&local))
        })
        .await?
    }

    /// Describes what the links at the end of `path` lead to.
    async fn behind_links(&self, path: &str) -> Result<FileInfo> {
        let (mut found, mut path) = (self.stat(path).await?, PathBuf::from(path));
        for _ in 0..MAX_LINKS {
            let Some(target) = &found.target else { break };
            path = path.with_file_name(target);
            // The download says what is wrong, if anything is.
            let Ok(behind) = self.stat(&path.to_string_lossy()).await else { break };
            found = behind;
        }
        Ok(if found.target.is_some() { FileInfo { mode: 0o600, ..found } } else { found })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_takes_no_options() {
        assert_eq!(mount("a:b:/src").unwrap(), ("a:b".into(), "/src".into()));
        assert!(mount("m:/src:ro").unwrap_err().contains("`:ro`"));
    }
}
