//! A policy file, and then URLs to judge by it. A policy that is read can be written and read
//! again, and taint never allows more.

#![no_main]

use std::sync::LazyLock;

use caisson_fuzz::steps;
use caisson_policy::{
    Grants, Policy, PolicySpec, Registries, Registry, Site, Verdict, check, expand, explain,
};

static GRANTS: LazyLock<Grants> = LazyLock::new(Grants::builtin);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut steps = steps(input);
    let mut file = steps.next().unwrap();
    let name = file.choose(&["policy.toml", "policy.json"]);
    let Ok(spec) = PolicySpec::parse(file.0, name) else { return };
    assert_eq!(PolicySpec::parse(spec.to_toml().as_bytes(), "policy.toml").unwrap(), spec);
    check(&spec);

    let registry = |tool: &str| {
        let indexes = vec![Site::new(format!("https://{tool}.test/index/"))];
        (tool.to_owned(), Registry { indexes, downloads: vec![Site::new("https://files.test/")] })
    };
    let registries = Registries::from(["pip", "npm", "cargo", "apt"].map(registry));
    let Ok(expansion) = expand(&spec, &GRANTS, &registries) else { return };
    let Ok(policy) = Policy::compile(&expansion.policy) else { return };
    for mut step in steps {
        let method = step.choose(&["GET", "POST", "PUT"]);
        let url = String::from_utf8_lossy(step.0);
        let [clean, tainted] = [false, true].map(|tainted| {
            explain(&policy, &url, method, tainted).is_ok_and(|it| it.verdict == Verdict::Allow)
        });
        assert!(clean || !tainted);
    }
});
