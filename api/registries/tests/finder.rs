//! Finding registries, with the machine's real tools and servers on loopback.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::net::Ipv4Addr;
use std::sync::Arc;

use caisson_egress::{Dialer, StandIn, UpstreamConfig};
use caisson_policy::{Grants, Policy, PolicySpec, expand};
use caisson_registries::{Finder, Found, RegistryConfig};
use caisson_rig::{Site, TestCa, basic, python_tools, registries};
use tempfile::TempDir;

/// A host with a home of its own, on which `index.test` and `extra.test` are one local site.
struct Host {
    site: Site,
    ca: TestCa,
    home: TempDir,
    index: String,
    files: String,
}

impl Host {
    fn new() -> Self {
        let ca = TestCa::new();
        let site = Site::start(&ca);
        let (index, files) = (site.origin("index.test"), site.origin("files.test"));
        Self { site, ca, home: tempfile::tempdir().unwrap(), index, files }
    }

    fn write(&self, path: &str, text: &str) -> String {
        let path = self.home.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path.display().to_string()
    }

    fn finder(&self, config: &str, variables: &[(&str, &str)]) -> Finder {
        let local = |name: &str| (name.parse().unwrap(), Ipv4Addr::LOCALHOST.into());
        let mut upstream = UpstreamConfig::default();
        upstream.ca_files.push(self.ca.file());
        upstream.hosts = ["index.test", "extra.test", "untrusted.test"].map(local).into();
        self.finder_with(Dialer::with_environment(&upstream, |_| None).unwrap(), config, variables)
    }

    /// For a test that may come to a public registry. This one can connect to nothing.
    fn offline_finder(&self, variables: &[(&str, &str)]) -> Finder {
        let dialer = Dialer::confined(&UpstreamConfig::default(), StandIn::new(0, |_| ()));
        self.finder_with(dialer.unwrap(), "", variables)
    }

    fn finder_with(&self, dialer: Dialer, config: &str, variables: &[(&str, &str)]) -> Finder {
        let path = format!("{}:{}", python_tools().display(), std::env::var("PATH").unwrap());
        let base = [("PATH", path.as_str()), ("HOME", self.home.path().to_str().unwrap())];
        let variables = base.iter().chain(variables).copied();
        Finder::with_environment(toml::from_str(config).unwrap(), Arc::new(dialer), variables)
    }

    fn with_login(&self, login: &str) -> String {
        self.index.replace("://", &format!("://{login}@"))
    }
}

fn spec(grant: &str) -> PolicySpec {
    let mut spec = PolicySpec::default();
    spec.grants.push(grant.parse().unwrap());
    spec
}

async fn find(finder: &Finder, grant: &str) -> Result<Found, String> {
    fn sendable<F: Send>(future: F) -> F {
        future
    }
    sendable(finder.find(&spec(grant), &Grants::builtin())).await.map_err(|it| it.to_string())
}

/// The indexes, and then the download hosts, of the one tool found.
fn urls(found: &Found) -> [Vec<String>; 2] {
    let registry = found.registries.values().next().unwrap();
    [&registry.indexes, &registry.downloads]
        .map(|all| all.iter().map(|it| it.url.clone()).collect())
}

#[tokio::test]
async fn what_is_configured_is_used_and_nobody_is_asked() {
    let host = Host::new();
    let config = format!("UV = [' {}/simple ', '{}']", host.index, host.files);
    let finder = host.finder(&config, &[("PIP_INDEX_URL", "https://extra.test/")]);
    let found = find(&finder, "pip").await.unwrap();
    assert_eq!(urls(&found), [[format!("{}/simple", host.index)], [format!("{}/", host.files)]]);
    assert!(find(&finder, "git=https://git.test/r").await.unwrap().registries.is_empty());
    assert_eq!(host.site.connections(), 0);
}

#[tokio::test]
async fn a_pip_index_names_its_download_host_once() {
    let host = Host::new();
    registries::pip(&host.site, &host.index, &host.files, "pip");
    let finder = host.finder(&format!("pip = '{}/simple/'", host.index), &[]);
    let (first, second) = tokio::join!(find(&finder, "pip"), find(&finder, "uv"));
    for found in [first, second] {
        assert_eq!(urls(&found.unwrap())[1], [format!("{}/", host.files)]);
    }
    assert_eq!(host.site.requests().len(), 1);
}

