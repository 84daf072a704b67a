//! Package managers install from an index that demands a credential, with files on another host.

use caisson_rig::{basic, registries};

use crate::world::*;

const INDEX: &str = "https://index.test";
const FILES: &str = "https://files.test";

fn registry() -> World {
    let world =
        World::allowing(&format!("{{ host = 'index.test', {INJECT_BASIC} }}, 'files.test'"));
    world.site.demand("index.test", &basic("agent", SECRET));
    world
}

#[track_caller]
fn assert_files_came_without_the_credential(world: &World) {
    let downloads = world.site.requests_to("files.test");
    assert!(!downloads.is_empty());
    assert!(downloads.iter().all(|seen| seen.header("authorization").is_none()));
}

#[test]
fn pip_installs() {
    let world = registry();
    registries::pip(&world.site, INDEX, FILES, "demo-package");
    let script =
        "pip -q install --disable-pip-version-check --index-url https://index.test/simple/ \
            --target lib demo-package
        PYTHONPATH=lib python -c 'import demo_package; print(demo_package.greet())'";
    assert_eq!(world.sh(script).ok(), "hello from demo-package\n");
    assert_files_came_without_the_credential(&world);
}

#[test]
fn uv_installs() {
    let world = registry();
    registries::pip(&world.site, INDEX, FILES, "demo-package");
    let script =
        "uv -q venv && uv -q pip install --index-url https://index.test/simple/ demo-package
        .venv/bin/python -c 'import demo_package; print(demo_package.greet())'";
    assert_eq!(world.sh(script).ok(), "hello from demo-package\n");
    assert_files_came_without_the_credential(&world);
}

#[test]
fn npm_installs_plain_and_scoped_packages() {
    let world = registry();
    registries::npm(&world.site, INDEX, FILES, "demo");
    registries::npm(&world.site, INDEX, FILES, "@acme/demo");
    world.write("package.json", "{}");
    let script = r#"npm install --registry https://index.test/ --no-audit --no-update-notifier \
            demo @acme/demo >&2
        node -p 'require("demo") + ", " + require("@acme/demo")'"#;
    assert_eq!(world.sh(script).ok(), "hello from demo, hello from @acme/demo\n");
    assert_files_came_without_the_credential(&world);
}

#[test]
fn cargo_builds_with_a_dependency() {
    let world = registry();
    registries::cargo(&world.site, INDEX, FILES, "demo");
    let manifest = "[workspace]\n[package]\nname = 'app'\nedition = '2021'
        [dependencies]\ndemo = { version = '1', registry = 'test' }";
    world.write("app/Cargo.toml", manifest);
    world.write("app/src/main.rs", "fn main() { println!(\"{}\", demo::GREETING) }");
    let script = "cd app && CARGO_REGISTRIES_TEST_INDEX=sparse+https://index.test/ cargo -q run";
    assert_eq!(world.sh(script).ok(), "hello from demo\n");
    assert_files_came_without_the_credential(&world);
}

#[test]
fn apt_updates_and_downloads_with_and_without_tls() {
    let world = registry();
    let sources = registries::apt(&world.site, INDEX, "secure")
        + &registries::apt(&world.site, "http://files.test", "plain");
    std::fs::write(world.etc().join("apt/sources.list"), sources).unwrap();
    // The machine's own package database stays out of it.
    let home = world.home().display().to_string();
    let settings = format!(
        "Dir::State \"{home}\"; Dir::State::status \"/dev/null\"; Dir::Cache \"{home}\";
        APT::Sandbox::User \"root\";\n"
    );
    std::fs::write(world.etc().join("apt/apt.conf"), settings).unwrap();
    let script = r#"mkdir -p lists/partial archives/partial
        env -i apt-get -qq update --error-on=any && apt-get -qq download secure plain
        for deb in *.deb; do dpkg-deb -x "$deb" tree; done && cat tree/usr/share/*/greeting"#;
    assert_eq!(world.sh(script).ok(), "hello from plain\nhello from secure\n");
    assert_files_came_without_the_credential(&world);
}
