//! Registries that are busy or odd, and logins that are. No guest runs: the image is for another
//! architecture, which a pull learns once it has read the manifest and the configuration.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use caisson_guest_tests::{Ran, World, text};
use caisson_rig::basic;
use serde_json::{Value, json};

use super::layout::Layout;
use super::tokens::{self, Quirk, Registry};

const ARRIVED: &[&str] = &["another architecture"];

struct Pulls {
    world: World,
    registry: Registry,
    reference: String,
}

impl Pulls {
    /// With a good login in Docker's configuration.
    fn from(quirk: impl Quirk) -> Self {
        let world = World::empty();
        let image = Layout::new(&world).image("arm64", json!({}), &[]);
        let registry = tokens::serve(&world, "ann", "secret", quirk);
        let reference = format!("{}/app@{}", registry.host(), text(&image["digest"]));
        let pulls = Self { world, registry, reference };
        let auth = basic("ann", "secret").replace("Basic ", "");
        pulls.configure_docker(json!({"auths": {pulls.registry.host(): {"auth": auth}}}));
        pulls
    }

    fn configure_docker(&self, config: Value) {
        self.world.write(".docker/config.json", config.to_string());
    }

    /// The `error:` line of a pull, which has each of these words.
    #[track_caller]
    fn ends_with(&self, words: &[&str]) -> String {
        let mut pull = self.world.command(&["image", "pull", &self.reference]);
        let path = format!("{}:/bin", self.world.path("bin").display());
        let ran = Ran::of(pull.env("PATH", path), b"");
        let error = ran.stderr.lines().find(|line| line.starts_with("error: ")).unwrap_or_default();
        assert!(words.iter().all(|word| error.contains(word)), "{words:?} in {ran:?}");
        error.into()
    }

    fn count(&self, start: &str) -> usize {
        self.registry.heads().iter().filter(|head| head.starts_with(start)).count()
    }
}

#[test]
fn a_registry_or_token_service_that_is_busy_once_is_asked_again_when_it_says() {
    for (busy, least) in [
        ("429 Slow\r\nRetry-After: 0", 0),
        ("503 Busy\r\nRetry-After: Sun, 06 Nov 1994 08:49:37 GMT", 0),
        ("429 Slow\r\nRetry-After: 1", 1),
        ("503 Busy", 0),
        ("no status", 0),
    ] {
        let seen = Mutex::new(HashSet::new());
        let pulls = Pulls::from(move |head: &str, _| {
            let line = head.lines().next().unwrap();
            // Each kind of request, where that costs no time.
            let is_hit = busy.ends_with(['0', 'T']) || line.contains("/token");
            (is_hit && seen.lock().unwrap().insert(line.to_owned())).then(|| busy.into())
        });
        let start = Instant::now();
        pulls.ends_with(ARRIVED);
        assert!(start.elapsed() >= Duration::from_secs(least));
        assert_eq!(pulls.count("GET /token"), 2, "{busy}");
    }
}

#[test]
fn one_that_stays_busy_is_named_and_left_alone() {
    for (path, busy, tries, words) in [
        ("/token", "429 Slow\r\nRetry-After: 0", 5, ["other.test", "rate limit"]),
        ("/v2/app/manifests", "429 Slow\r\nRetry-After: 3600", 1, ["rate limit", "in 3600 s"]),
        ("/token", "503 Busy\r\nRetry-After: 0", 5, ["other.test", "503"]),
    ] {
        let pulls = Pulls::from(move |head: &str, _| head.contains(path).then(|| busy.into()));
        assert!(!pulls.ends_with(&words).contains("credentials"));
        assert_eq!(pulls.count(&format!("GET {path}")), tries);
    }
}

#[test]
fn a_challenge_is_answered_wherever_the_registry_makes_it() {
    let challenge = |port, first: &str| {
        let bearer = format!("Bearer realm=\"https://other.test:{port}/token\",scope=\"more\"");
        format!("401 Who\r\nWWW-Authenticate: {first}{bearer}")
    };
    let open = Pulls::from(|head: &str, _| head.starts_with("GET /v2/ ").then(|| "200 OK".into()));
    open.ends_with(ARRIVED);

    let second = Pulls::from(move |head: &str, port| {
        (head.starts_with("GET /v2/") && !head.contains("sesame"))
            .then(|| challenge(port, "Basic realm=\"a\"\r\nWWW-Authenticate: "))
    });
    second.ends_with(ARRIVED);

    let expired = AtomicBool::new(true);
    let expiring = Pulls::from(move |head: &str, port| {
        (head.contains("/blobs/") && expired.swap(false, Ordering::Relaxed))
            .then(|| challenge(port, ""))
    });
    expiring.ends_with(ARRIVED);
    assert_eq!(expiring.count("GET /token?scope=repository%3Aapp%3Apull&scope=more "), 1);

    // The same challenge, from where a download is sent, gets nothing.
    let elsewhere =
        Pulls::from(move |head: &str, port| head.contains("/file:").then(|| challenge(port, "")));
    elsewhere.ends_with(&["files.test", "401"]);
    assert_eq!(elsewhere.count("GET /token"), 1);
}

#[test]
fn a_redirect_is_followed_only_so_far_and_only_with_tls() {
    for (place, word) in [("https://files.test", "redirects"), ("http://files.test", "without TLS")]
    {
        let pulls = Pulls::from(move |head: &str, port| {
            head.contains("/file:").then(|| format!("302 On\r\nLocation: {place}:{port}/file:"))
        });
        pulls.ends_with(&[word]);
    }
}

#[test]
fn dockers_nulls_are_no_settings_and_a_helper_that_fails_is_quoted() {
    let pulls = Pulls::from(|_: &str, _| None);
    let helper = |script: &str| {
        let file = pulls.world.write("bin/script", script);
        // Another test's child may still hold a new file open, so it is not run itself.
        let program = pulls.world.path("bin/docker-credential-test");
        if !program.exists() {
            let source = pulls.world.write("source", format!("#!/bin/sh\n. {}\n", file.display()));
            Ran::of(std::process::Command::new("cp").arg(source).arg(&program), b"").ok();
            fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();
        }
    };
    pulls.configure_docker(json!({"auths": null, "credHelpers": null, "credsStore": null}));
    pulls.ends_with(&["wants credentials", "docker login"]);

    pulls.configure_docker(json!({"auths": {pulls.registry.host(): null}, "credsStore": "test"}));
    pulls.ends_with(&["docker-credential-test", "cannot run it"]);
    helper(r#"echo '{"ServerURL": null, "Username": "ann", "Secret": "secret"}'"#);
    pulls.ends_with(ARRIVED);
    helper("echo credentials not found in native keychain; exit 1");
    pulls.ends_with(&["docker login"]);
    helper("echo the keyring is locked; echo run unlock >&2; exit 1");
    let error =
        pulls.ends_with(&["docker-credential-test failed: the keyring is locked run unlock"]);
    assert!(!error.contains("docker login"), "{error}");
    for status in [0, 1] {
        helper(&format!(r#"echo '{{"Secret": ["hunter2"]}}'; exit {status}"#));
        assert!(!pulls.ends_with(&["docker-credential-test failed"]).contains("hunter2"));
    }
}
