//! Finds where the user's own links lead a tool. With `.envrc -> env/dev`, direnv runs `env/dev`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use caisson_patch::folded;

/// As many as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// Paths in the workspace, folded. They need not exist.
#[derive(Default)]
pub(crate) struct LinkTargets(BTreeSet<PathBuf>);

impl LinkTargets {
    /// Adds the end of `link`, which is a path below `root`, and each further link on the way.
    pub fn add(&mut self, root: &Path, link: &Path) {
        let (mut at, mut rest, mut followed) = (root.to_owned(), link.to_owned(), 0);
        while let Some(part) = rest.clone().components().next() {
            rest = rest.components().skip(1).collect();
            match part {
                Component::ParentDir => drop(at.pop()),
                part => at.push(part),
            }
            if followed < MAX_LINKS
                && let Ok(target) = fs::read_link(&at)
            {
                self.0.extend(at.strip_prefix(root).map(fold));
                at.pop();
                (rest, followed) = (target.join(rest), followed + 1);
            }
        }
        if followed > 0 {
            self.0.extend(at.strip_prefix(root).map(fold));
        }
    }

    /// A link in the place of a folder on the way to a target would replace that too.
    pub fn covers(&self, path: &Path, is_link: bool) -> bool {
        let path = fold(path);
        path.ancestors().any(|above| self.0.contains(above))
            || is_link && self.0.iter().any(|target| target.starts_with(&path))
    }
}

fn fold(path: &Path) -> PathBuf {
    path.iter().map(folded).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn each_step_of_a_chain_is_covered_whether_or_not_it_exists_and_a_loop_ends() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir(root.join("app")).unwrap();
        let absolute = root.join("editor");
        let links = [
            ("app/.envrc", Path::new("../current/./dev")),
            ("current", Path::new("env/v2")),
            (".vscode", &absolute),
            (".exrc", Path::new(".exrc")),
            (".gdbinit", Path::new("../outside")),
        ];
        let mut targets = LinkTargets::default();
        links.iter().for_each(|(link, target)| symlink(target, root.join(link)).unwrap());
        for link in ["app/.envrc", ".vscode", ".exrc", ".gdbinit", "app/missing"] {
            targets.add(&root, link.as_ref());
        }
        let covers = |path: &str| targets.covers(path.as_ref(), false);
        assert_eq!(
            ["env/v2/dev", "ENV/V2/Dev", "current", "editor/tasks.json"].map(covers),
            [true; 4]
        );
        assert_eq!(
            ["env/v2/prod", "env", "app/main.py", "app/missing", "outside"].map(covers),
            [false; 5]
        );
        assert!(targets.covers("env".as_ref(), true));
    }
}
