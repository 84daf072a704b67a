//! What grants expand to. Real tools run under them in the rig's tests.

use caisson_policy::{Expansion, Grants, Policy, Registries, Registry, Site, expand};

use crate::{expect, judge, sent, spec};

pub(crate) fn registries() -> Registries {
    let registry = |index| Registry {
        indexes: vec![Site::new(index)],
        downloads: vec![Site::new("https://files.test/")],
    };
    [
        ("pip", "https://index.test/simple/"),
        ("npm", "https://index.test/"),
        ("cargo", "https://index.test/c+i"),
        ("apt", "http://index.test/debian"),
        ("go", "https://index.test/go"),
        ("maven", "https://index.test/m2"),
        ("conda", "https://index.test/forge"),
        ("huggingface", "https://hub.test"),
    ]
    .map(|(tool, index)| (tool.to_owned(), registry(index)))
    .into()
}

fn expansion(grants: &str) -> Result<Expansion, String> {
    let spec = spec(&format!("grants = [{grants}]"));
    expand(&spec, &Grants::builtin(), &registries()).map_err(|error| error.to_string())
}

pub(crate) fn granted(grants: &str) -> Policy {
    Policy::compile(&expansion(grants).unwrap().policy).unwrap()
}

#[track_caller]
pub(crate) fn gets(policy: &Policy, allowed: &str, denied: &str) {
    for (urls, expected) in [(allowed, true), (denied, false)] {
        for url in urls.split_whitespace() {
            let scheme = if url.contains("://") { "" } else { "https://" };
            assert_eq!(judge(policy, &format!("GET {scheme}{url}")).is_ok(), expected, "{url}");
        }
    }
}

#[test]
fn every_built_in_grant_expands_to_rules_that_a_user_could_write() {
    assert_eq!(
        Grants::builtin().names().join(" "),
        "anthropic apt cargo conda git go hf huggingface mamba maven micromamba npm oci openai pip uv"
    );
    let git = "{ tool = 'git', url = 'https://git.test/a', push = ['refs/heads/a'], secret = 'k' }";
    let policy =
        expansion(&format!("'pip', 'npm', 'cargo', 'apt', 'go', 'maven', 'conda', 'hf', {git}"))
            .unwrap()
            .policy;
    assert!(policy.grants.is_empty());
    assert_eq!(spec(&policy.to_toml()), policy);
    assert_eq!(expansion("'uv'"), expansion("'pip'"));
}

#[test]
fn pip_reads_only_pages_and_files() {
    gets(
        &granted("'pip'"),
        "index.test/simple/zope-interface/ index.test/packages/a/b/Zope.Interface-5.0.tar.gz
         files.test/packages/ab/cd/torch-2.1.0%2Bcpu-cp311-cp311-linux_x86_64.whl.metadata",
        &format!(
            "index.test/simple/ index.test/account/ index.test/simple/a/b/ files.test/a.txt
             index.test/simple/{0}/ files.test/{0}{0}/a-1.whl http://index.test/simple/a/",
            "a".repeat(101)
        ),
    );
    expect(&granted("'pip'"), &[("POST https://index.test/simple/a/", "method_not_allowed")]);
}

#[test]
fn packages_narrows_each_tool_to_the_names_given() {
    let only = |tool, names| granted(&format!("{{ tool = '{tool}', packages = [{names}] }}"));
    gets(
        &only("pip", "'Left.Pad'"),
        "index.test/simple/left-pad/ files.test/a/left_pad-1.0-py3-none-any.whl",
        "index.test/simple/leftxpad/ files.test/left-pad/other-1.0.zip files.test/left_pad_x-1.zip",
    );
    gets(
        &only("npm", "'left-pad', '@acme/ui'"),
        "index.test/left-pad index.test/@acme%2fui index.test/@acme/ui/-/ui-1.0.0.tgz
         files.test/left-pad/-/left-pad-1.0.0.tgz",
        "index.test/ui index.test/@evil%2fleft-pad index.test/left-pad2 files.test/x/-/x-1.0.0.tgz",
    );
    gets(
        &only("cargo", "'serde_json', 'h2'"),
        "index.test/c+i/config.json index.test/c+i/se/rd/serde_json index.test/c+i/2/h2
         files.test/api/v1/crates/h2/0.4.0/download files.test/crates/h2/h2-0.4.0.crate",
        "index.test/c+i/se/rd/serde files.test/h2/serde/1.0.0/download index.test/cci/config.json",
    );
    gets(
        &only("apt", "'g++'"),
        "http://index.test/debian/dists/stable/InRelease http://index.test/debian/./Packages.xz
         http://index.test/debian/pool/main/g/gcc/g%2b%2b_12.2%7erc1_amd64.deb",
        "http://index.test/debian/pool/main/g/gcc/gcc_12_amd64.deb http://index.test/debian/dists/x/y",
    );
}

