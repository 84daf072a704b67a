//! Allowed requests arrive as they were sent, and their responses as they were given.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Duration;

use caisson_rig::read_head;

use crate::world::*;

#[test]
fn a_request_arrives_with_its_path_query_header_values_and_body_unchanged() {
    let world = World::allowing("'*.test'");
    let body: Vec<u8> = (0..=255).collect();
    world.write("body", &body);
    let target = "/a%2Fb//c;v=1/%E2%82%ac+~@:?q=a+b%20c&q=&%zz=/../?";
    let values = ["two  spaces, \"quoted\"; x", "caf\u{e9}", "a,b"];
    let headers = values.map(|value| format!("-H 'X-Value: {value}'")).join(" ");
    for url in ["http://plain.test", "https://h1.test", "https://h2.test"] {
        for version in ["--http1.1", "--http2"] {
            let fixed = "-g --path-as-is -X PATCH --data-binary @body -H 'X-Empty;' -b 'a=1; b=2'";
            world.curl(&format!("{version} {fixed} {headers} '{url}{target}'")).ok();
            let seen = world.site.requests().pop().unwrap();
            assert_eq!((&*seen.method, &*seen.target, &*seen.body), ("PATCH", target, &*body));
            assert!(seen.headers.get_all("x-value").iter().eq(values), "{seen:?}");
            assert_eq!(
                (seen.header("x-empty"), seen.header("cookie")),
                (Some(""), Some("a=1; b=2"))
            );
            let mut names: Vec<_> = seen.headers.keys().map(|name| name.as_str()).collect();
            names.retain(|name| *name != "host");
            names.sort_unstable();
            let sent = "accept content-length content-type cookie user-agent x-empty x-value";
            assert_eq!(names.join(" "), sent, "{version} {url}");
        }
    }
}

#[test]
fn a_rule_can_drop_the_query_and_headers_and_bound_the_body() {
    let world = World::allowing(
        "{ host = 'site.test', query = false, headers = ['Accept'], max_body = 4 }",
    );
    world.curl("-H 'X-Note: data' -H 'Accept: a/b' -d 1234 https://site.test/p?data").ok();
    let seen = world.site.requests().pop().unwrap();
    assert_eq!((&*seen.target, seen.header("x-note")), ("/p", None));
    assert_eq!((seen.header("accept"), &*seen.body), (Some("a/b"), &b"1234"[..]));
    for framing in ["", "--http1.1 -H 'Transfer-Encoding: chunked'"] {
        let status = world.status(&format!("{framing} -d 12345 https://site.test/"));
        assert_eq!(status, "403 body_too_large");
    }
    assert!(world.site.requests().iter().all(|seen| seen.body.len() <= 4));
}

#[test]
fn events_arrive_as_they_are_sent_also_on_a_rule_that_masks_secrets() {
    let world = World::injecting();
    for (version, host) in
        [("--http1.1", "h1"), ("--http1.1", "h2"), ("--http2", "h1"), ("--http2", "h2")]
    {
        let url = format!("https://{host}.test/events/4");
        let mut curl = world.command("curl");
        let curl = curl.args(["-sSN", "-m", "120", version, &url]).stdout(Stdio::piped());
        let mut curl = curl.spawn().unwrap();
        let mut lines = BufReader::new(curl.stdout.take().unwrap()).lines().map(Result::unwrap);
        // The site sends an event only after the last one has been read whole.
        for number in 0..4 {
            if number > 0 {
                world.site.release();
            }
            let event = format!("data: {number} Bearer {}", "*".repeat(SECRET.len()));
            assert_eq!([lines.next(), lines.next()], [Some(event), Some(String::new())]);
        }
        assert!(curl.wait().unwrap().success());
    }
}