#[tokio::test]
async fn an_index_without_pip_is_asked_about_a_granted_package_or_its_first() {
    let host = Host::new();
    registries::pip(&host.site, &host.index, &host.files, "my-demo");
    let config = format!("pip = '{}/simple/'", host.index);
    let found = find(&host.finder(&config, &[]), "pip=My_Demo").await.unwrap();
    assert_eq!(urls(&found)[1], [format!("{}/", host.files)]);

    let list = format!("<a href='../'>up</a><A HREF=my-demo/>{}", "<a href='x/'>".repeat(200_000));
    host.site.put(&format!("{}/simple/", host.index), "text/html", list);
    let found = find(&host.finder(&config, &[]), "pip").await.unwrap();
    assert_eq!(urls(&found)[1], [format!("{}/", host.files)]);
}

#[tokio::test]
async fn only_so_many_download_hosts_are_taken_and_only_from_links_to_files() {
    let host = Host::new();
    let links: String =
        (0..20).map(|n| format!("<a href='https://u:p@f{n}.test/a-1.whl'>")).collect();
    let page = format!("<a href='https://home.test/'><a href='../../a-1.whl'>{links}");
    host.site.put(&format!("{}/simple/pip/", host.index), "text/html", page);
    let found =
        find(&host.finder(&format!("pip = '{}/simple/'", host.index), &[]), "pip").await.unwrap();
    assert_eq!(urls(&found)[1], (0..8).map(|n| format!("https://f{n}.test/")).collect::<Vec<_>>());
    assert!(found.secrets.is_empty());
}

#[tokio::test]
async fn credentials_in_a_url_become_an_injected_secret_for_the_index_alone() {
    for (login, user, password) in [("me:hunter%402", "me", "hunter@2"), ("hunter2", "hunter2", "")]
    {
        let host = Host::new();
        registries::pip(&host.site, &host.index, &host.files, "pip");
        host.site.demand("index.test", &basic(user, password));
        let config = format!("pip = '{}/simple/'", host.with_login(login));
        let found = find(&host.finder(&config, &[]), "pip").await.unwrap();
        assert_eq!(urls(&found)[1], [format!("{}/", host.files)]);

        let expansion = expand(&spec("pip"), &Grants::builtin(), &found.registries).unwrap();
        let policy = Policy::compile(&expansion.policy).unwrap();
        assert_ne!(policy.injections().count(), 0);
        for (hosts, injection) in policy.injection_forms() {
            assert_eq!(hosts.to_string(), "index.test");
            assert_eq!(injection.value(&found.secrets[injection.secret()]), basic(user, password));
        }
        let config: RegistryConfig = toml::from_str(&config).unwrap();
        assert!(!format!("{expansion:?} {found:?} {config:?}").contains("hunter"));
    }
}

#[tokio::test]
async fn an_index_that_does_not_answer_leaves_a_warning_and_gets_no_credential_unverified() {
    let host = Host::new();
    let url = host.with_login("me:hunter2").replace("index", "untrusted");
    let found = find(&host.finder(&format!("cargo = '{url}'"), &[]), "cargo").await.unwrap();
    assert!(urls(&found)[1].is_empty() && host.site.requests().is_empty());
    let warning = &found.warnings[0];
    assert!(warning.contains("certificate") && warning.contains("[registries]"), "{warning}");
    assert!(!warning.contains("hunter2"));
}

#[tokio::test]
async fn an_index_that_wants_a_login_leaves_a_warning_only_if_the_grant_has_no_secret() {
    let host = Host::new();
    host.site.demand("index.test", "a login");
    // Some private indexes answer a stranger with 404.
    host.site.put("https://extra.test/other", "text/html", "");
    let (extra, untrusted) = (host.site.origin("extra.test"), host.site.origin("untrusted.test"));
    for (index, with_secret) in [(&host.index, 0), (&extra, 0), (&untrusted, 1)] {
        let finder = host.finder(&format!("pip = '{index}/simple/'\ncargo = '{index}'"), &[]);
        for tool in ["pip", "cargo"] {
            let mut spec = spec(tool);
            for (secret, expected) in [(Some("token".into()), with_secret), (None, 1)] {
                spec.grants[0].secret = secret;
                let warnings = finder.find(&spec, &Grants::builtin()).await.unwrap().warnings;
                assert_eq!(warnings.len(), expected, "{tool} at {index}: {warnings:?}");
            }
        }
    }
}

