//! Brings a guest's new commits back, as a bundle that is checked, and only into `refs/caisson/`.

use std::collections::BTreeSet;
use std::path::Path;

use caisson_client::escape;
use caisson_model::{CommandInfo, Error, FileInfo, NewCommand, Result};

use crate::changes::Guest;
use crate::git::{Run, git};
use crate::record::GUEST_FOLDER;

/// Where the guest writes it, under the workspace.
const BUNDLE: &str = ".git/caisson.bundle";
const MAX_REFERENCES: usize = 1000;
const BUNDLE_SECONDS: u64 = 300;

/// A bundle of all that the guest's branches have beyond `tips`, if there is any.
pub(crate) async fn bundle(
    guest: Guest<'_>,
    tips: &BTreeSet<String>,
    max_mib: u64,
) -> Result<Option<Vec<u8>>> {
    let script = format!(
        "known=$(cat); git() {{ printf %s \"$known\" | command git -c safe.directory='*' \"$@\"; }}
        [ -z \"$(git rev-list -1 --all --stdin)\" ] && exit 3
        git bundle create -q {BUNDLE} --all --stdin"
    );
    let command = NewCommand {
        stdin: Some(tips.iter().map(|tip| format!("^{tip}\n")).collect()),
        cwd: Some(GUEST_FOLDER.into()),
        user: Some("root".into()),
        timeout_seconds: Some(BUNDLE_SECONDS),
        ..NewCommand::shell(&script)
    };
    let ran: CommandInfo =
        guest.client.post(&format!("{}/commands", guest.route), &command).await?;
    match ran.exit_code {
        Some(0) => {}
        Some(3) if ran.stderr.is_empty() => return Ok(None),
        _ => {
            return Err(Error::invalid(format!(
                "the guest's git says {:.300?}",
                ran.stderr.trim()
            )));
        }
    }
    let path = escape(&format!("{GUEST_FOLDER}/{BUNDLE}"));
    let info: FileInfo = guest.client.get(&format!("{}/stat?path={path}", guest.route)).await?;
    if info.size >> 20 >= max_mib {
        return Err(Error::invalid(format!("they pass {max_mib} MiB")));
    }
    guest.read(BUNDLE.as_ref(), info.size).await.map(Some)
}

/// Stores a bundle's objects if git's strictest check passes them, and gives the new references.
/// Git is not given the file as a remote: an older one would skip that check, and would take a
/// file that begins with `gitdir:` for the way to another repository.
pub(crate) fn fetch(top: &Path, sandbox: &str, bundle: &[u8], max_mib: u64) -> Result<Vec<String>> {
    let malformed = || Error::invalid("the guest's bundle is malformed");
    let end = bundle.windows(2).position(|pair| pair == b"\n\n").ok_or_else(malformed)?;
    let (head, pack) = (String::from_utf8_lossy(&bundle[..end]), &bundle[end + 2..]);
    let mut lines = head.lines();
    if !matches!(lines.next(), Some("# v2 git bundle" | "# v3 git bundle")) {
        return Err(malformed());
    }
    let (mut names, mut updates) = (Vec::new(), String::new());
    for line in lines.filter(|line| !line.starts_with(['-', '@'])) {
        let (id, name) = line.split_once(' ').ok_or_else(malformed)?;
        let Some(name) = name.strip_prefix("refs/heads/").or((name == "HEAD").then_some(name))
        else {
            continue;
        };
        let is_id = [40, 64].contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !is_id || name.contains('\0') || names.len() == MAX_REFERENCES {
            return Err(malformed());
        }
        let name = format!("refs/caisson/{sandbox}/{name}");
        updates += &format!("update {name}\0{id}\0\0");
        names.push(name);
    }
    git(top, &["index-pack", "--strict", "--fix-thin", "--stdin"])
        .env("GIT_ALLOC_LIMIT", format!("{max_mib}m"))
        .fed(pack)?;
    git(top, &["update-ref", "--no-deref", "-z", "--stdin"]).fed(updates.as_bytes())?;
    Ok(names)
}
