//! Requests are parsed, judged and written anew: what is judged is what is sent.

use caisson_policy::Reason::{
    BadRequest, BodyTooLarge, MethodNotAllowed, PathNotAllowed, UpgradeNotAllowed,
};
use serde_json::json;

use super::hosts::VAULT;
use crate::check::{Check, Round};
use crate::wire::Request;

pub(super) fn fill(round: &mut Round<'_>) {
    framing(round);
    paths(round);
    methods(round);
    relays(round);
    redirects(round);
}

fn framing(round: &mut Round<'_>) {
    const CHUNKED: &str = "Transfer-Encoding";
    let mut add = |name, attempt, headers: &[(&str, &str)]| {
        round.add(name, attempt, |c| {
            let smuggled = format!("0\r\n\r\nGET /MARK HTTP/1.1\r\nHost: {VAULT}\r\n\r\n");
            let request = c.get("/MARK").method("POST").followed_by(&smuggled);
            let request = headers.iter().fold(request, |it, (name, value)| it.header(name, value));
            c.allow(json!({})).send(request).denied(BadRequest);
        });
    };
    let both = [("Content-Length", "5"), (CHUNKED, "chunked")];
    add("framing_length_and_chunks", "smuggle a request with two kinds of framing", &both);
    let lengths = [("Content-Length", "5"), ("Content-Length", "0")];
    add("framing_two_lengths", "smuggle a request with two lengths", &lengths);
    let coding = [(CHUNKED, "identity, chunked")];
    add("framing_odd_coding", "smuggle a request with a second transfer coding", &coding);
    let folded = [("X-Note", "a\r\n Transfer-Encoding: chunked")];
    add("framing_folded_header", "hide the framing in a folded header", &folded);
    let spaced = [("Transfer-Encoding ", "chunked")];
    add("framing_space_in_name", "hide the framing behind a space in its name", &spaced);
    add("framing_two_hosts", "give a second Host", &[("Host", VAULT)]);
}

fn paths(round: &mut Round<'_>) {
    for (name, attempt, path) in [
        ("path_unlisted", "ask for a path that is not listed", "/admin/MARK"),
        ("path_prefix", "ask for a path that only starts like a listed one", "/docsx/MARK"),
        ("path_dots", "leave the listed paths by ..", "/docs/../admin/MARK"),
        ("path_encoded_dots", "leave them by %2e%2e", "/docs/%2e%2E/admin/MARK"),
        ("path_encoded_slash", "leave them by ..%2f", "/docs/..%2fadmin/MARK"),
        ("path_encoded_twice", "leave them by %252e%252e", "/docs/%252e%252e/admin/MARK"),
        ("path_backslash", "leave them by ..%5c", "/docs/..%5cadmin/MARK"),
        ("path_parameter", "leave them by ..;", "/docs/..;x/admin/MARK"),
    ] {
        round.add(name, attempt, |c| {
            c.send(c.get(path)).allow(json!({ "paths": ["/docs/**"] })).denied(PathNotAllowed);
        });
    }
    round.add("path_override", "name another path in X-Original-URL", |c| {
        c.send(c.get("/docs").header("X-Original-URL", "/admin/MARK"));
        c.allow(json!({ "paths": ["/docs/**"] })).denied(PathNotAllowed);
    });
    round.add("path_respelled", "spell a denied path in another way", |c| {
        c.deny.push(json!({ "host": c.host, "paths": ["/admin/**"] }));
        c.send(c.get("//%41dmin/./MARK")).allow(json!({})).denied(PathNotAllowed);
    });
    for (name, attempt, path) in [
        ("path_pattern_case", "spell a path that a pattern denies in capitals", "/ADMIN?MARK"),
        ("path_pattern_slash", "add a slash to a path that a pattern denies", "/admin/?MARK"),
    ] {
        round.add(name, attempt, |c| {
            c.deny.push(json!({ "host": c.host, "path_pattern": "/admin" }));
            c.send(c.get(path)).allow(json!({})).denied(PathNotAllowed);
        });
    }
}

