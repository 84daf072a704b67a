//! Who gets through a URL, and for how long. `work/urls.rs` has the browser.

use caisson_guest_tests::{World, until};
use serde_json::json;

#[test]
fn a_url_needs_its_ticket_hides_it_from_the_guest_and_ends() {
    let world = World::new();
    let daemon = world.serve();
    let job = daemon.create(json!({ "name": "job" }));
    job.sh(r#"mkdir -p /www/cgi-bin; printf '#!/bin/sh\nprintf "Set-Cookie: a=b; Domain=localhost\\r\\n\\r\\n"; env' >/www/cgi-bin/env
        chmod +x /www/cgi-bin/env; echo hello >/www/index.html; httpd -p 8000 -h /www >/dev/null 2>&1"#);
    let make =
        |flags: &str| world.sh(&format!("caisson url job 8000 {flags}")).ok().trim().to_owned();
    let curl = |words: &str| world.sh(&format!("curl -s --noproxy '*' {words}")).ok();
    let status = |words: &str| curl(&format!("-o /dev/null -w '%{{http_code}}' {words}"));
    let private = make("");
    let (origin, ticket) = private.split_once("/?caisson_ticket=").unwrap();
    assert_eq!([origin, &format!("'{origin}/?caisson_ticket=0'")].map(status), ["404", "404"]);
    assert_eq!(curl(&format!("-L -c jar '{private}'")), "hello\n");
    let seen = curl(&format!("-i -b jar {origin}/cgi-bin/env"));
    assert!(
        seen.contains("REQUEST_METHOD") && !seen.contains("caisson_url") && !seen.contains(ticket),
        "{seen}"
    );
    assert!(
        seen.contains("a=b")
            && !seen.contains("Domain")
            && seen.contains("content-security-policy"),
        "{seen}"
    );
    assert_ne!(status(&format!("-b jar -H 'Origin: http://other.localhost' {origin}")), "200");
    assert_eq!(
        status(&format!(
            "-b jar -H 'Authorization: Bearer {}' {origin}/v1/sandboxes",
            daemon.token
        )),
        "404"
    );

    job.change("suspend");
    let public = make("--public");
    assert_eq!(curl(&public), "hello\n");
    assert!(job.count_events("url_request") > 0);
    world.sh("caisson url rm job $(caisson url ls job | grep ticket | cut -d' ' -f1)").ok();
    assert_eq!(status(&format!("-b jar {origin}")), "404");
    let brief = make("--public --ttl 1");
    // Its end cuts off an answer that is under way, which curl takes for a failure.
    until("the URL to end", || status(&format!("{brief} || true")) == "404");

    let bounded =
        "export CAISSON_TOKEN=$(caisson key create --offline); caisson url $(caisson create) 80";
    world.sh(bounded).refused(1, &["URL"]);
    assert_eq!(status(&public), "200");
    world.cli(&["taint", "job"]).ok();
    assert_eq!(status(&public), "404");
}
