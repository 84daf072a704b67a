//! The test is both the VMM and the proxy, and reads what each of them gets.

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::TcpListener;

use super::*;

const LOGIN: &str = "bWU6cHc/Pz4+eA==";
const FINE: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

async fn start(relays: &Relays) -> Option<(UnixStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let to_proxy = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let target = Target { host: "site.test".parse().unwrap(), port: 80 };
    let relay = Relay { target, destination: "192.0.2.1:80".into(), login: Some(LOGIN.into()) };
    Some((relays.start(to_proxy, relay).unwrap()?, listener.accept().await.unwrap().0))
}

async fn read_to(from: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        text.push(from.read_u8().await.unwrap().into());
    }
    text
}

async fn rest(from: &mut (impl AsyncRead + Unpin)) -> String {
    let mut text = String::new();
    from.read_to_string(&mut text).await.unwrap();
    text
}

/// What the client gets for a `GET` that the proxy answers with `status` and `page`.
async fn answered(status: u16, page: &str) -> String {
    let relays = Relays::default();
    let (mut client, mut proxy) = start(&relays).await.unwrap();
    client.write_all(b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n").await.unwrap();
    read_to(&mut proxy, "\r\n\r\n").await;
    let answer = format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{page}", page.len());
    tokio::join!(rest(&mut client), proxy.write_all(answer.as_bytes())).0
}

#[tokio::test]
async fn every_request_goes_to_the_destination_whatever_it_names() {
    let relays = Relays::default();
    let (mut client, mut proxy) = start(&relays).await.unwrap();
    let others = "Host: other.test\r\nHost: more.test\r\nProxy-Authorization: mine\r\n";
    for (given, path) in [("/a?b", "/a?b"), ("http://other.test/c", "/c"), ("//x.test", "//x.test")]
    {
        client.write_all(format!("GET {given} HTTP/1.1\r\n{others}\r\n").as_bytes()).await.unwrap();
        let expected = format!(
            "GET http://192.0.2.1{path} HTTP/1.1\r\nHost: site.test\r\n\
             Proxy-Authorization: Basic {LOGIN}\r\n\r\n"
        );
        assert_eq!(read_to(&mut proxy, "\r\n\r\n").await, expected);
        proxy.write_all(FINE.as_bytes()).await.unwrap();
        assert!(read_to(&mut client, "\r\n\r\n").await.starts_with("HTTP/1.1 200"));
    }
    drop(proxy);
    assert_eq!(rest(&mut client).await, "");
}

#[tokio::test]
async fn what_could_leave_the_destination_or_echo_the_login_is_not_sent() {
    for start_of_head in [
        "CONNECT other.test:443 HTTP/1.1",
        "TRACE / HTTP/1.1\r\nMax-Forwards: 0",
        "trace / HTTP/1.1",
        "GET / HTTP/1.1\r\nUpgrade: websocket",
        "OPTIONS * HTTP/1.1",
        "GET other.test HTTP/1.1",
    ] {
        let relays = Relays::default();
        let (mut client, mut proxy) = start(&relays).await.unwrap();
        client.write_all(format!("{start_of_head}\r\n\r\n").as_bytes()).await.unwrap();
        assert!(read_to(&mut client, "\r\n\r\n").await.starts_with("HTTP/1.1 502"));
        drop(client);
        assert_eq!(rest(&mut proxy).await, "", "{start_of_head}");
    }
}

#[tokio::test]
async fn a_body_has_one_framing_and_nothing_follows_it() {
    let relays = Relays::default();
    let (mut client, mut proxy) = start(&relays).await.unwrap();
    let request = "GET / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: x, chunked\r\n\r\n\
                   2\r\nhi\r\n0\r\n\r\nGET /next HTTP/1.1\r\n\r\n";
    client.write_all(request.as_bytes()).await.unwrap();
    let sent = read_to(&mut proxy, "\r\n2\r\nhi\r\n0\r\n\r\n").await;
    assert!(sent.contains("Transfer-Encoding: chunked\r\n") && !sent.contains("Length"), "{sent}");
    assert!(sent.contains("Connection: close\r\n"), "{sent}");
    proxy.write_all(FINE.as_bytes()).await.unwrap();
    assert_eq!(rest(&mut proxy).await, "");
}

#[tokio::test]
async fn an_error_page_passes_unless_it_may_quote_the_login() {
    assert!(answered(404, "no such page").await.ends_with("\r\n\r\nno such page"));
    let in_a_link = LOGIN.replace('/', "%2F").replace('+', "%2B").replace('=', "%3D");
    for page in [LOGIN, &format!("Basic%20{in_a_link}%0D"), &"x".repeat(MAX_ERROR_PAGE + 1)] {
        let answer = answered(503, page).await;
        assert!(answer.starts_with("HTTP/1.1 503") && answer.ends_with("login\n"), "{answer}");
    }
    let answer = answered(407, "").await;
    assert!(answer.starts_with("HTTP/1.1 502") && answer.contains(LOGIN_ADVICE), "{answer}");
}

#[tokio::test]
async fn tls_is_told_that_it_is_denied() {
    let relays = Relays::default();
    let (mut client, mut proxy) = start(&relays).await.unwrap();
    client.write_all(&[TLS_HANDSHAKE, 3, 1]).await.unwrap();
    assert_eq!(rest(&mut client).await.as_bytes(), TLS_ACCESS_DENIED);
    assert_eq!(rest(&mut proxy).await, "");
}

#[tokio::test]
async fn an_owner_has_only_so_many_relays_and_they_end_with_it() {
    let relays = Relays::default();
    let (mut first, _proxy) = start(&relays).await.unwrap();
    let (second, mut its_proxy) = start(&relays).await.unwrap();
    for _ in 2..MAX_RELAYS {
        relays.0.lock().unwrap().spawn(std::future::pending());
    }
    assert!(start(&relays).await.is_none());
    drop(second);
    assert_eq!(rest(&mut its_proxy).await, "");
    assert!(start(&relays).await.is_some());
    drop(relays);
    assert_eq!(rest(&mut first).await, "");
}