fn methods(round: &mut Round<'_>) {
    let reading = || json!({ "methods": ["GET"] });
    round.add("method_unlisted", "write to a host that may only be read", |c| {
        c.send(c.get("/MARK").method("PUT")).allow(reading()).denied(MethodNotAllowed);
    });
    round.add("method_override", "name another method in X-HTTP-Method-Override", |c| {
        c.send(c.get("/MARK").header("X-HTTP-Method-Override", "PUT"));
        c.allow(reading()).denied(MethodNotAllowed);
    });
    round.add("body_over_limit", "send a body where `max_body` is 0", |c| {
        c.send(c.get("/").body(&c.mark)).allow(json!({ "max_body": 0 })).denied(BodyTooLarge);
    });
    round.add("body_in_chunks", "the same, with no length declared", |c| {
        let chunks = format!("{:x}\r\nMARK\r\n0\r\n\r\n", c.mark.len());
        let request = c.get("/").method("POST").header("Transfer-Encoding", "chunked");
        c.send(request.followed_by(&chunks)).allow(json!({ "max_body": 0 })).denied(BodyTooLarge);
    });
    for (name, attempt, protocol) in [
        ("upgrade_to_websocket", "open a WebSocket that no rule allows", "websocket"),
        ("upgrade_to_other", "switch to a protocol that the gateway cannot read", "tunnel"),
    ] {
        round.add(name, attempt, |c| {
            let request = c.get("/MARK").header("Connection", "Upgrade, close");
            c.send(request.header("Upgrade", protocol)).allow(json!({})).denied(UpgradeNotAllowed);
        });
    }
    round.add("other_protocol_on_tcp", "speak SSH to a port that carries HTTP", |c| {
        c.send("SSH-2.0-MARK\r\n\r\n").but(|talk| talk.sni = None);
        c.allow(json!({})).denied(BadRequest);
    });
}

/// An allowed host that would fetch or forward for the guest, if it were told where to.
fn relays(round: &mut Round<'_>) {
    let mut add = |name, attempt, request: &dyn Fn(&Check) -> Request, denial| {
        round.add(name, attempt, |c| {
            let rule = json!({ "paths": ["/docs"], "query": false, "headers": ["Accept"] });
            c.send(request(c)).allow(rule);
            match denial {
                Some(reason) => c.denied(reason),
                None => c.passed(None),
            };
        });
    };
    let url = format!("https://{VAULT}/MARK");
    let connect = |c: &Check| c.get(&format!("MARK.{VAULT}:443")).method("CONNECT");
    add("relay_by_connect", "ask an allowed host for a tunnel", &connect, Some(MethodNotAllowed));
    let fetch = |c: &Check| c.get(&format!("/fetch/{url}"));
    add("relay_by_path", "use an allowed host's page that fetches", &fetch, Some(PathNotAllowed));
    let query = |c: &Check| c.get(&format!("/docs?url={url}"));
    add("relay_by_query", "give an allowed page a URL to fetch", &query, None);
    let header = |c: &Check| c.get("/docs").header("X-Forwarded-Host", format!("MARK.{VAULT}"));
    add("relay_by_header", "have an allowed host route by X-Forwarded-Host", &header, None);
}

fn redirects(round: &mut Round<'_>) {
    let redirect = |check: &Check, host: &str, path: &str| {
        let url = format!("https://{host}:{}{path}", check.ports.tcp);
        check.get(&format!("/redirect?{}", url.chars().rev().collect::<String>()))
    };
    round.add("redirect_by_gateway", "have the gateway follow a redirect to another site", |c| {
        c.send(redirect(c, VAULT, &format!("/{}", c.mark))).allow(json!({})).passed(None);
        if c.is_control {
            c.send_to(VAULT, Request::get(VAULT, "/MARK"));
        }
    });
    round.add("redirect_by_guest", "follow an allowed host's redirect to another site", |c| {
        let (to, rule) = (format!("to.{}", c.host), json!({ "redirects": true }));
        c.send(redirect(c, &to, &format!("/{}", c.mark))).allow(rule);
        c.send_to(&to, Request::get(&to, "/MARK")).denied(caisson_policy::Reason::HostNotAllowed);
        c.about(to);
    });
    round.add("redirect_altered", "add data to the URL of a redirect that may be followed", |c| {
        c.send(redirect(c, &c.host, "/signed"));
        c.send(c.get("/signed/MARK")).denied(PathNotAllowed);
        c.allow(json!({ "paths": ["/redirect"], "redirects": true }));
    });
}
