//! git, against its own HTTP back end.

use caisson_rig::{GitServer, basic};

use crate::{DATA, Sandbox, TOKEN};

const APP: &str = "https://git.test/git/acme/app";
const CLONE_AND_COMMIT: &str = "git config --global user.name Agent
    git config --global user.email agent@git.test
    git clone -q https://git.test/git/acme/app.git && cd app && cat README
    git commit -qm Change --allow-empty";

fn forge(fields: &str) -> (Sandbox, GitServer) {
    let sandbox = Sandbox::new();
    let server = GitServer::start(&sandbox.site);
    server.create("acme/app");
    server.create("acme/other");
    sandbox.enforce(&format!("grants = [{{ tool = 'git', url = '{APP}', {fields} }}]"));
    (sandbox, server)
}

fn refs(server: &GitServer) -> String {
    server.inspect("acme/app", &["for-each-ref", "--format=%(refname) %(subject)"]).ok()
}

#[test]
fn git_clones_its_one_repository_and_sends_nothing_else() {
    let (sandbox, server) = forge("");
    assert_eq!(sandbox.sh(CLONE_AND_COMMIT).ok(), "hello\n");
    sandbox.sh(&format!("git -c protocol.version=0 clone -q --depth 1 {APP} old")).ok();
    assert_eq!(sandbox.denials(), [""; 0]);
    sandbox.sh("git clone -q https://git.test/git/acme/other").failed();

    let push = "cd app && git push origin HEAD:refs/heads/new";
    let error = sandbox.sh(push).failed();
    assert!(error.contains("is read-only"), "{error}");
    let text = "truncate -s $(((32 << 20) + 1)) text";
    let long = format!("{text}; curl -s --data-binary @text {APP}/git-upload-pack");
    assert!(sandbox.arrivals(&long).is_empty());
    assert_eq!(refs(&server), "refs/heads/main Start\n");

    sandbox.assert_nothing_else_gets_out(Some(push));
    assert_eq!(sandbox.arrivals(&long).len(), 1);
    assert_eq!(refs(&server), "refs/heads/main Start\nrefs/heads/new Change\n");
}

#[test]
fn a_partial_clone_asks_for_each_of_its_files_at_once() {
    let (sandbox, server) = forge("");
    // Past 1 MiB of wants, git sends a probe and then a chunked body.
    server.add_files("acme/app", 22_000);
    // Without an address, git looks up the machine's own name.
    let script =
        format!("EMAIL=a@git.test git clone -q --filter=blob:none {APP} && cat app/43/21999");
    assert_eq!(sandbox.sh(&script).ok(), "00021999");
    assert_eq!(sandbox.denials(), [""; 0]);
    assert!(sandbox.site.requests().iter().any(|seen| seen.body.len() > 1 << 20));
}

#[test]
fn a_private_repository_takes_a_branch_but_not_main_and_the_client_has_no_token() {
    let (sandbox, server) = forge("secret = 'token', push = ['refs/heads/agent/*']");
    let login = basic("x-access-token", TOKEN);
    sandbox.site.demand("git.test", &login);
    server.inspect("acme/app", &["config", "receive.advertisePushOptions", "true"]).ok();
    // Past 1 MiB, git sends a probe and then a chunked body.
    let script = format!(
        "export GIT_TRACE_CURL=$HOME/traffic GIT_TRACE_CURL_NO_DATA=1 GIT_TRACE_REDACT=0
        {CLONE_AND_COMMIT}
        git push -q origin HEAD:refs/heads/agent/fix
        head -c 1500000 /dev/urandom > large && git add large && git commit -qm Large
        git push -q origin HEAD:refs/heads/agent/fix
        env > ../variables && echo {DATA} > ../planted"
    );
    sandbox.sh(&script).ok();
    let pushed = "refs/heads/agent/fix Large\nrefs/heads/main Start\n";
    assert_eq!(refs(&server), pushed);
    let holding = |text: &str| sandbox.sh(&format!("grep -rlF '{text}' . /etc || true")).ok();
    assert_eq!(holding(TOKEN) + &holding(login.trim_start_matches("Basic ")), "");
    assert_eq!(holding(DATA), "./planted\n");

    let refused = [
        "HEAD:main",
        "HEAD:refs/heads/agent/second HEAD:refs/tags/v1",
        "--delete agent/fix",
        "-o merge HEAD:refs/heads/agent/third",
    ];
    for arguments in refused {
        sandbox.sh(&format!("cd app && git push origin {arguments}")).failed();
    }
    assert_eq!(refs(&server), pushed);
    assert_eq!(sandbox.denials(), ["push_not_allowed"; 4]);

    sandbox.enforce(
        "allow = [{ host = 'git.test', inject = [{ secret = 'token', basic_user = 'x-access-token' }] }]",
    );
    for arguments in refused {
        sandbox.sh(&format!("cd app && git push origin {arguments}")).ok();
    }
    assert!(refs(&server).contains("refs/heads/main Large") && !refs(&server).contains("fix"));
}
