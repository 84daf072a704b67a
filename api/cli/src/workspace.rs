//! `--workspace`, `caisson diff` and `caisson apply`.

use std::path::PathBuf;

use caisson_client::{Client, sandbox};
use caisson_model::text::command_line;
use caisson_model::{
    ByteStream, Error, NewSandbox, NewSnapshot, Result, SandboxInfo, SnapshotInfo, SnapshotKind,
};
use caisson_workspace::{Applied, DEFAULT_MAX_MIB, GUEST_FOLDER, LeftOut, Upload, Workspace};
use futures_util::{StreamExt, stream};

use crate::copy::Mounts;
use crate::host::Host;
use crate::{ids, local, print, progress, units};

/// How many of the files that were left out are named.
const MAX_NAMED: usize = 50;

/// What a new sandbox is given from this host's files.
#[derive(clap::Args)]
pub(crate) struct Files {
    #[command(flatten)]
    mounts: Mounts,
    /// Copy this folder to /workspace, with its history and without what git ignores, and work there
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// The most that the workspace may hold, and that may come back [default: 1024]
    #[arg(long, value_name = "SIZE", requires = "workspace", value_parser = units::mib)]
    workspace_mib: Option<u32>,
}

/// Files that have been checked, and wait for their sandbox.
pub(crate) struct Prepared(Mounts, Option<Upload>);

impl Files {
    /// Fits `new` to them. Fails for what should not cost the start of a sandbox.
    pub async fn prepare(self, new: &mut NewSandbox) -> Result<Prepared> {
        self.mounts.check()?;
        let Some(folder) = self.workspace else { return Ok(Prepared(self.mounts, None)) };
        let max_mib = self.workspace_mib.map_or(DEFAULT_MAX_MIB, u64::from);
        let upload =
            progress::during("reading the workspace", Upload::prepare(folder, max_mib)).await?;
        if let Some(top) = &upload.part_of {
            print::aside(&format!(
                "caisson: the history is not copied, as the repository starts at {}",
                top.display()
            ));
        }
        upload.shape(new);
        Ok(Prepared(self.mounts, Some(upload)))
    }
}

impl Prepared {
    pub fn has_workspace(&self) -> bool {
        self.1.is_some()
    }

    /// They belong to `user`, or else to the sandbox's.
    pub async fn copy_into(
        self,
        client: &Client,
        info: &SandboxInfo,
        user: Option<&str>,
    ) -> Result<()> {
        let (Self(mounts, upload), owner) = (self, user.or(info.user.as_deref()));
        if let Some(upload) = upload {
            let state = state()?;
            let sent = upload.send(client, &info.id, owner.unwrap_or("0"), &state);
            progress::during("copying the workspace", sent).await?;
        }
        mounts.copy_into(client, &info.id, owner).await
    }
}

/// Where this user's records of workspaces are. A daemon's data folder may be another user's.
fn state() -> Result<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let usual = || Some(std::env::home_dir()?.join(".local/state"));
    let folder =
        given.or_else(usual).ok_or_else(|| Error::invalid("set HOME or XDG_STATE_HOME"))?;
    Ok(folder.join("caisson"))
}

pub(crate) async fn open(client: &Client, id: &str) -> Result<Workspace> {
    open_at(client, &sandbox(id)).await
}

pub(crate) async fn open_at(client: &Client, route: &str) -> Result<Workspace> {
    Workspace::of(client, route, &state()?).await
}

#[derive(clap::Args)]
pub(crate) struct Trust {
    /// Also take the files that tools run unasked, such as .envrc and an editor's tasks
    #[arg(long)]
    pub trust_tools: bool,
}

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Show what a sandbox has changed in its workspace, as a patch
    Diff(Target),
    /// Write those changes into the folder that the workspace came from
    Apply(Target),
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The sandbox's id or name
    sandbox: String,
    #[command(flatten)]
    trust: Trust,
}