#[test]
fn a_quiet_connection_stays_open_for_as_long_as_both_ends_keep_it() {
    let world =
        World::allowing("'h1.test', 'h2.test', { host = 'db.test', ports = [7], mode = 'tcp' }");
    let echo = echo_server();
    world.serve("db.test", 7, echo.port());
    let (mut idle, mut raw) = (world.https("h1.test"), world.connect("db.test", 7).unwrap());
    assert_eq!(get(&mut idle, "h1.test", "/"), "200");
    assert_echoes(&mut raw);
    let mut waiting = ["h1.test", "h2.test"].map(|host| {
        let mut stream = world.https(host);
        send_get(&mut stream, host, "/events/2");
        read_until(&mut stream, "data: 0");
        stream
    });
    for _ in 0..48 {
        world.let_pass(Duration::from_secs(1800));
        // A round trip, in which the gateway's timers have their turn.
        world.lookup("db.test").unwrap();
    }
    assert_eq!(get(&mut idle, "h1.test", "/"), "200");
    assert_echoes(&mut raw);
    waiting.iter().for_each(|_| world.site.release());
    waiting.iter_mut().for_each(|stream| drop(read_until(stream, "data: 1")));
}

#[test]
fn the_less_common_framings_of_requests_work() {
    let world = World::allowing("'h1.test', 'h2.test'");
    for host in ["h1.test", "h2.test"] {
        let mut stream = world.https(host);
        let post = format!("POST /p HTTP/1.1\r\nHost: {host}\r\n");
        let chunked = "TE: trailers\r\nTrailer: x-sum\r\nTransfer-Encoding: Chunked\r\n\r\n\
            2;ext=\"a\"\r\nab\r\n000A\r\n0123456789\r\n0\r\nx-sum: 12\r\n\r\n";
        write!(stream, "{post}{chunked}").unwrap();
        assert_holds(&response(&mut stream).1, "hello");
        let seen = world.site.requests().pop().unwrap();
        assert_eq!(
            (&*seen.body, &seen.trailers["x-sum"]),
            (&b"ab0123456789"[..], &"12".parse().unwrap())
        );

        write!(stream, "{post}Expect: 100-continue\r\nContent-Length: 2\r\n\r\n").unwrap();
        assert_holds(&read_head(&mut stream).unwrap(), "100 Continue");
        stream.write_all(b"hi").unwrap();
        assert_holds(&response(&mut stream).1, "hello");

        // Pipelined: a HEAD, whose length announces no body, and a target in absolute form.
        let head = format!("HEAD /bytes/9 HTTP/1.1\r\nHost: {host}\r\n\r\n");
        let absolute = format!("GET https://{host}/echo HTTP/1.1\r\nHost: {host}:443\r\n\r\n");
        stream.write_all((head + &absolute).as_bytes()).unwrap();
        assert_eq!(header(&read_head(&mut stream).unwrap(), "content-length"), Some("9"));
        assert!(response(&mut stream).1.starts_with("GET /echo\n"));

        write!(stream, "GET /events/1 HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
        assert!(read_until_closed(&mut stream).ends_with("\r\n\r\ndata: 0 none\n\n"));
    }
}

#[test]
fn the_less_common_framings_of_responses_work() {
    let world = World::injecting();
    let _server = world.canned("odd.test", |request| {
        let response = match request.split(' ').nth(1).unwrap() {
            "/until-close" => "HTTP/1.0 200 OK\r\n\r\nbody",
            "/extensions" => {
                "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n\
                2;a=b\r\nbo\r\n02\r\ndy\r\n0\r\nx: y\r\n\r\n"
            }
            "/hints" => "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.0 200 OK\r\n\r\nbody",
            "/no-reason" => "HTTP/1.1 200\r\nConnection: close\r\nContent-Length: 4\r\n\r\nbody",
            "/bare-newlines" => "HTTP/1.0 200 OK\nContent-Length: 4\n\nbody",
            "/not-modified" => {
                "HTTP/1.1 304 Same\r\nConnection: close\r\nContent-Length: 4\r\n\r\n"
            }
            _ => "HTTP/1.1 204 None\r\nConnection: close\r\n\r\n",
        };
        response.into()
    });
    let paths = "{until-close,extensions,hints,no-reason,bare-newlines,not-modified,none}";
    for version in ["--http1.1", "--http2"] {
        let printed =
            world.curl(&format!("{version} -w '%{{http_code}} ' 'https://odd.test/{paths}'"));
        assert_eq!(printed.ok(), "body200 ".repeat(5) + "304 204 ", "{version}");
    }
}

#[test]
fn a_redirect_is_passed_on_and_the_next_host_is_judged_afresh_and_gets_no_credential() {
    let api = format!("{{ host = 'api.test', {INJECT} }}");
    let world = World::allowing(&api);
    let url = "'https://api.test/redirect?https://next.test/file'";
    assert_eq!(world.curl(&format!("-w '%{{redirect_url}}' {url}")).ok(), "https://next.test/file");
    assert_holds(&world.curl(&format!("-L {url}")).failed(), "Could not resolve host: next.test");
    assert!(world.dials().iter().all(|target| target.to_string() == "api.test:443"));

    world.allow(&format!("{api}, 'next.test'"));
    assert_eq!(world.curl(&format!("--location-trusted {url}")).ok(), "hello from next.test\n");
    assert_eq!(world.site.requests_to("api.test")[0].header("authorization"), Some(BEARER));
    let next = world.site.requests_to("next.test");
    assert_eq!((next.len(), next[0].header("authorization")), (1, None));
}

#[test]
fn a_path_rule_cannot_be_left_by_dots_or_encoding_and_encoded_paths_still_work() {
    let world = World::allowing("{ host = 'site.test', paths = ['/public/**'] }");
    let mut stream = world.https("site.test");
    let ways_out = [
        "/admin",
        "/publicity",
        "/public/../admin",
        "/public/%2e%2E/admin",
        "/public/.%2e%2fadmin",
        "/public/%252e%252e/admin",
        "/public/..;/admin",
        "/public/..%5cadmin",
        "/admin?/public/x",
        "//admin/public/x",
    ];
    for path in ways_out {
        assert_eq!(get(&mut stream, "site.test", path), "403 path_not_allowed", "{path}");
    }
    let inside = ["/public/@scope%2fname", "/public/a%20b%2B%7e", "/public/..a/b..", "/%70ublic/x"];
    for path in inside {
        assert_eq!(get(&mut stream, "site.test", path), "200", "{path}");
    }
    let arrived: Vec<_> = world.site.requests().into_iter().map(|seen| seen.target).collect();
    assert_eq!(arrived, inside);
}

#[test]
fn a_denial_says_what_was_refused_and_why() {
    let world = World::allowing("{ host = 'site.test', methods = ['GET'] }");
    let text = world.sh("curl -sSi -X PUT https://site.test/v1/x").ok();
    assert_eq!(header(&text, "caisson-denied"), Some("method_not_allowed"));
    let body = text.split_once("\r\n\r\n").unwrap().1;
    ["PUT", "site.test", "/v1/x", "method"].iter().for_each(|part| assert_holds(body, part));
    let facts = world.denied("method_not_allowed").facts;
    assert_eq!((facts.method.unwrap(), facts.path.unwrap()), ("PUT".into(), "/v1/x".into()));
}

#[test]
fn a_denied_upload_still_shows_its_denial() {
    let world = World::allowing("{ host = 'site.test', methods = ['GET'] }");
    for size in [10, 60_000, 3_000_000] {
        world.write("body", vec![b'x'; size]);
        for version in ["--http1.1 -H Expect:", "--http2"] {
            let status = world.status(&format!("{version} --data-binary @body https://site.test/"));
            assert_eq!(status, "403 method_not_allowed", "{version}, {size} bytes");
        }
    }
}

#[test]
fn connections_to_upstreams_are_used_again() {
    let world = World::allowing("'h1.test', 'h2.test'");
    for host in ["h1.test", "h2.test"] {
        let mut stream = world.https(host);
        (0..50).for_each(|_| assert_eq!(get(&mut stream, host, "/"), "200"));
        drop(stream);
        world.sh(&format!("for _ in $(seq 10); do curl -fsS https://{host}/; done")).ok();
    }
    // A request may come just before the last one's connection is free again.
    assert!(world.site.connections() <= 8, "{} connections", world.site.connections());
}
