//! What a proxy is asked, and what becomes of its answers. The test plays the proxy.

use rustix::net::sockopt;

use super::*;

const REFUSAL: &[u8] = b"HTTP/1.1 403 Forbidden\r\n\r\n";

/// Dials through a proxy that gives `reply`. Returns what the proxy read and how the dial ended.
async fn through_a_proxy(reply: &[u8]) -> (String, Result<(TcpStream, String), DialError>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = format!(
        "proxy_judges_addresses = true\nproxy = 'http://me:pw@{}'",
        listener.local_addr().unwrap()
    );
    let (dialer, _dir) = dialer(&config, &[]);
    let target = target("git.test", 22);
    tokio::join!(answer(&listener, reply), dialer.dial(&target, false))
}

#[tokio::test]
async fn a_tunnel_sends_credentials_and_keeps_what_the_upstream_says_first() {
    let (request, dialled) = through_a_proxy(b"HTTP/1.0 200 Fine\r\nVia: x\r\n\r\nSSH-2.0").await;
    let expected = "CONNECT git.test:22 HTTP/1.1\r\nHost: git.test:22\r\n";
    assert_eq!(request, format!("{expected}Proxy-Authorization: Basic bWU6cHc=\r\n\r\n"));
    let mut greeting = String::new();
    dialled.unwrap().0.read_to_string(&mut greeting).await.unwrap();
    assert_eq!(greeting, "SSH-2.0");
}

#[tokio::test]
async fn a_proxys_refusal_or_nonsense_is_named() {
    for (answer, expected) in [
        (&b"HTTP/1.1 407 Who\r\n\r\n"[..], "407; put the right credentials"),
        (b"HTTP/1.1 403 No\r\n\r\n", "it answered 403"),
        (b"hello\r\n\r\n", "not HTTP"),
        (b"HTTP/1.1 200 OK\r\n", "it broke off"),
        (&[b'x'; 17 << 10], "more than 16384 bytes"),
    ] {
        let error = through_a_proxy(answer).await.1.unwrap_err();
        assert!(error.message.contains(expected), "{}", error.message);
    }
}

#[tokio::test]
async fn a_silent_proxy_is_a_time_out_and_a_local_one_is_not_asked_for_the_daemons_port() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config =
        format!("proxy_judges_addresses = true\nproxy = '{}'", silent.local_addr().unwrap());
    let (mut dialer, _dir) = dialer(&config, &[]);
    dialer.forbid_port(7575);
    let error = dialer.dial(&target("unknown.test", 7575), true).await.unwrap_err();
    assert_eq!(error.reason, Reason::ForbiddenAddress);
    dialer.dial_timeout = Duration::from_millis(50);
    let error = dialer.dial(&target("unknown.test", 443), true).await.unwrap_err();
    assert_eq!(error.reason, Reason::UpstreamTimeout);
}

#[tokio::test]
async fn a_quiet_connection_to_an_upstream_or_a_proxy_is_probed_twice_a_minute() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let upstream = target("127.0.0.1", listener.local_addr().unwrap().port());
    let direct = dialer("", &[]).0.dial(&upstream, true).await;
    for dialled in [direct, through_a_proxy(b"HTTP/1.1 200 OK\r\n\r\n").await.1] {
        let (stream, _) = dialled.unwrap();
        assert!(sockopt::socket_keepalive(&stream).unwrap());
        let times = [sockopt::tcp_keepidle(&stream), sockopt::tcp_keepintvl(&stream)];
        assert_eq!(times.map(Result::unwrap), [Duration::from_secs(30); 2]);
    }
}

#[tokio::test]
async fn http_proxy_serves_only_what_may_be_plain_http() {
    let (secure, plain) = (("HTTPS_PROXY", "secure.test"), ("http_proxy", "plain.test"));
    let relays = Relays::default();
    // The proxy for HTTP to ports 80, 8080 and 443, and for other bytes to port 80.
    for (config, variables, expected) in [
        ("", &[secure, plain][..], ["plain.test", "secure.test", "secure.test", "secure.test"]),
        ("", &[plain], ["plain.test", "plain.test", "", ""]),
        ("", &[secure], ["secure.test"; 4]),
        ("", &[plain, ("no_proxy", "public.test")], [""; 4]),
        ("proxy = 'own.test'", &[secure, plain], ["own.test"; 4]),
    ] {
        let (dialer, _dir) = dialer(config, variables);
        let uses = [(80, Some(&relays)), (8080, Some(&relays)), (443, Some(&relays)), (80, None)];
        for ((port, http), expected) in uses.into_iter().zip(expected) {
            let (to, purpose) = (target("public.test", port), Purpose { http, ..operator(false) });
            let chosen = match dialer.route(&to, purpose, |_| Ok(())).await.unwrap() {
                Route::Direct(_) => "",
                Route::Tunnel(proxy, _) | Route::TunnelByName(proxy) => &proxy.host,
            };
            assert_eq!(chosen, expected, "port {port} under {variables:?}");
        }
    }
}

/// Opens `to` behind a proxy that refuses `CONNECT`. Gives the first line that the proxy then reads
/// for a request, or else the error.
async fn without_connect(config: &str, to: Target, is_http: bool) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let at = listener.local_addr().unwrap();
    let (dialer, _dir) = dialer(&format!("proxy = '{at}'\n{config}"), &[]);
    let relays = Relays::default();
    let purpose = Purpose { http: is_http.then_some(&relays), ..operator(false) };
    match tokio::join!(answer(&listener, REFUSAL), dialer.open(&to, purpose, |_| Ok(()))).1 {
        Ok((Connection::Relayed(mut stream), address)) => {
            stream.write_all(b"GET /a HTTP/1.1\r\n\r\n").await.unwrap();
            let request = answer(&listener, REFUSAL).await;
            assert!(address.ends_with(&format!(":{} via {at}", to.port)), "{address}");
            request.lines().next().unwrap().to_owned()
        }
        other => other.unwrap_err().message,
    }
}

#[tokio::test]
async fn without_connect_the_proxy_is_given_the_judged_address_and_a_name_only_if_it_judges() {
    let (judges, listed) = ("proxy_judges_addresses = true", "hosts = { 'a.test' = '10.0.0.2' }");
    for (config, host, port, is_http, expected) in [
        (judges, "public.test", 80, true, "GET http://public.test/a "),
        (judges, "unknown.test", 8080, true, "GET http://unknown.test:8080/a "),
        (listed, "a.test", 80, true, "GET http://10.0.0.2/a "),
        (&format!("{judges}\n{listed}"), "a.test", 80, true, "GET http://10.0.0.2/a "),
        ("", "2606:2800::2", 80, true, "GET http://[2606:2800::2]/a "),
        ("", "public.test", 80, true, "for plain HTTP the operator can set proxy_judges_addresses"),
        (judges, "public.test", 443, true, "it answered 403"),
        (judges, "public.test", 80, false, "it answered 403"),
    ] {
        let got = without_connect(config, target(host, port), is_http).await;
        assert!(got.contains(expected), "{host}:{port}: {got}");
    }
}
