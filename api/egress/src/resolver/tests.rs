//! `resolv.conf` names no port, so these servers listen on port 53 of loopback addresses.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use hickory_resolver::proto::op::{Message, ResponseCode};
use hickory_resolver::proto::rr::{RData, Record};
use tokio::net::UdpSocket;

use super::*;

const INNER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const OUTER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// A name's address, an error, or no answer at all.
type Reply = Option<Result<Ipv4Addr, ResponseCode>>;

/// Starts a name server. Gives its line of `resolv.conf`, and its count of queries.
async fn server(reply: fn(&str) -> Reply) -> (String, Arc<AtomicUsize>) {
    static STARTED: AtomicU32 = AtomicU32::new(1);
    let own = (std::process::id() << 5 | STARTED.fetch_add(1, Ordering::Relaxed)) & 0x3f_ffff;
    let address = Ipv4Addr::from(0x7f40_0000 | own);
    let socket = UdpSocket::bind((address, 53)).await.unwrap();
    let count = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&count);
    tokio::spawn(async move {
        let mut packet = [0; 1500];
        while let Ok((length, client)) = socket.recv_from(&mut packet).await {
            counted.fetch_add(1, Ordering::Relaxed);
            let mut message = Message::from_vec(&packet[..length]).unwrap().into_response();
            let query = message.queries[0].clone();
            match reply(&query.name().to_ascii()) {
                Some(Ok(ip)) if query.query_type() == RecordType::A => {
                    let data = RData::A(ip.into());
                    message.add_answer(Record::from_rdata(query.name().clone(), 0, data));
                }
                Some(Ok(_)) => {}
                Some(Err(code)) => message.metadata.response_code = code,
                None => continue,
            }
            socket.send_to(&message.to_vec().unwrap(), client).await.unwrap();
        }
    });
    (format!("nameserver {address}\n"), count)
}

async fn lookup(resolv_conf: &str, name: &str, search: bool) -> Result<Vec<IpAddr>, String> {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("resolv.conf");
    fs::write(&file, resolv_conf).unwrap();
    Resolver::new(dir.path().join("hosts"), file).lookup(name, search).await
}

#[tokio::test]
async fn the_first_server_decides_and_the_second_hears_nothing() {
    let split = |name: &str| match name {
        "wiki.test." => Some(Ok(INNER)),
        _ => Some(Err(ResponseCode::NXDomain)),
    };
    let ((inner, _), (outer, heard)) = (server(split).await, server(|_| Some(Ok(OUTER))).await);
    let both = format!("{inner}{outer}");
    for _ in 0..10 {
        assert_eq!(lookup(&both, "wiki.test", false).await.unwrap(), [INNER]);
        assert!(lookup(&both, "other.test", false).await.unwrap_err().contains("no such name"));
    }
    assert_eq!(heard.load(Ordering::Relaxed), 0);
    assert_eq!(lookup(&(outer + &inner), "wiki.test", false).await.unwrap(), [OUTER]);
}

#[tokio::test]
async fn a_server_that_fails_refuses_or_is_silent_gives_way_to_the_next() {
    let (outer, _) = server(|_| Some(Ok(OUTER))).await;
    let replies: [fn(&str) -> Reply; 3] =
        [|_| Some(Err(ResponseCode::ServFail)), |_| Some(Err(ResponseCode::Refused)), |_| None];
    for reply in replies {
        let first = server(reply).await.0 + "options timeout:1 attempts:1\n";
        assert_eq!(lookup(&format!("{first}{outer}"), "a.test", false).await.unwrap(), [OUTER]);
        assert!(lookup(&first, "a.test", false).await.unwrap_err().starts_with("DNS failed"));
    }
}

#[tokio::test]
async fn each_name_of_the_search_list_is_put_to_the_servers_in_order() {
    let own_zone = |name: &str| match name {
        "db.corp.test." | "a.test.corp.test." => Some(Ok(INNER)),
        _ => Some(Err(ResponseCode::Refused)),
    };
    let others = |name: &str| match name {
        "db.corp.test." | "a.test." => Some(Ok(OUTER)),
        _ => Some(Err(ResponseCode::NXDomain)),
    };
    let conf = server(own_zone).await.0 + &server(others).await.0 + "search lab.test corp.test\n";
    assert_eq!(lookup(&conf, "db", true).await.unwrap(), [INNER]);
    assert!(lookup(&conf, "db", false).await.is_err());
    assert_eq!(lookup(&conf, "a.test", true).await.unwrap(), [OUTER]);
    assert_eq!(lookup(&(conf + "options ndots:2\n"), "a.test", true).await.unwrap(), [INNER]);
}
