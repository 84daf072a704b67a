//! pip, uv, npm, cargo and apt. No command here names a registry: the grant sets each tool up.

use caisson_policy::{Grants, PolicySpec, learn_under};
use caisson_rig::{basic, registries};

use crate::{FILES, INDEX, Sandbox, TOKEN};

const GREET: &str = "PYTHONPATH=lib python -c 'import demo_package; print(demo_package.greet())'";

fn python_index() -> Sandbox {
    let sandbox = Sandbox::with_registry("pip", "https://index.test/simple/");
    registries::pip(&sandbox.site, INDEX, FILES, "demo-package");
    registries::pip(&sandbox.site, INDEX, FILES, "other");
    sandbox
}

#[track_caller]
fn assert_no_denial(sandbox: &Sandbox) {
    assert_eq!(sandbox.denials(), [""; 0]);
}

#[test]
fn pip_installs_and_sends_nothing_else() {
    let sandbox = python_index();
    sandbox.enforce("grants = ['pip']");
    let script = format!("pip -q install --target lib demo-package\n{GREET}");
    assert_eq!(sandbox.sh(&script).ok(), "hello from demo-package\n");
    assert_no_denial(&sandbox);
    let page = &sandbox.site.requests_to("index.test")[0];
    assert!(page.header("accept").unwrap().contains("+json"));
    assert_eq!(page.header("user-agent"), Some("caisson (pip)"));
    sandbox.assert_nothing_else_gets_out(None);
}

#[test]
fn uv_installs_and_cannot_publish() {
    let sandbox = python_index();
    sandbox.enforce("grants = ['uv']");
    let script = format!("uv -q pip install --target lib demo-package\n{GREET}");
    assert_eq!(sandbox.sh(&script).ok(), "hello from demo-package\n");
    assert_no_denial(&sandbox);
    assert!(sandbox.site.requests_to("index.test")[0].header("accept").unwrap().contains("+json"));
    let wheel = sandbox.site.requests_to("files.test").pop().unwrap().target;
    sandbox.sh(&format!("curl -fsSO {FILES}{wheel}")).ok();
    let publish =
        format!("uv publish --publish-url {INDEX}/simple/demo-package/ --token mine *.whl");
    sandbox.assert_nothing_else_gets_out(Some(&publish));
}

#[test]
fn a_private_index_gets_its_secret_and_only_the_named_packages_install() {
    let sandbox = python_index();
    sandbox.site.demand("index.test", &basic("__token__", TOKEN));
    sandbox.enforce("grants = [{ tool = 'pip', secret = 'token', packages = ['Demo_Package'] }]");
    sandbox.sh("uv -q pip install --target lib demo-package").ok();
    sandbox.sh("uv -q pip install --target lib other").failed();
    assert!(sandbox.denials().contains(&"path_not_allowed".to_owned()));
    assert!(!sandbox.site.requests().iter().any(|seen| seen.target.contains("other")));
    let downloads = sandbox.site.requests_to("files.test");
    assert!(
        !downloads.is_empty() && downloads.iter().all(|it| it.header("authorization").is_none())
    );
}