#[tokio::test]
async fn pip_reports_its_own_configuration() {
    let host = Host::new();
    registries::pip(&host.site, &host.index, &host.files, "pip");
    let (index, extra) = (host.with_login("me:pw"), host.site.origin("extra.test"));
    let text = format!(
        "[global]\nindex-url = {index}/simple\nextra-index-url =\n {extra}/a\n {extra}/b/\n"
    );
    let finder = host.finder("", &[("PIP_CONFIG_FILE", &host.write("pip.conf", &text))]);
    let found = find(&finder, "pip").await.unwrap();
    let indexes =
        vec![format!("{}/simple", host.index), format!("{extra}/a"), format!("{extra}/b/")];
    assert_eq!(urls(&found), [indexes, vec![format!("{}/", host.files)]]);
    assert!(found.secrets.values().map(|secret| secret.expose()).eq(["pw"]));
}

#[tokio::test]
async fn npm_reports_its_own_configuration_even_with_a_password() {
    let host = Host::new();
    for (url, secrets) in [(host.index.clone(), 0), (host.with_login("me:pw"), 1)] {
        host.write(".npmrc", &format!("fund=false\r\nregistry = {url}/npm\r\n"));
        let found = find(&host.finder("", &[]), "npm").await.unwrap();
        assert_eq!(urls(&found), [vec![format!("{}/npm", host.index)], vec![]]);
        assert_eq!(found.secrets.len(), secrets);
    }
}

