//! Makes the `.git` that a guest gets. It is built anew, so it has no hook, stash, reflog or
//! unreachable object, and of the settings only those listed here.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use caisson_model::Result;
use url::Url;

use crate::git::{Run, fields, git, own_file};

const KEPT_SETTINGS: &str = r"^(user\.(name|email)|core\.(autocrlf|eol)|remote\..*\.(url|fetch)|branch\..*\.merge)$|^branch\..*\.remote$";

/// Writes it into `into`. Gives the objects at which its references point.
pub(crate) fn copy(top: &Path, into: &Path) -> Result<BTreeSet<String>> {
    let new = |arguments: &[&str]| {
        let mut git = git(into, arguments);
        git.envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")]);
        git
    };
    let format = git(top, &["rev-parse", "--show-object-format"]).text()?;
    new(&["init", "-q", "--template=", "--object-format", &format]).bytes()?;
    let own = into.join(".git");

    let list = ["for-each-ref", "--format=%(objectname) %(refname)"];
    let references = git(top, &list).args(["refs/heads", "refs/tags", "refs/remotes"]).bytes()?;
    fs::write(own.join("packed-refs"), &references)?;
    let commit = git(top, &["rev-parse", "-q", "--verify", "HEAD"]).text().ok();
    let branch = git(top, &["symbolic-ref", "HEAD"]).text().map(|name| format!("ref: {name}"));
    fs::write(own.join("HEAD"), branch.ok().or(commit.clone()).unwrap_or_default() + "\n")?;
    fs::create_dir_all(own.join("info"))?;
    for name in ["shallow", "info/exclude"] {
        if let Ok(content) = fs::read(own_file(top, name)?) {
            fs::write(own.join(name), content)?;
        }
    }

    let references = String::from_utf8_lossy(&references);
    let tips = references.lines().filter_map(|line| line.split(' ').next()).map(String::from);
    let tips: BTreeSet<_> = tips.chain(commit).collect();
    let pack = ".git/objects/pack/pack-history.pack";
    git(top, &["pack-objects", "-q", "--revs", "--indexed-objects", "--delta-base-offset"])
        .args(["--missing=allow-promisor", "--stdout"])
        .stdout(File::create(into.join(pack))?)
        .fed(tips.iter().flat_map(|tip| [tip, "\n"]).collect::<String>().as_bytes())?;
    new(&["index-pack", pack]).bytes()?;
    new(&["update-index", "-z", "--index-info"]).fed(&git(top, &["ls-files", "-sz"]).bytes()?)?;

    // Git fails if nothing matches.
    let settings = git(top, &["config", "-z", "--get-regexp", KEPT_SETTINGS]).bytes();
    for setting in fields(&settings.unwrap_or_default()).map(String::from_utf8_lossy) {
        let Some((key, value)) = setting.split_once('\n') else { continue };
        let is_address = key.ends_with(".url") || key.ends_with(".remote");
        if let Some(value) = if is_address { without_login(value) } else { Some(value.into()) } {
            new(&["config", "--add", "--", key, &value]).bytes()?;
        }
    }
    Ok(tips)
}

/// A remote's address, less all that could be a credential; or nothing, if that cannot be told.
fn without_login(address: &str) -> Option<String> {
    if address.contains("::") {
        return None;
    }
    if !address.contains("://") {
        // `git@host:path`, a path, or another remote's name.
        let has_password = address.split_once('@').is_some_and(|(login, _)| login.contains(':'));
        return (!has_password).then(|| address.into());
    }
    let mut url = Url::parse(address).ok()?;
    if url.has_host() {
        url.set_password(None).ok()?;
        url.set_username(if url.scheme() == "ssh" && url.username() == "git" { "git" } else { "" })
            .ok()?;
    }
    url.set_query(None);
    url.set_fragment(None);
    Some(url.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_loses_its_credentials() {
        for (given, kept) in [
            ("https://ann:token@example.com/a.git", Some("https://example.com/a.git")),
            ("https://token@example.com/a.git?key=token#token", Some("https://example.com/a.git")),
            ("ssh://git@example.com/a.git", Some("ssh://git@example.com/a.git")),
            ("git@example.com:a/b.git", Some("git@example.com:a/b.git")),
            ("ann:token@example.com:a.git", None),
            ("ext::helper --token token", None),
            ("origin", Some("origin")),
        ] {
            assert_eq!(without_login(given).as_deref(), kept, "{given}");
        }
    }
}
