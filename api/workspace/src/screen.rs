//! Takes out of a guest's changes all that must not be written on this host.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use caisson_model::Result;
use caisson_patch::{Mode, folded, is_dot_git};

use crate::changes::Changes;
use crate::guard::{GitGuard, Zone};
use crate::host_folder::{Content, HostFolder, split};
use crate::left_out::{LeftOut, RUN_BY_TOOL};
use crate::tool_links::LinkTargets;

/// The files and folders that a shell, an editor, an agent, a hook or a forge runs unasked, or that
/// name what it runs. Each matches at any depth.
const TOOL_FILES: [&str; 37] = [
    ".envrc",
    ".direnv",
    ".autoenv",
    ".mise.toml",
    "mise.toml",
    ".vscode",
    ".idea",
    ".zed",
    ".helix",
    ".devcontainer",
    ".devcontainer.json",
    ".exrc",
    ".nvim.lua",
    ".nvimrc",
    ".vimrc",
    ".dir-locals.el",
    ".gdbinit",
    ".lldbinit",
    ".claude",
    ".codex",
    ".cursor",
    ".gemini",
    ".mcp.json",
    ".gitattributes",
    ".gitmodules",
    ".lfsconfig",
    ".githooks",
    ".husky",
    ".pre-commit-config.yaml",
    "lefthook.yml",
    ".lefthook.yml",
    ".hg",
    ".jj",
    ".cargo",
    ".github/workflows",
    ".gitlab-ci.yml",
    ".circleci",
];
const RUN_BY_GIT: &str = "it could make git run the guest's code";

/// `copied_links` are the links that the folder had when it was copied.
pub(crate) fn screen(
    host: &HostFolder,
    changes: &mut Changes,
    copied_links: &[PathBuf],
    trust_tools: bool,
) -> Result<()> {
    let (guard, zone) = GitGuard::at(&host.path)?;
    let is_link = |new: &Content| new.blob.mode == Mode::Link;
    let links = changes.files.iter().filter(|(_, it)| it.new.as_ref().is_some_and(is_link));
    let new_links = links.map(|(path, _)| path.clone()).collect();
    let zones = HashMap::from([(PathBuf::new(), zone)]);
    let tool_targets = tool_targets(host, changes, copied_links);
    let mut screen = Screen { host, guard, zones, new_links, tool_targets, trust_tools };
    for (path, change) in std::mem::take(&mut changes.files) {
        match screen.objection(&path, change.new.as_ref())? {
            Some(reason) => changes.left_out.push(LeftOut::new(&path, reason)),
            None => drop(changes.files.insert(path, change)),
        }
    }
    for folder in std::mem::take(&mut changes.new_empty_folders) {
        if screen.zone(&folder)? == Zone::Outside && screen.objection(&folder, None)?.is_none() {
            changes.new_empty_folders.push(folder);
        }
    }
    Ok(())
}

/// Where the host's tool files lead, if they are links. Git often ignores them, so beside those that
/// were copied it looks in each folder above a change.
fn tool_targets(host: &HostFolder, changes: &Changes, copied_links: &[PathBuf]) -> LinkTargets {
    let above = changes.files.keys().flat_map(|path| path.ancestors().skip(1));
    let mut links = BTreeSet::from_iter(copied_links.iter().cloned());
    for folder in BTreeSet::from_iter(above) {
        for path in entries(host, folder).into_iter().filter(|path| is_tool_file(path, true)) {
            links.extend(entries(host, &path));
            links.insert(path);
        }
    }
    let mut targets = LinkTargets::default();
    for link in links.iter().filter(|link| is_tool_file(link, true)) {
        targets.add(&host.path, link);
    }
    targets
}

fn entries(host: &HostFolder, folder: &Path) -> Vec<PathBuf> {
    let found = std::fs::read_dir(host.path.join(folder)).into_iter().flatten().flatten();
    found.map(|entry| folder.join(entry.file_name())).collect()
}

struct Screen<'a> {
    host: &'a HostFolder,
    guard: GitGuard,
    zones: HashMap<PathBuf, Zone>,
    new_links: BTreeSet<PathBuf>,
    tool_targets: LinkTargets,
    trust_tools: bool,
}

impl Screen<'_> {
    fn objection(&mut self, path: &Path, new: Option<&Content>) -> Result<Option<&'static str>> {
        let (is_link, bytes) =
            new.map_or((false, &[][..]), |it| (it.blob.mode == Mode::Link, &it.blob.content));
        let zone = self.zone(split(path).0)?;
        Ok(
            if zone != Zone::Outside
                || self.guard.refuses(zone, &self.host.path.join(path), !is_link, bytes)
            {
                Some(RUN_BY_GIT)
            } else if is_link && !self.stays_inside(path, OsStr::from_bytes(bytes).as_ref())? {
                Some("it is a link that could lead out of the workspace")
            } else {
                let is_run = is_tool_file(path, is_link) || self.tool_targets.covers(path, is_link);
                (!self.trust_tools && is_run).then_some(RUN_BY_TOOL)
            },
        )
    }

    fn zone(&mut self, folder: &Path) -> Result<Zone> {
        if let Some(zone) = self.zones.get(folder) {
            return Ok(*zone);
        }
        let parent = self.zone(split(folder).0)?;
        let zone = self.guard.enter(parent, &self.host.path.join(folder))?;
        self.zones.insert(folder.into(), zone);
        Ok(zone)
    }

    /// A link may climb, and then descend through real folders. Only its end may be another link.
    fn stays_inside(&self, link: &Path, target: &Path) -> Result<bool> {
        let (mut at, mut has_descended) = (split(link).0.to_owned(), false);
        let is_link_here =
            |path: &Path| self.host.describe(path).map(|it| it.is_some_and(|it| it.is_symlink()));
        for part in target.components() {
            if has_descended && (self.new_links.contains(&at) || is_link_here(&at)?) {
                return Ok(false);
            }
            match part {
                Component::CurDir => {}
                Component::ParentDir if !has_descended && at.pop() => {}
                Component::Normal(name) if !is_dot_git(name) && name.len() < 256 => {
                    at.push(name);
                    has_descended = true;
                }
                _ => return Ok(false),
            }
        }
        let ends_inside = || {
            self.host.path.join(&at).canonicalize().is_ok_and(|it| it.starts_with(&self.host.path))
        };
        let is_whole =
            !target.as_os_str().is_empty() && !target.as_os_str().as_bytes().contains(&0);
        Ok(is_whole && (!has_descended || !is_link_here(&at)? || ends_inside()))
    }
}

fn is_tool_file(path: &Path, is_link: bool) -> bool {
    let names: String = path.iter().map(|name| format!("/{}", folded(name))).collect();
    // A link in place of the folder above would bring its own.
    let stands_for = |file: &str| {
        is_link && file.split_once('/').is_some_and(|(above, _)| names.ends_with(above))
    };
    names.ends_with(".code-workspace")
        || TOOL_FILES
            .iter()
            .any(|file| format!("{names}/").contains(&format!("/{file}/")) || stands_for(file))
}
