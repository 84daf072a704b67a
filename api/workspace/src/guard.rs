//! Keeps a guest from making git run its code on this host.
//!
//! Git runs what a repository's folder tells it to: hooks, and commands in its settings or in a
//! rebase under way. So only history is written there, no other folder may become a repository,
//! and the files that the host's own settings name for git to run or read are left alone.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use caisson_patch::{folded, is_dot_git};

/// The files at the top of a repository's folder that are only data, besides each `*HEAD`.
const DATA_FILES: [&str; 9] = [
    "index",
    "packed-refs",
    "shallow",
    "description",
    "commit_editmsg",
    "merge_msg",
    "merge_mode",
    "auto_merge",
    "merge_rr",
];
/// The folders there that hold only data.
const DATA_FOLDERS: [&str; 5] = ["objects", "refs", "logs", "reftable", "rr-cache"];
/// The names that would make one of those a repository itself, or lead git to another.
const NOT_DATA: [&str; 4] = ["objects", "commondir", "alternates", "http-alternates"];
/// How much of `HEAD` git reads to know a repository.
const HEAD_BYTES: u64 = 255;

/// What a folder is to git.
#[derive(Clone, Copy, PartialEq)]
pub enum Zone {
    /// No part of a repository's own folder.
    Outside,
    /// `.git`, or a bare repository.
    Repository,
    Data,
    Hooks,
    Info,
    Lfs,
    /// Nothing is written in it.
    Closed,
}

/// Judges each file of one copy.
#[derive(Default)]
pub struct GitGuard {
    /// What the settings of the repositories met so far name, folded. It need not exist.
    named: Vec<PathBuf>,
}

impl GitGuard {
    /// A guard for a copy into `folder`, which has no link in it, and that folder's zone.
    pub fn at(folder: &Path) -> io::Result<(Self, Zone)> {
        let mut guard = Self::default();
        let home = std::env::home_dir().unwrap_or_default();
        let settings = std::env::var_os("XDG_CONFIG_HOME").map_or(home.join(".config"), Into::into);
        guard.protect(&home.join(".gitconfig"));
        guard.protect(&settings.join("git/config"));
        guard.ask_git(folder)?;
        let mut zone = Zone::Outside;
        for above in folder.ancestors().collect::<Vec<_>>().into_iter().rev() {
            // A name such as `x.git` says nothing of a folder that the copy does not fill.
            let is_passed = above != folder && zone == Zone::Outside && !holds_head(above);
            if !is_passed || above.file_name().is_some_and(is_dot_git) {
                zone = zone_of(zone, above);
            }
        }
        Ok((guard, zone))
    }

    /// Whether one file at `path` is such as a copy of its folder would leave out.
    pub fn covers_file(path: &Path) -> io::Result<bool> {
        let whole = std::path::absolute(path)?;
        let Some((folder, name)) = whole.parent().zip(whole.file_name()) else { return Ok(false) };
        let folder = folder.canonicalize()?;
        let (guard, zone) = Self::at(&folder)?;
        Ok(guard.refuses(zone, &folder.join(name), true, b""))
    }

    /// The zone of `folder`, which is in one of `parent`.
    pub fn enter(&mut self, parent: Zone, folder: &Path) -> io::Result<Zone> {
        // A copy writes neither of these, so they are the host's own.
        let is_repository = [".git", ".git/config"].iter().any(|it| folder.join(it).is_file());
        let zone = zone_of(parent, folder);
        if is_repository || (zone == Zone::Repository && folder.join("config").is_file()) {
            self.ask_git(folder)?;
        }
        Ok(zone)
    }

    /// Whether to leave out what is not a folder. It `is_plain` unless it stands for another file,
    /// as a symbolic link does, and its content starts with `start`.
    pub fn refuses(&self, zone: Zone, path: &Path, is_plain: bool, start: &[u8]) -> bool {
        let own = path.file_name().unwrap_or_default();
        let name = folded(own);
        let is_harmless = match zone {
            Zone::Outside => !is_dot_git(own) && !(is_head(own) && (!is_plain || is_ref(start))),
            _ if !is_plain => false,
            // Without a good one, the folder would no longer be known for a repository.
            Zone::Repository if is_head(own) => is_ref(start),
            Zone::Repository => {
                DATA_FILES.contains(&&*name)
                    || name.ends_with("_head")
                    || name.starts_with("sharedindex.")
            }
            Zone::Data => !NOT_DATA.contains(&&*name) && !is_dot_git(own),
            // Git runs a sample only if a hook is a link to it.
            Zone::Hooks => return !name.ends_with(".sample") || self.named.contains(&fold(path)),
            Zone::Info => name == "exclude" || name == "refs",
            Zone::Lfs | Zone::Closed => false,
        };
        let path = fold(path);
        // A link in place of a folder on the way to a named file would replace that too.
        !is_harmless || self.named.iter().any(|it| path.starts_with(it) || it.starts_with(&path))
    }