#[test]
fn the_paths_of_other_clients_and_archives_are_open_only_for_the_named_packages() {
    let hash = "0a".repeat(20);
    for (tool, name, paths, beside) in [
        ("pip", "a-b", "https://index.test/pypi/NAME/1.0rc1/json", "/pypi/a-b/json /pypi/a-b/1/x"),
        (
            "npm",
            "@a/b",
            &format!(
                "https://index.test/NAME/latest https://index.test/NAME/1.0.0-rc.1
                 https://index.test/download/NAME/1.0.0/{hash}"
            ),
            "/@a/b/text /@a/b/1.0.0/text /download/@a/b/1.0.0/text",
        ),
        (
            "apt",
            "g++",
            "http://index.test/debian/dists/a/pool/stable/amd64/NAME_1_amd64.deb
             http://index.test/debian/dists/a/main/binary-amd64/NAME_1_amd64.deb
             http://index.test/debian/./amd64/NAME_1_amd64.deb",
            "/debian/dists/a/pool/g++.txt /debian/x/y/g++_1_amd64.deb",
        ),
    ] {
        let policy = granted(&format!("{{ tool = '{tool}', packages = ['{name}'] }}"));
        gets(&policy, &paths.replace("NAME", name), &paths.replace("NAME", "other"));
        let origin = if tool == "apt" { "http://index.test" } else { "https://index.test" };
        beside.split(' ').for_each(|path| gets(&policy, "", &format!("{origin}{path}")));
    }
}

#[test]
fn npms_account_routes_stay_closed() {
    gets(
        &granted("'npm'"),
        "index.test/a",
        "index.test/-/whoami index.test/-/npm/v1/tokens index.test/-",
    );
}

#[test]
fn a_header_passes_only_in_the_shape_that_the_tool_gives_it() {
    let policy = granted("'pip'");
    let request =
        |headers| sent(&policy, &format!("GET https://index.test/simple/a/?data\n{headers}"));
    let agent = "user-agent: caisson (pip)";
    let real = ["accept: text/html; q=0.01", "if-none-match: W/\"a1\"", "range: bytes=-9"];
    assert_eq!(request(real.join("\n")), [&["/simple/a/"], &real[..], &[agent]].concat());
    let data = format!(
        "Accept: data\nRange: data\nUser-Agent: data\nIf-None-Match: \"{}\"",
        "a".repeat(81)
    );
    assert_eq!(request(data), ["/simple/a/", agent]);
}

#[test]
fn git_is_one_repository_and_read_only_unless_it_names_refs() {
    let read = "{ tool = 'git', url = 'https://git.test/acme/app.git/' }";
    let advertise = "GET https://git.test/acme/app/info/refs?service=git-receive-pack";
    let push = "POST https://git.test/acme/app.git/git-receive-pack";
    expect(
        &granted(read),
        &[
            ("GET https://git.test/acme/app/info/refs?service=git-upload-pack", "grants[0]"),
            ("POST https://git.test/acme/app.git/git-upload-pack", "grants[0]"),
            ("POST https://git.test/acme/app2/git-upload-pack", "path_not_allowed"),
            ("GET https://git.test/acme/app/issues", "path_not_allowed"),
            (advertise, "query_not_allowed"),
            (push, "path_not_allowed"),
        ],
    );
    assert!(judge(&granted(read), advertise).unwrap_err().detail.contains("is read-only"));
    let write = read.replace('}', ", push = ['refs/heads/a'] }");
    expect(&granted(&format!("{read}, {write}")), &[(advertise, "grants[1]"), (push, "grants[1]")]);
}

