//! conda and micromamba, and the client that publishes to a channel.

use caisson_rig::{python_tools, registries};

use crate::{INDEX, Sandbox};

const CHANNEL: &str = "https://index.test/forge";

fn program(name: &str) -> String {
    let path = python_tools().join("../../conda/bin").join(name);
    assert!(path.exists(), "{} is missing; run tests/rig/setup-conda", path.display());
    path.display().to_string()
}

fn channel() -> Sandbox {
    let sandbox = Sandbox::with_registry("conda", CHANNEL);
    registries::conda(&sandbox.site, CHANNEL, &["demo", "demo-other"]);
    sandbox
}

#[test]
fn conda_installs_and_nothing_can_be_uploaded() {
    let sandbox = channel();
    sandbox.enforce("grants = ['conda']");
    // As its installers leave it.
    sandbox.write(".condarc", "channels: [defaults]\npkgs_dirs: [~/packages]\n");
    let script =
        format!("{} create -q -y -p ./env demo >&2\ncat env/share/demo/greeting", program("conda"));
    assert_eq!(sandbox.sh(&script).ok(), "hello from demo\n");
    assert_eq!(sandbox.denials(), [""; 0]);
    assert_eq!(sandbox.learned_packages("conda"), ["demo"]);

    for (path, json) in [("/api", "{}"), ("/api/user", r#"{"login": "me"}"#)] {
        sandbox.site.put(&format!("{INDEX}{path}"), "application/json", json);
    }
    sandbox.write(".continuum/anaconda-client/config.yaml", &format!("url: {INDEX}/api\n"));
    let upload = format!("{} -t mine upload packages/demo-1.0.0-0.tar.bz2", program("anaconda"));
    sandbox.assert_nothing_else_gets_out(Some(&upload));
}

#[test]
fn micromamba_installs_the_named_package_and_no_other() {
    let sandbox = channel();
    sandbox.enforce("grants = ['micromamba=demo']");
    for (prefix, channel) in [("a", ""), ("b", "-c forge")] {
        let script = format!("micromamba create -q -y -p ./{prefix} {channel} demo >&2");
        assert_eq!(
            sandbox.sh(&format!("{script}\ncat {prefix}/share/demo/greeting")).ok(),
            "hello from demo\n"
        );
    }
    assert_eq!(sandbox.denials(), [""; 0]);
    sandbox.sh("micromamba create -q -y -p ./c demo-other").failed();
    assert_eq!(sandbox.denials()[0], "path_not_allowed");
    assert!(!sandbox.site.requests().iter().any(|seen| seen.target.contains("other")));
}
