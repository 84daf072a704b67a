//! Git's own HTTP back end, run as a CGI program by a site.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use http::Response;
use http::response::Builder;
use tempfile::TempDir;

use crate::{Outcome, Seen, Site};

/// Repositories under `/git/` on every host of a site. Anyone whom the site lets in may push.
pub struct GitServer(TempDir);

impl GitServer {
    /// Makes the site serve git, with no repository yet.
    pub fn start(site: &Site) -> Self {
        let root = tempfile::tempdir().unwrap();
        site.serve_git(root.path().into());
        Self(root)
    }

    /// Makes `/git/NAME`, also served as `NAME.git`. Its branch `main` has a `README` of `hello`.
    pub fn create(&self, name: &str) {
        let bare = self.0.path().join(format!("{name}.git"));
        let work = tempfile::tempdir().unwrap();
        std::fs::write(work.path().join("README"), "hello\n").unwrap();
        let commit = "-c user.name=Test -c user.email=test@git.test commit -qm Start";
        for step in ["init -qb main", "add README", commit] {
            Outcome::of(git().args(step.split(' ')).current_dir(&work)).ok();
        }
        Outcome::of(git().args(["clone", "-q", "--bare"]).args([work.path(), &bare])).ok();
    }

    /// Adds a commit of `count` different files to `main`, and allows partial clones.
    pub fn add_files(&self, name: &str, count: usize) {
        let mut commit = tempfile::tempfile().unwrap();
        let files = (0..count).map(|n| format!("M 644 inline {}/{n}\ndata 8\n{n:08}\n", n / 500));
        let head = "commit refs/heads/main\ncommitter Test <test@git.test> 0 +0000\ndata 0\n\
                    from refs/heads/main^0\n";
        write!(commit, "{head}{}", files.collect::<String>()).unwrap();
        commit.rewind().unwrap();
        let bare = self.0.path().join(format!("{name}.git"));
        Outcome::of(git().current_dir(bare).args(["fast-import", "--quiet"]).stdin(commit)).ok();
        self.inspect(name, &["config", "uploadpack.allowFilter", "true"]).ok();
    }

    /// Runs git in the repository `name`, to see what arrived.
    pub fn inspect(&self, name: &str, arguments: &[&str]) -> Outcome {
        Outcome::of(git().current_dir(self.0.path().join(format!("{name}.git"))).args(arguments))
    }
}

fn git() -> Command {
    let mut git = Command::new("git");
    git.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
    git
}

pub(crate) fn cgi(root: &Path, request: &Seen) -> (Builder, Vec<u8>) {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    let mut body = tempfile::tempfile().unwrap();
    body.write_all(&request.body).unwrap();
    body.rewind().unwrap();
    let header = |name| request.header(name).unwrap_or_default();
    let variables = [
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "test"),
        ("REQUEST_METHOD", &request.method),
        ("PATH_INFO", path.trim_start_matches("/git")),
        ("QUERY_STRING", query),
        ("CONTENT_TYPE", header("content-type")),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
        ("HTTP_GIT_PROTOCOL", header("git-protocol")),
    ];
    let mut backend = git();
    backend.arg("http-backend").env("GIT_PROJECT_ROOT", root).envs(variables).stdin(body);
    let output = backend.output().unwrap().stdout;

    let mut rest = &output[..];
    let mut head = Response::builder();
    for line in crate::read_head(&mut rest).unwrap().lines() {
        head = match line.split_once(": ") {
            Some(("Status", status)) => head.status(&status[..3]),
            Some((name, value)) => head.header(name, value),
            None => head,
        };
    }
    (head, rest.to_vec())
}