#[tokio::test]
async fn cargos_source_replacement_is_followed_to_its_download_host() {
    let host = Host::new();
    let config = format!(r#"{{"dl": "{}/dl/{{prefix}}/{{crate}}-{{version}}.crate"}}"#, host.files);
    host.site.put(&format!("{}/c/config.json", host.index), "application/json", config);
    let replaced = "source.crates-io.replace-with = 'a'\nsource.a.replace-with = 'b'\n";
    host.write(
        ".cargo/config.toml",
        &format!("{replaced}registries.b.index = 'sparse+{}/c/'", host.index),
    );
    let found = find(&host.finder("", &[]), "cargo").await.unwrap();
    assert_eq!(urls(&found), [[format!("{}/c/", host.index)], [format!("{}/dl/", host.files)]]);
}

#[tokio::test]
async fn apt_reports_its_archives_and_those_that_no_guest_can_use_are_left_out() {
    let host = Host::new();
    let sources = "deb file:/media/disc ./\ndeb http://localhost/d a main\ndeb http://index.test/d a main\n\
                   deb https://me:pw@extra.test/e b main\n";
    let sources = host.write("sources.list", sources);
    let config =
        format!("Dir::Etc::SourceList \"{sources}\";\nDir::Etc::SourceParts \"/dev/null\";\n");
    let finder = host.finder("", &[("APT_CONFIG", &host.write("apt.conf", &config))]);
    let found = find(&finder, "apt").await.unwrap();
    assert_eq!(urls(&found)[0], ["http://index.test/d/", "https://extra.test/e/"]);
    assert_eq!(found.secrets.len(), 1);
}

#[tokio::test]
async fn a_local_list_of_apts_mirrors_stands_for_its_first() {
    let host = Host::new();
    for (list, first) in [
        ("# near\n\nhttp://index.test/d/\nhttp://extra.test/d/\n", "http://index.test/d/"),
        (
            "file:/srv/d/\tpriority:1\nhttp://part.test/d/\tpriority:2 arch:all\n\
             http://index.test/d/\nhttps://extra.test/d/\tpriority:3\n",
            "https://extra.test/d/",
        ),
    ] {
        let list = host.write("the mirrors.list", list).replace(' ', "%20");
        let sources = format!("deb mirror+file://{list} a main\ndeb mirror+file:{list} b main\n");
        let sources = host.write("sources.list", &sources);
        let config =
            format!("Dir::Etc::SourceList \"{sources}\";\nDir::Etc::SourceParts \"/dev/null\";\n");
        let finder = host.finder("", &[("APT_CONFIG", &host.write("apt.conf", &config))]);
        assert_eq!(urls(&find(&finder, "apt").await.unwrap())[0], [first]);
    }
}

#[tokio::test]
async fn a_whole_line_for_apt_reaches_the_guest_without_its_password() {
    let config = "apt = ['deb [arch=amd64] https://me:pw@index.test/d stable main', 'http://extra.test/e ./']";
    let found = find(&Host::new().finder(config, &[]), "apt").await.unwrap();
    let files = expand(&spec("apt"), &Grants::builtin(), &found.registries).unwrap().files;
    let expected =
        "deb [arch=amd64] https://index.test/d/ stable main\ndeb http://extra.test/e/ ./\n";
    assert_eq!(files["/etc/apt/caisson.list"], expected);
}

#[tokio::test]
async fn a_tool_that_is_missing_or_not_configured_gets_its_grants_default() {
    let (host, grants) = (Host::new(), Grants::builtin());
    let missing = [("PATH", host.home.path().to_str().unwrap())];
    let bare = [("PIP_CONFIG_FILE", "/dev/null"), ("npm_config_globalconfig", "/dev/null")];
    for variables in [&missing[..], &bare] {
        for tool in ["pip", "npm", "cargo"] {
            let found = find(&host.offline_finder(variables), tool).await.unwrap();
            assert_eq!(urls(&found).concat(), grants.default_registry(tool));
        }
    }
    let extra = [missing[0], ("PIP_EXTRA_INDEX_URL", "https://extra.test/")];
    let found = find(&host.offline_finder(&extra), "pip").await.unwrap();
    assert_eq!(urls(&found)[0], [&grants.default_registry("pip")[0], "https://extra.test/"]);
}

#[tokio::test]
async fn a_configuration_that_cannot_be_followed_does_not_lead_to_the_default() {
    let host = Host::new();
    let pip = host.write("pip.conf", "index-url = https://index.test/ with no section");
    let vendored = "source.crates-io.replace-with = 'a'\nsource.a.directory = 'vendor'";
    for (tool, cargo) in [("pip", ""), ("cargo", vendored), ("cargo", "[source")] {
        host.write(".cargo/config.toml", cargo);
        let error =
            find(&host.offline_finder(&[("PIP_CONFIG_FILE", &pip)]), tool).await.unwrap_err();
        assert!(error.contains(&format!("add the line {tool} = ")), "{error}");
    }
}

#[tokio::test]
async fn a_grants_file_names_its_default_or_keeps_that_of_the_one_it_replaces() {
    let host = Host::new();
    let finder = host.offline_finder(&[("PATH", host.home.path().to_str().unwrap())]);
    let load = |tool: &str, line: &str| {
        host.write(&format!("grants/{tool}.toml"), &format!("version = 1\nrule = []\n{line}"));
        Grants::load(&host.home.path().join("grants"))
    };
    let found = async |tool, line| finder.find(&spec(tool), &load(tool, line).unwrap()).await;
    let own = "default_registry = ['https://index.test/', 'https://files.test/']";
    assert_eq!(
        urls(&found("go", own).await.unwrap()),
        [["https://index.test/"], ["https://files.test/"]]
    );
    assert!(found("go", "").await.is_err());
    assert_eq!(
        urls(&found("npm", "").await.unwrap()).concat(),
        Grants::builtin().default_registry("npm")
    );
    assert!(found("npm", "default_registry = []").await.is_err());
    let error = load("go", "default_registry = ['ftp://index.test/']").unwrap_err().to_string();
    assert!(error.contains("go.toml") && error.contains("default_registry"), "{error}");
}

#[tokio::test]
async fn with_no_registry_the_error_gives_the_line_to_add() {
    let host = Host::new();
    let no_tools = [("PATH", host.home.path().to_str().unwrap())];
    let error = find(&host.finder("", &no_tools), "apt").await.unwrap_err();
    assert!(error.contains("add the line apt = [\"https://"), "{error}");
    let local = [("npm_config_registry", "http://localhost:4873")];
    assert!(find(&host.finder("", &local), "npm").await.unwrap_err().contains("[upstream.hosts]"));
    let mistyped = host.finder("pipp = 'https://index.test/'", &no_tools);
    assert!(find(&mistyped, "pip").await.unwrap_err().contains("did you mean `pip`?"));
    for urls in ["[]", "'index.test'", "'https://me:hunter/2@index.test/'", "3"] {
        let error = toml::from_str::<RegistryConfig>(&format!("pip = {urls}")).unwrap_err();
        assert!(!error.message().contains("hunter"));
    }
}

#[tokio::test]
async fn go_and_huggingface_use_what_the_host_is_configured_with() {
    let host = Host::new();
    host.write(".config/go/env", "GOPROXY=index.test/go|https://extra.test,direct\n");
    let finder = host.offline_finder(&[("HF_ENDPOINT", "https://extra.test")]);
    assert_eq!(urls(&find(&finder, "go").await.unwrap())[0], ["https://index.test/go"]);
    assert_eq!(urls(&find(&finder, "hf").await.unwrap())[0], ["https://extra.test/"]);
    let finder = host.offline_finder(&[("GOPROXY", "direct")]);
    for tool in ["go", "maven", "conda", "huggingface"] {
        let error = find(&finder, tool).await.unwrap_err();
        assert!(error.contains(&format!("add the line {tool} = [")), "{error}");
    }
}
