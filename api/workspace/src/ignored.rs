//! What git ignores in the workspace: by the host's rules, or by those that the guest now has.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use caisson_model::Result;
use caisson_model::text::unescape_path;
use caisson_patch::{IGNORE_FILE, Ignore};

use crate::git::{Run, git, own_file, top_of};
use crate::host_folder::HostFolder;

/// Whose rules cover a path.
#[derive(PartialEq)]
pub(crate) enum By {
    Guest,
    /// So the guest may have meant it to come back.
    HostAlone,
}

/// The rules' paths start at the repository's top, and the methods' paths at the workspace.
pub(crate) struct Ignored {
    top: HostFolder,
    /// The way from one to the other.
    prefix: PathBuf,
    host: Ignore,
    /// The host's as they were at the copy, once an apply has written the guest's over them.
    replaced: Ignore,
    guest: Ignore,
    loaded: HashSet<PathBuf>,
}

impl Ignored {
    pub fn of(workspace: &Path) -> Result<Self> {
        let top = top_of(workspace)?;
        let (mut host, mut guest) = (Ignore::default(), Ignore::default());
        let home = std::env::home_dir().unwrap_or_default();
        let settings = std::env::var_os("XDG_CONFIG_HOME").map_or(home.join(".config"), Into::into);
        let global = git(workspace, &["config", "--type=path", "core.excludesFile"]).path();
        let local = top.as_deref().map(|top| own_file(top, "info/exclude")).transpose()?;
        let top = top.as_deref().unwrap_or(workspace);
        for file in
            [top.join(global.unwrap_or(settings.join("git/ignore")))].into_iter().chain(local)
        {
            let text = fs::read(file).unwrap_or_default();
            host.add("".as_ref(), &text);
            guest.add("".as_ref(), &text);
        }
        let case = git(workspace, &["config", "--type=bool", "core.ignoreCase"]).text();
        host.ignores_case = case.is_ok_and(|value| value == "true");
        let prefix = workspace.strip_prefix(top).unwrap_or("".as_ref()).into();
        Ok(Self {
            top: HostFolder::open(top)?,
            prefix,
            host,
            replaced: Ignore::default(),
            guest,
            loaded: HashSet::new(),
        })
    }

    /// Keeps these binding, so that a guest cannot lift a rule in one apply and use that in the next.
    pub fn keep(&mut self, rules: &BTreeMap<String, String>) {
        for (folder, text) in rules {
            self.replaced.add(&self.prefix.join(unescape_path(folder)), text.as_bytes());
        }
    }

    /// Notes the guest's own rules for a folder. It must come before any question about what is in it.
    pub fn changed_by_guest(&mut self, folder: &Path, text: &[u8]) -> Result<()> {
        self.load(&self.prefix.join(folder), Some(text))
    }

    pub fn covers(&mut self, path: &Path, is_folder: bool) -> Result<Option<By>> {
        let path = self.prefix.join(path);
        path.ancestors().skip(1).try_for_each(|folder| self.load(folder, None))?;
        let [guest, host, replaced] =
            [&self.guest, &self.host, &self.replaced].map(|it| it.covers(&path, is_folder));
        Ok(if guest { Some(By::Guest) } else { (host || replaced).then_some(By::HostAlone) })
    }

    fn load(&mut self, folder: &Path, of_guest: Option<&[u8]>) -> Result<()> {
        if self.loaded.insert(folder.into()) {
            let file = self.top.read(&folder.join(IGNORE_FILE))?;
            let text = file.map(|it| it.blob.content).unwrap_or_default();
            self.host.add(folder, &text);
            self.guest.add(folder, of_guest.unwrap_or(&text));
        }
        Ok(())
    }
}
