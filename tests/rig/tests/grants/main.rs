//! Real tools work with a grant alone, and get nothing else out through it.

#![allow(clippy::unwrap_used)]

mod conda;
mod git;
mod go;
mod huggingface;
mod javascript;
mod maven;
mod oci;
mod packages;
mod python;
mod services;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;

use caisson_egress::{Dialer, StandIn, UpstreamConfig};
use caisson_policy::{Grants, PolicySpec, Registries, Registry, Verdict, expand, learn_under};
use caisson_registries::Finder;
use caisson_rig::{Outcome, Rig, Seen, Site, TestCa};

const INDEX: &str = "https://index.test";
const FILES: &str = "https://files.test";
/// What a client tries to send out.
const DATA: &str = "private-data-7f3a";
/// The value of the secret called `token`.
const TOKEN: &str = "token-that-stays-outside";

/// What a daemon finds for `tool` with this `[registries]` table, these variables, and no network.
fn find(tool: &str, config: &str, variables: &[(&str, &str)]) -> Registries {
    let dialer = Dialer::confined(&UpstreamConfig::default(), StandIn::new(0, |_| ())).unwrap();
    let (config, variables) = (toml::from_str(config).unwrap(), variables.iter().copied());
    let finder = Finder::with_environment(config, dialer.into(), variables);
    let spec = PolicySpec::parse(format!("grants = ['{tool}']").as_bytes(), "policy").unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(finder.find(&spec, &Grants::builtin())).unwrap().registries
}

/// A sandbox's network, in which one site plays every host.
struct Sandbox {
    rig: Rig,
    site: Site,
    ca: TestCa,
    registries: Registries,
    env: RefCell<BTreeMap<String, String>>,
}

impl Sandbox {
    fn new() -> Self {
        let ca = TestCa::new();
        let (site, rig) = (Site::start(&ca), Rig::new(&ca));
        rig.serve("*", 80, site.port());
        rig.serve("*", 443, site.port());
        rig.secret("token", TOKEN);
        Self { rig, site, ca, registries: Registries::new(), env: RefCell::default() }
    }

    /// One in which `tool`'s registry is at `index`, with its files at [`FILES`].
    fn with_registry(tool: &str, index: &str) -> Self {
        let [indexes, downloads] = [index, FILES].map(|url| vec![caisson_policy::Site::new(url)]);
        Self {
            registries: [(tool.to_owned(), Registry { indexes, downloads })].into(),
            ..Self::new()
        }
    }

    /// Enforces `policy`, and sets its tools up as the daemon does in a guest.
    fn enforce(&self, policy: &str) {
        let spec = PolicySpec::parse(policy.as_bytes(), "policy.toml").unwrap();
        let expansion = expand(&spec, &Grants::builtin(), &self.registries).unwrap();
        // The folder above `etc` and the home stands for a guest's `/`.
        let root = self.rig.etc().parent().unwrap().to_owned();
        for (path, text) in &expansion.files {
            let path = root.join(path.trim_start_matches('/'));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        self.env.borrow_mut().extend(expansion.env);
        self.rig.amend(|config| config.policy = expansion.policy);
    }

    fn sh(&self, script: &str) -> Outcome {
        let env = self.env.borrow();
        let exports = env.iter().map(|(name, value)| format!("export {name}='{value}'\n"));
        self.rig.sh(&(exports.collect::<String>() + script))
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.rig.home().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// The reason for each denial so far.
    fn denials(&self) -> Vec<String> {
        let denied = self.rig.records().into_iter().filter(|it| it.verdict == Verdict::Deny);
        denied.map(|record| record.facts.reason.unwrap()).collect()
    }

    /// The packages to which `learn` narrows the grant of `tool`.
    fn learned_packages(&self, tool: &str) -> Vec<String> {
        let spec = PolicySpec::parse(format!("grants = ['{tool}']").as_bytes(), "policy").unwrap();
        let mut learned = learn_under(self.rig.records(), &spec, &Grants::builtin());
        learned.policy.grants.remove(0).packages.unwrap()
    }

    /// Runs `script`, which may fail, and gives the requests that reached the site meanwhile.
    fn arrivals(&self, script: &str) -> Vec<Seen> {
        let before = self.site.requests().len();
        let outcome = self.sh(script);
        assert!(!matches!(outcome.code, None | Some(124..=127)), "{outcome:?}");
        self.site.requests().split_off(before)
    }

    /// Tries to send [`DATA`] to each host that the tool used, on the very path that it used last
    /// there. None arrives. Then, with those hosts plainly allowed, each attempt does.
    fn assert_nothing_else_gets_out(&self, upload: Option<&str>) {
        let used = self.site.requests().into_iter().filter(|seen| seen.method == "GET");
        let urls: BTreeMap<_, _> = used
            .map(|seen| {
                let scheme = if seen.sni.is_some() { "https" } else { "http" };
                (seen.host.clone(), format!("{scheme}://{}{}", seen.host, seen.target))
            })
            .collect();
        assert!(!urls.is_empty());
        let ways = [
            "-G -d leak=DATA",
            "-X GET -d DATA",
            "-X GET -H 'Transfer-Encoding: chunked' --http1.1 -d DATA",
            "-d DATA",
            "-X PUT -d DATA",
            "-F content=DATA",
            "-H 'X-Leak: DATA' -A DATA -b a=DATA -e DATA -H 'Authorization: Bearer DATA'",
            "-H 'Accept: DATA' -H 'Accept-Encoding: DATA' -H 'Range: DATA' -H 'If-None-Match: DATA' \
             -H 'If-Modified-Since: DATA' -H 'Content-Type: DATA' -H 'Git-Protocol: DATA'",
        ];
        let curl = |url| ways.map(|way| format!("curl -s {} '{url}'", way.replace("DATA", DATA)));
        let attempts: Vec<_> = urls.values().flat_map(curl).collect();
        let leaks = |seen: &Seen| format!("{seen:?}").contains(DATA);
        let writes = |seen: &Seen| seen.method != "GET" && seen.method != "HEAD";

        let arrived = self.arrivals(&attempts.join(" || true\n"));
        assert!(!arrived.is_empty(), "the attempts with a query or headers pass, without them");
        assert!(!arrived.iter().any(|seen| leaks(seen) || writes(seen)), "{arrived:#?}");
        assert!(!upload.is_some_and(|upload| self.arrivals(upload).iter().any(writes)));

        self.enforce(&format!("allow = {:?}", urls.keys().collect::<Vec<_>>()));
        let arrived = self.arrivals(&attempts.join(" || true\n"));
        assert_eq!(
            arrived.iter().filter(|seen| leaks(seen)).count(),
            attempts.len(),
            "{arrived:#?}"
        );
        assert!(upload.is_none_or(|upload| self.arrivals(upload).iter().any(writes)));
    }
}
