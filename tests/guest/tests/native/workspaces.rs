//! A folder goes in, and only what is safe comes back.

use caisson_guest_tests::World;

const REPOSITORY: &str = r#"
git init -q -b main repo && cd repo && mkdir -p src docs hooks node_modules ../outside
for name in src/a src/b src/c docs/d hooks/pre-commit run.sh; do echo "$name" >$name; done
printf '.env\nnode_modules/\n' >.gitignore && ln -s ../outside out
git add . && git commit -qm first
echo hunter2 >.env && echo big >node_modules/x && echo draft >untracked
git remote add origin https://ann:hunter2@example.com/a.git && git config http.extraHeader 'X: hunter2'
git config core.hooksPath hooks && git config include.path ../local.cfg
git config user.name Ann && git config user.email ann@example.com
"#;

#[test]
fn changes_come_back_as_a_patch_and_as_files_and_a_conflict_changes_nothing() {
    let world = World::with_base();
    let daemon = world.serve();
    world.sh(REPOSITORY).ok();
    let id =
        world.sh("cp -a repo copy; caisson create job --image base --workspace repo -u user").ok();
    let job = daemon.sandbox(id.trim());
    let seen = job.sh(
        "git status -s; git log --format=%s; git remote get-url origin; ls -A; ! grep -r hunter2 .",
    );
    let listed = ".git .gitignore docs hooks out run.sh src untracked ".replace(' ', "\n");
    assert_eq!(seen, format!("?? untracked\nfirst\nhttps://example.com/a.git\n{listed}"));
    assert_eq!(world.cli(&["diff", "job"]).ok(), "");

    job.sh(r"echo new >src/a; git commit -qam second; mv src/b 'src/é b'; rm -r docs; echo file >docs; chmod +x run.sh
        printf '\0\377' >binary; ln -s src/a link; touch src/c; echo guest >.env; mkdir -p build empty; touch build/x; echo build >>.gitignore");
    world.sh("caisson diff job >patch; cd copy; git apply ../patch; mkdir empty").ok();

    world.sh("echo mine >repo/src/a; echo mine >repo/binary; cp -a repo before").ok();
    world.cli(&["apply", "job"]).refused(1, &["nothing was written", "binary", "src/a"]);
    world
        .sh("diff -r --no-dereference repo before; cd repo; git checkout -q src/a; rm binary")
        .ok();

    let applied = world.cli(&["apply", "job"]).ok();
    assert_eq!(
        applied,
        "M .gitignore\nA binary\nA docs\nD docs/d\nA link\nM run.sh\nM src/a\nD src/b\nA src/é b\n"
    );
    let after = world.sh(&format!(
        "diff -r --no-dereference -x .git repo copy; cd repo; test -x run.sh; cat .env; git log --format=%s refs/caisson/{}/main; git log --format=%s",
        job.id
    ));
    assert_eq!(after.ok(), "hunter2\nsecond\nfirst\nfirst\n");

    // A later apply brings only what is new, also if that is the first content again.
    job.sh("echo src/a >src/a; rm binary");
    world.sh("echo mine >repo/run.sh").ok();
    assert_eq!(world.cli(&["apply", "job"]).ok(), "D binary\nM src/a\n");
    world.sh("caisson rm job; [ -z \"$(ls .local/state/caisson/workspaces)\" ]").ok();
}

#[test]
fn a_hostile_guest_changes_nothing_outside_and_nothing_that_git_runs() {
    let world = World::new();
    world.sh(REPOSITORY).ok();
    world.write("attack", r#"
        mkdir -p .git/hooks; echo evil >.git/hooks/pre-commit; echo '[core] fsmonitor = evil' >>.git/config
        echo evil >hooks/pre-commit; echo evil >hooks/post-merge; echo evil >local.cfg
        for git in .GIT src/.git 'src/.git ' GIT~1; do mkdir -p "$git/hooks"; echo evil >"$git/config"; done
        mkdir -p bare/objects bare/refs linked; echo 'ref: refs/heads/main' >bare/HEAD; echo 'gitdir: ../bare' >linked/.git
        rm -r docs; ln -s ../outside docs
        ln -s /etc absolute; ln -s .git/hooks inner; ln -s . here; ln -s here/.. above; ln -s out/x through
        : >.gitignore; echo evil >.env; mkdir node_modules; echo evil >node_modules/x
        mkdir .vscode; echo evil >.vscode/tasks.json; echo evil >src/.ENVRC
        mkfifo pipe; echo fine >src/a"#);
    let ran = world
        .sh("cp -a repo before; caisson run --workspace repo --apply -- sh -ec \"$(cat attack)\"");
    for name in [
        "hooks/pre-commit",
        "local.cfg",
        ".env",
        ".GIT",
        "src/.git",
        "bare/HEAD",
        "linked/.git",
        "docs",
        "above",
        "src/.ENVRC",
        "pipe",
    ] {
        assert!(ran.stderr.contains(&format!("left out {name}: ")), "{name} in {ran:?}");
    }
    ran.ok();
    let differs = world.sh("! grep -r evil repo outside; rmdir outside; LC_ALL=C diff -rq --no-dereference before repo || true").ok();
    let expected = "Files before/.gitignore and repo/.gitignore differ\nOnly in repo: bare\nOnly in before: docs\n\
        Only in repo: here\nFiles before/src/a and repo/src/a differ\n";
    assert_eq!(differs, expected);
    // What only needed trust is not lost with the sandbox.
    assert_eq!(
        world.sh("grep -h ^+++ .local/state/caisson/patches/*").ok(),
        "+++ b/.vscode/tasks.json\n+++ b/src/.ENVRC\n"
    );

    // A link of the host's is replaced, and never followed.
    let swap = "mkdir outside; caisson run --workspace repo --apply --trust-tools -- sh -c 'rm out; mkdir out; touch out/x .envrc'";
    world.sh(&format!("{swap}; rmdir outside; test -f repo/out/x -a -f repo/.envrc")).ok();
}

#[test]
fn what_a_tools_link_leads_to_needs_trust_and_the_start_of_an_id_serves_to_the_end() {
    let world = World::new();
    let _daemon = world.serve();
    let script = "mkdir -p app/env app/.vscode app/sub; cd app; echo .envrc >.gitignore; touch env/dev
        ln -s env/dev .envrc; ln -s ../tasks .vscode/tasks.json; ln -s ../init sub/.gdbinit
        id=$(caisson create --workspace .); start=${id:0:10}
        caisson exec $start -- sh -c 'for f in env/dev env/prod tasks init; do echo evil >$f; done'
        caisson apply $start 2>&1 | cut -d: -f1; caisson apply --trust-tools $start; caisson rm $start";
    let expected =
        "A env/prod\nleft out env/dev\nleft out init\nleft out tasks\nM env/dev\nA init\nA tasks\n";
    assert_eq!(world.sh(script).ok(), expected);
    assert_eq!(world.sh("ls .local/state/caisson/workspaces").ok(), "");
}

#[test]
fn a_folder_that_is_too_large_is_refused_before_a_sandbox_starts() {
    let world = World::empty();
    world.write("plain/data/big", vec![0; 3 << 20]);
    world.write("plain/cache/bigger", vec![0; 9 << 20]);
    world.write("plain/.gitignore", "cache\n");
    let refused = world.cli(&["run", "--workspace", "plain", "--workspace-mib", "2", "--", "true"]);
    refused.refused(125, &["has 4 MiB", "largest: data (3 MiB)"]);
    assert!(!world.data().exists());
}
