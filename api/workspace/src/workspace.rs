//! A sandbox that has a copy of one of this host's folders.

use std::path::Path;
use std::sync::Arc;

use caisson_client::{Client, labelled, sandbox};
use caisson_model::text::{escape_path, printable, unescape_path};
use caisson_model::{ChangeKind, Error, Page, Result, SandboxId, SandboxInfo, SnapshotInfo};
use serde::Serialize;
use tokio::task::spawn_blocking;

use crate::changes::{self, Change, Changes, Guest};
use crate::host_folder::{HostFolder, shown};
use crate::ignored::Ignored;
use crate::left_out::LeftOut;
use crate::record::{Fingerprint, LABEL, Record, Store, Written};
use crate::screen::screen;
use crate::{apply, commits, diff};

pub struct Workspace {
    client: Client,
    id: SandboxId,
    route: String,
    /// The copy's, which its label has.
    name: String,
    store: Store,
    record: Record,
    host: Arc<HostFolder>,
}

/// What an apply did. Its text is safe to print.
#[derive(Serialize)]
pub struct Applied {
    pub changes: Vec<Changed>,
    pub left_out: Vec<LeftOut>,
    /// The references that now have the guest's commits.
    pub references: Vec<String>,
    /// Why its commits did not come back.
    pub commits_error: Option<String>,
}

#[derive(Serialize)]
pub struct Changed {
    pub path: String,
    pub change: ChangeKind,
}

impl Workspace {
    /// That of the sandbox at this route, by the record under `state`.
    pub async fn of(client: &Client, route: &str, state: &Path) -> Result<Self> {
        let SandboxInfo { id, name, labels, .. } = client.get(route).await?;
        let (key, name) = (name.as_deref().unwrap_or(&id), labels.get(LABEL));
        let name =
            name.ok_or_else(|| Error::invalid(format!("{key} was not made with --workspace")))?;
        let store = Store::at(state, name)?;
        let record: Record = store.load("record")?.ok_or_else(|| {
            Error::invalid(format!(
                "{key}'s workspace was copied in by another user or machine; run this there"
            ))
        })?;
        let host = HostFolder::open(&unescape_path(&record.folder))?.into();
        Ok(Self {
            client: client.clone(),
            route: sandbox(&id),
            id,
            name: name.clone(),
            store,
            record,
            host,
        })
    }

    /// What [`Self::apply`] would write, as a patch, and what it would leave out.
    pub async fn diff(&self, trust_tools: bool) -> Result<(Vec<u8>, Vec<LeftOut>)> {
        let (changes, host) =
            (self.changes(&self.written()?, trust_tools).await?, self.host.clone());
        spawn_blocking(move || Ok((diff::patch(&host, &changes, true)?, changes.left_out))).await?
    }

    /// The same patch for the agent, which must not learn what the user has written since.
    pub async fn diff_as_copied(&self, trust_tools: bool) -> Result<Vec<u8>> {
        let (changes, host) =
            (self.changes(&self.written()?, trust_tools).await?, self.host.clone());
        spawn_blocking(move || diff::patch(&host, &changes, false)).await?
    }

    /// Writes back what has changed since the copy, or since the last apply.
    pub async fn apply(&self, trust_tools: bool) -> Result<Applied> {
        let mut written = self.written()?;
        let (changes, host) = (self.changes(&written, trust_tools).await?, self.host.clone());
        let write = move || {
            apply::check(&host, &changes)
                .and_then(|()| apply::write(&host, &changes))
                .map(|()| changes)
        };
        let Changes { files, left_out, has_new_objects, .. } = spawn_blocking(write).await??;
        let mut changes = Vec::new();
        for (path, Change { base, new }) in files {
            let change = match (base, &new) {
                (None, _) => ChangeKind::Added,
                (_, None) => ChangeKind::Removed,
                _ => ChangeKind::Changed,
            };
            changes.push(Changed { path: shown(&path), change });
            written.insert(escape_path(&path), new.as_ref().map(Fingerprint::of));
        }
        self.store.save(&self.id, &written)?;
        let fetched = if has_new_objects { self.fetch_commits().await } else { Ok(Vec::new()) };
        let commits_error = fetched.as_ref().err().map(|error| printable(&error.to_string()));
        Ok(Applied { changes, left_out, references: fetched.unwrap_or_default(), commits_error })
    }

    /// Stores the guest's new commits, and gives their references.
    pub async fn fetch_commits(&self) -> Result<Vec<String>> {
        let Record { tips: Some(tips), max_mib, .. } = &self.record else { return Ok(Vec::new()) };
        let Some(bundle) = commits::bundle(self.guest(), tips, *max_mib).await? else {
            return Ok(Vec::new());
        };
        let (host, id, max_mib) = (self.host.clone(), self.id.clone(), *max_mib);
        let names =
            spawn_blocking(move || commits::fetch(&host.path, &id, &bundle, max_mib)).await??;
        Ok(names.iter().map(|name| printable(name)).collect())
    }

    /// Removes the record, unless a snapshot or another sandbox has this copy.
    pub async fn forget(&self) {
        let labels = [(LABEL.to_owned(), self.name.clone())];
        let sandboxes =
            self.client.get::<Page<SandboxInfo>>(&labelled("/sandboxes", &labels)).await;
        let snapshots =
            self.client.get::<Page<SnapshotInfo>>(&labelled("/snapshots", &labels)).await;
        if sandboxes.is_ok_and(|page| page.items.iter().all(|it| it.id == self.id))
            && snapshots.is_ok_and(|page| page.items.is_empty())
        {
            self.store.remove();
        }
    }

    fn guest(&self) -> Guest<'_> {
        Guest { client: &self.client, route: &self.route }
    }

    fn written(&self) -> Result<Written> {
        Ok(self.store.load(&self.id)?.unwrap_or_default())
    }

    async fn changes(&self, written: &Written, trust_tools: bool) -> Result<Changes> {
        let ignored = Ignored::of(&self.host.path)?;
        let mut changes = changes::find(self.guest(), &self.record, written, ignored).await?;
        let host = self.host.clone();
        let links = self.record.files.iter().filter(|(_, file)| file.is_link);
        let links: Vec<_> = links.map(|(path, _)| unescape_path(path)).collect();
        spawn_blocking(move || screen(&host, &mut changes, &links, trust_tools).map(|()| changes))
            .await?
    }
}