    /// Learns which files the settings for `folder` name. Neither question runs anything.
    fn ask_git(&mut self, folder: &Path) -> io::Result<()> {
        let line = |said: Vec<u8>| path(said.strip_suffix(b"\n").unwrap_or(&said)).to_owned();
        let top = folder.join(line(git(folder, &["rev-parse", "--show-toplevel"])?));
        let hooks = line(git(&top, &["rev-parse", "--git-path", "hooks"])?);
        if !hooks.as_os_str().is_empty() {
            self.protect_hooks(&top.join(hooks));
        }
        let listed = git(&top, &["config", "--list", "--show-origin", "-z"])?;
        let mut fields = listed.split(|byte| *byte == 0);
        while let Some((origin, setting)) = fields.next().zip(fields.next()) {
            let Some(origin) = origin.strip_prefix(b"file:") else { continue };
            let mut parts = setting.splitn(2, |byte| *byte == b'\n');
            let (key, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
            let origin = top.join(path(origin));
            self.protect(&origin);
            if key.starts_with(b"include") {
                self.protect(&origin.with_file_name(expanded(value)));
            } else if key == b"core.hookspath" && !value.is_empty() {
                self.protect_hooks(&top.join(expanded(value)));
            }
            // A script in a command, such as a filter's or an alias's.
            let words = value.split(|byte| b" \t\n!\"';&|()".contains(byte));
            let files = words.map(|word| top.join(expanded(word))).filter(|it| it.is_file());
            if is_command(key, value) {
                files.for_each(|file| self.protect(&file));
            }
        }
        Ok(())
    }

    fn protect_hooks(&mut self, hooks: &Path) {
        // Husky's hooks are in `.husky/_`, and each runs its namesake in `.husky`.
        self.protect(hooks.parent().filter(|_| hooks.ends_with("_")).unwrap_or(hooks));
        for hook in fs::read_dir(hooks).into_iter().flatten().flatten() {
            if let Ok(target) = fs::read_link(hook.path()) {
                self.protect(&hooks.join(target));
            }
        }
    }

    /// Leaves alone what `path` names, and where its links lead.
    fn protect(&mut self, path: &Path) {
        let real = path.ancestors().find_map(|known| {
            Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?))
        });
        for path in [Some(path), real.as_deref()].into_iter().flatten().map(fold) {
            if !self.named.contains(&path) {
                self.named.push(path);
            }
        }
    }
}

/// Whether a setting's value is a command line.
fn is_command(key: &[u8], value: &[u8]) -> bool {
    const ENDS: [&str; 14] = [
        "cmd",
        "command",
        "program",
        "helper",
        "editor",
        "pager",
        "askpass",
        "fsmonitor",
        "external",
        "textconv",
        "driver",
        "clean",
        "smudge",
        "process",
    ];
    value.starts_with(b"!") || ENDS.iter().any(|end| key.ends_with(end.as_bytes()))
}

/// What git prints. A host without git, or a folder outside any repository, gives nothing.
fn git(folder: &Path, arguments: &[&str]) -> io::Result<Vec<u8>> {
    let mut git = Command::new("git");
    // The repository's owner may be another user, whose git does read its settings.
    git.args(["-c", "safe.directory=*", "-C"]).arg(folder).args(arguments);
    git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").stdin(Stdio::null());
    match git.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        ran => ran.map(|ran| ran.stdout),
    }
}

fn path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

fn expanded(value: &[u8]) -> PathBuf {
    let home = value.strip_prefix(b"~/").zip(std::env::home_dir());
    home.map_or_else(|| path(value).into(), |(rest, home)| home.join(path(rest)))
}

fn zone_of(parent: Zone, folder: &Path) -> Zone {
    let own = folder.file_name().unwrap_or_default();
    match (parent, &*folded(own)) {
        (Zone::Outside, name)
            if is_dot_git(own) || name.ends_with(".git") || holds_head(folder) =>
        {
            Zone::Repository
        }
        (Zone::Outside, _) => Zone::Outside,
        // A working tree that is kept in its bare repository. No copy writes such a file.
        _ if folder.join(".git").is_file() => Zone::Outside,
        (Zone::Repository, name) if DATA_FOLDERS.contains(&name) => Zone::Data,
        (Zone::Repository, "hooks") => Zone::Hooks,
        (Zone::Repository, "info") => Zone::Info,
        (Zone::Repository, "lfs") => Zone::Lfs,
        (Zone::Lfs, "objects") => Zone::Data,
        (Zone::Data, name) if !NOT_DATA.contains(&name) && !is_dot_git(own) => Zone::Data,
        _ => Zone::Closed,
    }
}

/// Whether git could take this folder for a repository.
fn holds_head(folder: &Path) -> bool {
    let (head, mut start) = (folder.join("HEAD"), Vec::new());
    let Ok(found) = head.symlink_metadata() else { return false };
    if found.is_file() {
        let _ = File::open(head).and_then(|it| it.take(HEAD_BYTES).read_to_end(&mut start));
    }
    found.is_symlink() || is_ref(&start)
}

/// Whether this starts as a `HEAD` must: with a branch or an object's name.
fn is_ref(start: &[u8]) -> bool {
    let is_object = start.get(..40).is_some_and(|name| name.iter().all(u8::is_ascii_hexdigit));
    is_object || start.strip_prefix(b"ref:").is_some_and(|it| it.trim_ascii().starts_with(b"refs/"))
}

pub fn is_head(name: &OsStr) -> bool {
    folded(name) == "head"
}

fn fold(path: &Path) -> PathBuf {
    let mut whole = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(whole.pop()),
            // The mark keeps a name that folds to nothing.
            Component::Normal(name) => whole.push(folded(name) + "_"),
            _ => {}
        }
    }
    whole
}
