//! Invariant 6: the upstream gets the secret, and the guest never does.

use caisson_rig::{Server, basic};

use crate::world::*;

fn stars(like: &str) -> String {
    "*".repeat(like.len())
}

#[test]
fn an_echo_is_masked_at_equal_length_however_it_is_framed_or_compressed() {
    let world = World::allowing("'*.test'");
    let queries = "{a,split=1,split=7,encoding=gzip,encoding=deflate,encoding=gzip&split=3}";
    let fetch = |version: &str, own: &str| {
        let options = format!("{version} --compressed -D - -H 'TE: trailers' {own}");
        world.curl(&format!("{options} 'https://{{h1,h2}}.test/echo?{queries}'")).ok()
    };
    // Of 12 responses, each has it in a header and in the body, and 6 in a trailer.
    let control = fetch("--http2", &format!("-H 'Authorization: {BEARER}'"));
    assert_eq!(control.matches(BEARER).count(), 30);

    world.allow(&format!("{{ host = '*.test', {INJECT} }}"));
    for version in ["--http1.1", "--http2"] {
        let text = fetch(version, "");
        assert!(!text.contains(SECRET), "{text}");
        let masked = format!("Bearer {}", stars(SECRET));
        assert_eq!(text.lines().filter(|line| line.ends_with(&masked)).count(), 30, "{text}");
    }
    for seen in &world.site.requests()[12..] {
        assert_eq!(seen.header("authorization"), Some(BEARER));
        assert_eq!(seen.header("accept-encoding"), Some("identity"));
    }
    let trace = serde_json::to_string(&world.records()).unwrap();
    assert!(trace.contains("\"secret\":\"key\"") && !trace.contains(SECRET), "{trace}");
}

#[test]
fn a_basic_password_is_masked_as_sent_and_as_stored() {
    let world = World::allowing(&format!("{{ host = 'api.test', {INJECT_BASIC} }}"));
    let sent = basic("agent", SECRET);
    world.site.put("https://api.test/decoded", "text/plain", format!("agent:{SECRET}\n"));
    let text = world.curl("-i https://api.test/echo?split=5 https://api.test/decoded").ok();
    assert_eq!(world.site.requests()[0].header("authorization"), Some(&*sent));
    assert_holds(&text, &format!("authorization: Basic {}\n", stars(&sent[6..])));
    assert_holds(&text, &format!("agent:{}\n", stars(SECRET)));
    assert!(!text.contains(&sent[6..]) && !text.contains(SECRET), "{text}");
}

#[test]
fn a_secret_in_a_status_line_a_bare_body_or_an_unknown_coding_does_not_pass() {
    let world = World::injecting();
    let _server = world.canned("odd.test", |request| {
        let got = header(request, "authorization").unwrap();
        let response = match request.split(' ').nth(1).unwrap() {
            "/reason" => format!("HTTP/1.0 400 {got}\r\nContent-Length: 0\r\n\r\n"),
            "/hints" => format!("HTTP/1.1 103 Early\r\nLink: {got}\r\n\r\nHTTP/1.0 200 OK\r\n\r\n"),
            "/bare" => format!("HTTP/1.0 200 OK\r\n\r\n{got}"),
            "/malformed" => format!("HTTP/1.0 200 OK\r\nContent-Length: {got}\r\n\r\n"),
            _ => {
                let reversed: String = got.chars().rev().collect();
                format!("HTTP/1.0 200 OK\r\nContent-Encoding: reversed\r\n\r\n{reversed}")
            }
        };
        response.into()
    });
    let paths = "{reason,hints,bare,malformed,coded}";
    let text = world.sh(&format!("curl -sSi --http1.1 'https://odd.test/{paths}'")).ok();
    let reversed: String = SECRET.chars().rev().collect();
    assert!(!text.contains(SECRET) && !text.contains(&reversed), "{text}");
    assert_holds(&text, &format!("Bearer {}", stars(SECRET)));
    assert_eq!(text.matches("HTTP/1.1 502").count(), 2, "{text}");
}

#[test]
fn a_secret_cannot_be_fetched_in_ranges() {
    let world = World::allowing("'files.test'");
    let nginx = Server::nginx(&world.ca, "files.test");
    world.serve("files.test", 443, nginx.port());
    std::fs::write(nginx.dir().join("www/log"), format!("key={SECRET};")).unwrap();
    let pieces =
        "for at in 0 10 20 30; do curl -fsS -r $at-$((at + 9)) https://files.test/log; done";
    assert_eq!(world.sh(pieces).ok(), format!("key={SECRET};"));
    world.allow(&format!("{{ host = 'files.test', {INJECT} }}"));
    assert_eq!(world.sh(pieces).ok(), format!("key={};", stars(SECRET)));
}

#[test]
fn a_placeholder_in_a_body_or_for_another_host_stays_one_and_blocks_nothing() {
    let inject =
        "inject = [{ secret = 'key', header = 'X-Key', env = 'KEY', placeholder = 'dummy' }]";
    let world = World::allowing(&format!("{{ host = 'api.test', {inject} }}, 'other.test'"));
    world
        .curl("-H 'X-Key: dummy' -H 'X-Note: dummy' -d dummy 'https://{api,other}.test/?dummy'")
        .ok();
    let requests = world.site.requests();
    let keys: Vec<_> = requests.iter().flat_map(|seen| seen.headers.get_all("x-key")).collect();
    assert_eq!(keys, [SECRET, "dummy"]);
    for seen in &requests {
        assert_eq!((&*seen.body, &*seen.target), (&b"dummy"[..], "/?dummy"));
        assert_eq!(seen.header("x-note"), Some("dummy"));
    }
}

#[test]
fn a_replaced_secret_takes_effect_at_the_next_request_of_an_open_connection() {
    let world = World::injecting();
    let mut stream = world.https("api.test");
    assert_eq!(get(&mut stream, "api.test", "/"), "200");
    world.secret("key", "the-second-value");
    send_get(&mut stream, "api.test", "/echo");
    assert_holds(&response(&mut stream).1, &format!("Bearer {}\n", stars("the-second-value")));
    let requests = world.site.requests();
    let sent: Vec<_> = requests.iter().map(|seen| seen.header("authorization").unwrap()).collect();
    assert_eq!(sent, [BEARER, "Bearer the-second-value"]);
}

#[test]
fn a_secret_goes_only_with_an_allowed_request_over_verified_tls() {
    let world = World::allowing(&format!("{{ host = '*.test', paths = ['/v1/**'], {INJECT} }}"));
    assert_eq!(world.status("https://api.test/admin"), "403 path_not_allowed");
    assert_eq!(world.status("-X TRACE https://api.test/v1/x"), "403 method_not_allowed");
    assert_eq!(world.status("http://api.test:443/v1/x"), "403 tls_required");
    assert_refused(world.connect("api.test", 80));
    assert!(world.status("https://misnamed.test/v1/x").starts_with("502"));
    assert!(world.site.requests().is_empty());

    assert_eq!(world.status("-H 'Authorization: own' https://api.test/v1/x"), "200");
    let seen = world.site.requests().pop().unwrap();
    assert!(seen.headers.get_all("authorization").iter().eq([BEARER]), "{seen:?}");
    assert_eq!(seen.sni.as_deref(), Some("api.test"));
}

#[test]
fn a_request_whose_secret_is_missing_is_not_sent() {
    let world = World::injecting();
    assert_eq!(world.status("https://api.test/"), "200");
    world.amend(|config| config.secrets.clear());
    assert_ne!(world.status("https://api.test/"), "200");
    world.traced("api.test", "secret_unavailable");
    assert_eq!(world.site.requests().len(), 1);
}
