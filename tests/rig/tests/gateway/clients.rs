//! HTTP clients do real work, with no setting but the environment that every guest has.

use caisson_rig::{GitServer, Server, basic, pattern};
use http::Version;

use crate::world::*;

/// A world in which `api.test` serves only those who have the secret.
fn api() -> World {
    let world = World::injecting();
    world.site.demand("api.test", BEARER);
    world
}

/// The programs in `programs/` print a greeting, and what `/sink` says of a download sent back.
const ROUND_TRIP: &str = "hello from api.test\n3000000\n";

#[test]
fn curl_uploads_to_nginx_and_downloads_from_it_in_both_versions() {
    let world = World::allowing("'files.test'");
    let nginx = Server::nginx(&world.ca, "files.test");
    world.serve("files.test", 443, nginx.port());
    let content = pattern::pieces(5_000_000).collect::<Vec<_>>().concat();
    world.write("sent", &content);
    for version in ["1.1", "2"] {
        let url = format!("--http{version} https://files.test/{version}.txt");
        assert_eq!(world.curl(&format!("-T sent -w '%{{http_version}}' {url}")).ok(), version);
        assert!(std::fs::read(nginx.dir().join(format!("www/{version}.txt"))).unwrap() == content);
        let head = world.curl(&format!("--compressed -D - -o got {url} && cmp sent got")).ok();
        assert_eq!(header(&head, "content-encoding"), Some("gzip"));
    }
}

#[test]
fn wget_downloads_and_resumes() {
    let world = World::injecting();
    let nginx = Server::nginx(&world.ca, "files.test");
    world.serve("files.test", 443, nginx.port());
    let content = pattern::pieces(1_000_000).collect::<Vec<_>>().concat();
    std::fs::write(nginx.dir().join("www/big"), &content).unwrap();
    world.write("big", &content[..123_456]);
    let log = world.sh("wget -t 1 -c https://files.test/big 2>&1").ok();
    assert_holds(&log, "206 Partial Content");
    assert!(std::fs::read(world.home().join("big")).unwrap() == content);
}

#[test]
fn git_clones_and_pushes_with_a_credential_that_it_never_has() {
    let world = World::allowing(&format!("{{ host = 'git.test', {INJECT_BASIC} }}"));
    world.site.demand("git.test", &basic("agent", SECRET));
    let server = GitServer::start(&world.site);
    server.create("acme/app");
    // More than git buffers, so that it probes and then streams.
    let script = "git clone -q https://git.test/git/acme/app.git && cd app
        head -c 6000000 /dev/urandom >big && git add big
        git -c user.name=A -c user.email=a@git.test commit -qm Big
        git push -q origin main && git -c http.version=HTTP/1.1 push -q origin main:copy
        git -c http.version=HTTP/1.1 clone -q https://git.test/git/acme/app ../again
        cmp big ../again/big && git rev-parse HEAD";
    let commit = world.sh(script).ok();
    assert_eq!(server.inspect("acme/app", &["rev-parse", "main", "copy"]).ok(), commit.repeat(2));
    let pushes = world.site.requests().into_iter().filter(|seen| seen.body.len() > 6_000_000);
    assert_eq!(
        pushes.map(|seen| seen.header("content-length").is_some()).collect::<Vec<_>>(),
        [false]
    );
}

#[test]
fn pythons_requests_and_httpx_work() {
    let world = api();
    world.bring("python_http.py");
    let expected = format!("{ROUND_TRIP}HTTP/1.1 {ROUND_TRIP}HTTP/2 {ROUND_TRIP}");
    assert_eq!(world.sh("python python_http.py").ok(), expected);
}

#[test]
fn nodes_fetch_works() {
    let world = api();
    world.bring("fetch.mjs");
    assert_eq!(world.sh("node fetch.mjs").ok(), ROUND_TRIP);
}

#[test]
fn javas_http_client_works() {
    let world = api();
    world.bring("Fetch.java");
    let script = "javac -J-XX:TieredStopAtLevel=1 Fetch.java && java -XX:TieredStopAtLevel=1 Fetch";
    assert_eq!(world.sh(script).ok(), format!("HTTP_1_1 {ROUND_TRIP}HTTP_2 {ROUND_TRIP}"));
}

#[test]
fn gos_http_client_works_even_with_a_cleared_environment() {
    let world = api();
    world.bring("fetch.go");
    let printed = world.sh("go build fetch.go && ./fetch && env -i ./fetch").ok();
    assert_eq!(printed, format!("HTTP/2.0 {ROUND_TRIP}").repeat(2));
    assert!(world.site.requests().iter().all(|seen| seen.version == Version::HTTP_2));
}