#[test]
fn npm_installs_and_cannot_publish() {
    let sandbox = Sandbox::with_registry("npm", INDEX);
    registries::npm(&sandbox.site, INDEX, FILES, "demo");
    registries::npm(&sandbox.site, INDEX, INDEX, "@acme/demo");
    sandbox.write("package.json", r#"{"name": "mine", "version": "1.0.0", "files": []}"#);
    sandbox.enforce("grants = ['npm']");
    let script = r#"npm install demo @acme/demo >&2
        node -p 'require("demo") + ", " + require("@acme/demo")'"#;
    assert_eq!(sandbox.sh(script).ok(), "hello from demo, hello from @acme/demo\n");
    assert_no_denial(&sandbox);
    assert!(sandbox.site.requests()[0].header("accept").unwrap().contains("json"));
    sandbox.assert_nothing_else_gets_out(Some("npm publish --//index.test/:_authToken=mine"));
}

const MANIFEST: &str = "[workspace]\n[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'
    [dependencies]\ndemo = '1'";

#[test]
fn cargo_builds_and_cannot_publish() {
    let sandbox = Sandbox::with_registry("cargo", INDEX);
    registries::cargo(&sandbox.site, INDEX, FILES, "demo");
    let config = format!(r#"{{"dl": "{FILES}/crates", "api": "{INDEX}"}}"#);
    sandbox.site.put(&format!("{INDEX}/config.json"), "application/json", config);
    sandbox.write("app/Cargo.toml", MANIFEST);
    sandbox.write("app/src/main.rs", "fn main() { println!(\"{}\", demo::GREETING) }");
    sandbox.enforce("grants = ['cargo']");
    assert_eq!(sandbox.sh("cd app && cargo -q run").ok(), "hello from demo\n");
    assert_no_denial(&sandbox);
    sandbox.assert_nothing_else_gets_out(Some(
        "cd app && cargo publish --registry caisson --no-verify",
    ));
}

#[test]
fn cargo_fetches_from_a_registry_that_requires_a_token() {
    let sandbox = Sandbox::new();
    registries::cargo(&sandbox.site, INDEX, INDEX, "demo");
    let config = format!(r#"{{"dl": "{INDEX}/crates", "auth-required": true}}"#);
    sandbox.site.put(&format!("{INDEX}/config.json"), "application/json", config);
    sandbox.site.demand("index.test", TOKEN);
    sandbox.write("app/Cargo.toml", MANIFEST);
    sandbox.write("app/src/lib.rs", "");
    sandbox.enforce(&format!("grants = [{{ tool = 'cargo', url = '{INDEX}', secret = 'token' }}]"));
    sandbox.sh("cd app && cargo -q fetch && ls ../.cargo/registry/cache/*/demo-1.0.0.crate").ok();
}

#[test]
fn apt_installs_and_sends_nothing_else() {
    let mut sandbox = Sandbox::new();
    let archive = |origin, folder, name| caisson_policy::Site {
        source: Some(registries::apt_in(&sandbox.site, origin, folder, name)),
        ..caisson_policy::Site::new(format!("{origin}/debian"))
    };
    let indexes = vec![
        archive(INDEX, "pool/main/s/secure", "secure"),
        archive("http://plain.test", "pool/main/p/plain", "plain"),
        archive("https://vendor.test", "dists/stable/pool/stable/amd64", "vendor"),
    ];
    sandbox.registries.entry("apt".to_owned()).or_default().indexes = indexes;
    sandbox.enforce("grants = ['apt']");
    // An image's own source, which the grant puts aside; and a package database apart from the
    // machine's.
    std::fs::write(sandbox.rig.etc().join("apt/sources.list"), "deb http://own.test/ a b").unwrap();
    let home = sandbox.rig.home().display().to_string();
    let settings = format!(
        r#"Dir::State "{home}"; Dir::Cache "{home}"; Dir::Log "{home}"; APT::Sandbox::User "root";
        Dir::State::status "{home}/system/var/lib/dpkg/status"; Dpkg::Use-Pty "false";
        DPkg::Options {{ "--root={home}/system"; "--log=/dev/null"; }};
        "#
    );
    std::fs::write(sandbox.rig.etc().join("apt/apt.conf"), settings).unwrap();
    sandbox.write("system/var/lib/dpkg/status", "");
    let script = "mkdir -p lists/partial archives/partial system/var/lib/dpkg/{info,updates}
        apt-get -qq update --error-on=any && apt-get -qq install secure plain vendor >&2
        cat system/usr/share/*/greeting";
    assert_eq!(sandbox.sh(script).ok(), "hello from plain\nhello from secure\nhello from vendor\n");
    assert_no_denial(&sandbox);
    sandbox.assert_nothing_else_gets_out(None);
}

#[test]
fn a_signed_url_keeps_its_query_only_where_the_registry_wrote_it() {
    let sandbox = python_index();
    sandbox.site.put(&format!("{FILES}/blob"), "text/plain", "the file");
    sandbox.enforce(
        "allow = [{ host = 'index.test', paths = ['/redirect'], redirects = true }]\ngrants = ['pip']",
    );
    let signed = format!("{FILES}/blob?signature=1");
    sandbox.sh(&format!("curl -fsS '{signed}'")).failed();
    assert_eq!(sandbox.sh(&format!("curl -fsSL '{INDEX}/redirect?{signed}'")).ok(), "the file");
    sandbox.sh(&format!("curl -fsS '{signed}2'")).failed();
    let targets: Vec<_> =
        sandbox.site.requests_to("files.test").into_iter().map(|it| it.target).collect();
    assert_eq!(targets, ["/blob?signature=1"]);
}

#[test]
fn a_learned_policy_runs_its_task_again_and_nothing_beside_it() {
    let sandbox = python_index();
    let broad = "allow = ['*.api.test']\ngrants = ['pip']";
    let task = "rm -rf lib; uv -q -n pip install --target lib demo-package
        curl -fsS https://v1.api.test/items/1 && curl -fsS -d x https://v1.api.test/done";
    sandbox.enforce(broad);
    sandbox.sh(task).ok();
    sandbox.rig.record(|record| record.facts.path.as_deref() == Some("/done"));
    let in_force = PolicySpec::parse(broad.as_bytes(), "broad").unwrap();
    sandbox.enforce(&learn_under(sandbox.rig.records(), &in_force, &Grants::builtin()).to_toml());

    sandbox.sh(task).ok();
    assert_no_denial(&sandbox);
    let beside = "curl -s https://v1.api.test/items/2; uv -q pip install --target lib other";
    assert!(sandbox.arrivals(beside).is_empty());
    sandbox.enforce(broad);
    assert!(sandbox.arrivals(beside).len() > 2);
}