#[test]
fn a_grants_secret_goes_only_to_its_index_and_its_budget_is_shared() {
    let policy =
        granted("{ tool = 'pip', secret = 'k', when_tainted = 'keep', budget = { requests = 3 } }");
    assert!(policy.injections().map(|(hosts, _)| hosts.to_string()).eq(["index.test"; 3]));
    let [page, file] = ["index.test/simple/a/", "files.test/a-1.whl"]
        .map(|url| judge(&policy, &format!("GET https://{url}")).unwrap());
    assert!(page.private() && page.accounts().len() == 1 && page.accounts() == file.accounts());
    assert!(policy.judge_name(&"files.test".parse().unwrap(), true).is_ok());
    assert!(granted("'pip'").judge_name(&"files.test".parse().unwrap(), true).is_err());
}

#[test]
fn a_url_in_a_grant_is_not_private_and_its_characters_are_literal() {
    let policy = granted("{ tool = 'pip', url = 'https://own.test/*/${index}' }");
    assert!(!judge(&policy, "GET https://own.test/*/${index}/a/").unwrap().private());
    gets(&policy, "", "own.test/x/${index}/a/ files.test/a-1.whl");
}

#[test]
fn a_grant_that_cannot_work_says_what_to_write() {
    for (grant, advice) in [
        ("'pipp'", "did you mean `pip`? The grants are "),
        ("'maven=junit'", "as in `com.example:lib`"),
        ("'maven=a.b:c:1.0'", "with no version"),
        ("'go=example.com/a@v1.0.0'", "with no version"),
        ("'conda=a*'", "not a package's name"),
        ("'nuget'", "`apt`, `cargo`, `conda`, `git`"),
        ("'git'", "--grant git=URL"),
        ("'git=https://git.test'", "names no repository"),
        ("'pip=requests==2.0'", "with no version"),
        ("'pip=http://localhost:3141/simple'", "[upstream.hosts]"),
        ("{ tool = 'pip', packages = [] }", "leave it out for all"),
        ("{ tool = 'pip', push = ['refs/heads/a'] }", "pip takes no `push`"),
        ("{ tool = 'git', url = 'https://a.test/r', packages = ['a'] }", "git takes no `packages`"),
        ("{ tool = 'apt', secret = 'k' }", "only over TLS"),
    ] {
        let error = expansion(grant).unwrap_err();
        assert!(error.starts_with("grants[0]: ") && error.contains(advice), "{error}");
    }
    let error =
        expand(&spec("grants = ['npm']"), &Grants::builtin(), &Registries::new()).unwrap_err();
    assert!(error.to_string().contains("add npm = ["), "{error}");
}

#[test]
fn the_definition_in_the_manual_adds_a_grant() {
    let manual = include_str!("../../../../docs/grants.md");
    let (_, rest) = manual.split_once("```toml\n# go.toml\n").unwrap();
    let definition = rest.split("```").next().unwrap();
    let dir = tempfile::tempdir().unwrap();
    let load = |text: &str| {
        std::fs::write(dir.path().join("Go.toml"), text).unwrap();
        Grants::load(dir.path()).map_err(|error| error.to_string())
    };
    let grants = load(&format!("\u{feff}{}", definition.replace('\n', "\r\n"))).unwrap();
    let spec =
        spec("grants = [{ tool = 'go', url = 'https://go.test/p', packages = ['a.test/m'] }]");
    let expansion = expand(&spec, &grants, &Registries::new()).unwrap();
    assert_eq!(expansion.env["GOPROXY"], "https://go.test/p");
    let policy = Policy::compile(&expansion.policy).unwrap();
    gets(&policy, "go.test/p/a.test/m/@v/v1.0.0.zip", "go.test/p/a.test/n/@v/list go.test/p/x");

    assert!(load("version = 2\nnew = 1").unwrap_err().contains("version 2 is not known"));
    assert!(
        load("version = 1\nrules = []").unwrap_err().contains("Go.toml:2: unknown field `rules`")
    );
    assert_eq!(
        Grants::load(&dir.path().join("absent")).unwrap().names(),
        Grants::builtin().names()
    );
}
