//! The other clients of npm's registries, and a registry that lays its files out otherwise.

use std::io::Write;
use std::path::PathBuf;

use caisson_policy::Registries;
use caisson_rig::{Scripted, python_tools, read_head, registries};

use crate::{FILES, INDEX, Sandbox, find};

const COREPACK: &str = "corepack/dist/corepack.js";
const YARN_1: &str = "yarn/bin/yarn.js";
const YARN_4: &str = "@yarnpkg/cli-dist/bin/yarn.js";
const PROJECT: &str = r#"{"name": "app", "license": "MIT", "dependencies": {"@acme/demo": "1"}}"#;
const GREET: &str = r#"node -p 'require("@acme/demo")'"#;

fn script(name: &str) -> PathBuf {
    let path = python_tools().join("../../node/node_modules").join(name);
    assert!(path.exists(), "{} is missing; run tests/rig/setup-node", path.display());
    path
}

fn node(name: &str) -> String {
    // As root, Yarn 1 would keep its files outside the home.
    let folders = "XDG_CACHE_HOME=$HOME/.cache XDG_DATA_HOME=$HOME/.data";
    format!("{folders} node {}", script(name).display())
}

#[test]
fn corepack_fetches_a_package_manager() {
    let sandbox = Sandbox::with_registry("npm", INDEX);
    registries::npm(&sandbox.site, INDEX, INDEX, "pnpm");
    sandbox.enforce("grants = [{ tool = 'npm', packages = ['pnpm'] }]");
    // This registry signs nothing.
    let script = format!("COREPACK_INTEGRITY_KEYS=0 {} pnpm", node(COREPACK));
    assert_eq!(sandbox.sh(&script).ok(), "hello from pnpm\n");
    assert_eq!(sandbox.denials(), [""; 0]);
    assert_eq!(sandbox.learned_packages("npm"), ["pnpm"]);
}

#[test]
fn both_yarns_install_from_the_grants_registry() {
    for yarn in [YARN_1, YARN_4] {
        let sandbox = Sandbox::with_registry("npm", INDEX);
        registries::npm(&sandbox.site, INDEX, INDEX, "@acme/demo");
        sandbox.write("package.json", PROJECT);
        sandbox.write(".yarnrc.yml", "nodeLinker: node-modules\nnpmMinimalAgeGate: 0\n");
        sandbox.enforce("grants = ['npm']");
        let script = format!("{} install >&2\n{GREET}", node(yarn));
        assert_eq!(sandbox.sh(&script).ok(), "hello from @acme/demo\n");
        assert_eq!(sandbox.denials(), [""; 0]);
    }
}

/// What is found for npm on a host that has no tools, and these variables.
fn found_with(variables: &[(&str, &str)]) -> Registries {
    let empty = tempfile::tempdir().unwrap();
    find("npm", "", &[&[("PATH", empty.path().to_str().unwrap())], variables].concat())
}

#[test]
fn yarn_1_installs_a_lock_file_that_names_its_own_host_unless_the_host_has_a_mirror() {
    let mut sandbox = Sandbox::new();
    let yarn = node(YARN_1);
    let own = sandbox.sh(&format!("{yarn} config get registry")).ok();
    let npms = sandbox.sh("npm config get registry").ok();
    let npms = npms.trim().trim_end_matches('/');
    for origin in [own.trim(), npms] {
        registries::npm(&sandbox.site, origin, origin, "@acme/demo");
    }
    sandbox.write("package.json", PROJECT);
    sandbox.enforce("allow = ['*']");
    let locked = sandbox.sh(&format!("{yarn} install >&2 && cat yarn.lock")).ok();
    assert!(locked.contains(own.trim()), "{locked}");

    sandbox.registries = found_with(&[]);
    sandbox.enforce("grants = ['npm']");
    let script =
        format!("rm -r node_modules .cache; {yarn} install --frozen-lockfile >&2\n{GREET}");
    assert_eq!(sandbox.sh(&script).ok(), "hello from @acme/demo\n");
    assert_eq!(sandbox.denials(), [""; 0]);

    let with_a_mirror = found_with(&[("npm_config_registry", INDEX)]);
    assert_eq!(with_a_mirror["npm"].downloads, []);
}

#[test]
fn npm_installs_from_a_registry_that_is_laid_out_as_githubs() {
    let sandbox = Sandbox::new();
    // It sends each request on to a signed URL.
    let registry = Scripted::tls(&sandbox.ca, |client| {
        let head = read_head(client)?;
        let path = head.split(' ').nth(1).unwrap();
        let end = "Content-Length: 0\r\nConnection: close\r\n\r\n";
        write!(client, "HTTP/1.1 302 Found\r\nLocation: {FILES}{path}?signature=1\r\n{end}")
    });
    sandbox.rig.serve("index.test", 443, registry.port());
    let path = format!("/download/@acme/demo/1.0.0/{}", "0a".repeat(20));
    let (listed, url) = (format!("{FILES}/acme"), format!("{INDEX}{path}"));
    let tarball = registries::npm_listing(&sandbox.site, &listed, "@acme/demo", &url);
    sandbox.site.put(&format!("{FILES}{path}"), "application/octet-stream", tarball);
    sandbox.write("package.json", PROJECT);
    let grant = format!("tool = 'npm', url = '{INDEX}/acme', downloads = ['{FILES}']");
    sandbox.enforce(&format!("grants = [{{ {grant}, secret = 'token' }}]"));
    assert_eq!(sandbox.sh(&format!("npm install >&2\n{GREET}")).ok(), "hello from @acme/demo\n");
    assert_eq!(sandbox.denials(), [""; 0]);
    assert_eq!(sandbox.learned_packages("npm"), ["@acme/demo"]);
}