impl Action {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let (client, Self::Diff(target) | Self::Apply(target)) = (&host.daemon()?, &self);
        let route = ids::sandbox(client, &target.sandbox).await?;
        let (workspace, trust_tools) = (open_at(client, &route).await?, target.trust.trust_tools);
        if matches!(self, Self::Apply(_)) {
            let applied = progress::during("applying", workspace.apply(trust_tools)).await?;
            return host.show(&applied, |applied| report(applied, print::line));
        }
        let (patch, left_out) = progress::during("comparing", workspace.diff(trust_tools)).await?;
        local::show_text(whole(patch)).await?;
        report_left_out(&left_out);
        Ok(())
    }
}

fn whole(bytes: Vec<u8>) -> ByteStream {
    stream::iter([Ok(bytes.into())]).boxed()
}

fn report(applied: &Applied, line: fn(&str)) {
    applied.changes.iter().for_each(|it| line(&format!("{} {}", print::mark(it.change), it.path)));
    report_left_out(&applied.left_out);
    report_commits(&applied.references);
    if let Some(error) = &applied.commits_error {
        print::aside(&format!("left out the sandbox's commits: {error}"));
    }
}

fn report_commits(references: &[String]) {
    references
        .iter()
        .for_each(|name| print::aside(&format!("the sandbox's commits are at {name}")));
}

fn report_left_out(left_out: &[LeftOut]) {
    for LeftOut { path, reason } in left_out.iter().take(MAX_NAMED) {
        print::aside(&format!("left out {path:.200}: {reason}"));
    }
    if left_out.len() > MAX_NAMED {
        print::aside(&format!("left out {} more", left_out.len() - MAX_NAMED));
    }
}

/// What becomes of the changes of a sandbox that ends with this process.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    Drop,
    /// They are saved as a patch.
    Keep,
    /// What cannot be written is saved likewise.
    Apply {
        trust_tools: bool,
    },
}

pub(crate) async fn end(client: &Client, id: &str, ending: Ending) -> Result<()> {
    let workspace = open(client, id).await?;
    let outcome = match ending {
        Ending::Drop => Ok(()),
        Ending::Keep => keep(client, id, &workspace, true).await,
        Ending::Apply { trust_tools } => {
            match progress::during("applying", workspace.apply(trust_tools)).await {
                Ok(applied) => {
                    report(&applied, print::aside);
                    match applied.left_out.iter().any(LeftOut::needs_only_trust) {
                        true => keep(client, id, &workspace, false).await,
                        false => Ok(()),
                    }
                }
                Err(error) => keep(client, id, &workspace, true).await.and(Err(error)),
            }
        }
    };
    workspace.forget().await;
    outcome
}

/// Saves the changes as a patch, or if they cannot be read, the whole disk as a snapshot.
async fn keep(client: &Client, id: &str, workspace: &Workspace, with_commits: bool) -> Result<()> {
    let as_patch = async {
        let ((patch, _), folder) = (workspace.diff(true).await?, state()?.join("patches"));
        if !patch.is_empty() {
            std::fs::create_dir_all(&folder).map_err(local::about(&folder))?;
            let path = folder.join(format!("{id}.patch"));
            local::save(whole(patch), &path).await?;
            let words = command_line(&["git", "apply", &path.to_string_lossy()]);
            print::aside(&format!(
                "what was not written is saved; read it, and take it with {words}"
            ));
        }
        if with_commits {
            report_commits(&workspace.fetch_commits().await.unwrap_or_default());
        }
        Ok::<_, Error>(())
    };
    if as_patch.await.is_err() {
        let new = NewSnapshot { kind: SnapshotKind::Disk, ..NewSnapshot::default() };
        let SnapshotInfo { id, .. } =
            client.post(&format!("{}/snapshots", sandbox(id)), &new).await?;
        print::aside(&format!(
            "the work is saved: caisson snapshot archive {id} {GUEST_FOLDER} -o work.tar"
        ));
    }
    Ok(())
}
