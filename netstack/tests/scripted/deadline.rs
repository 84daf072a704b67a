//! Past the deadline nothing is written to any upstream, and a later one lets it all go on.

use std::cell::Cell;
use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::bench::{Bench, get, message, ok, put, rest, run, until_idle};
use crate::narrowing::{SETTINGS, UPGRADE, WAYS, WIDER_WINDOWS, Way, flood, rule};

const LEASE: Duration = Duration::from_secs(10);

thread_local! {
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

fn renew(bench: &Bench) {
    bench.gateway.set_deadline(NOW.get() + LEASE, || NOW.get());
}

/// Only the clock moves: the gateway is told nothing.
fn lapse() {
    NOW.set(NOW.get() + LEASE);
}

async fn is_silent(upstream: &UnixStream) -> bool {
    until_idle().await;
    rustix::io::ioctl_fionread(upstream).unwrap() == 0
}

#[test]
fn what_is_under_way_stops_at_the_deadline_and_goes_on_after_a_later_one() {
    for way in WAYS {
        run(json!({ "allow": [rule(way)] }), async |bench| {
            renew(&bench);
            flood(&bench, way).await;
            let mut upstream = bench.daemon.upstream().await;
            if way == Way::WebSocket {
                message(&mut upstream).await;
                let switch = format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}\r\n\r\n");
                put(&mut upstream, switch).await;
            } else if way == Way::Http2 {
                put(&mut upstream, SETTINGS).await;
            }
            assert!(!is_silent(&upstream).await, "{way:?}");

            lapse();
            let had = rustix::io::ioctl_fionread(&upstream).unwrap();
            upstream.read_exact(&mut vec![0; had.try_into().unwrap()]).await.unwrap();
            if way == Way::Http2 {
                put(&mut upstream, WIDER_WINDOWS).await;
            }
            assert!(is_silent(&upstream).await, "{way:?}");
            bench.gateway.set_deadline(NOW.get(), || NOW.get());
            assert!(is_silent(&upstream).await, "{way:?}, after a deadline that came late");

            renew(&bench);
            upstream.read_exact(&mut vec![0; 200_000]).await.unwrap();
        });
    }
}

#[test]
fn a_request_waits_for_a_later_deadline_on_a_new_connection_and_on_a_pooled_one() {
    run(json!({ "allow": [rule(Way::Upload)] }), async |bench| {
        renew(&bench);
        let (mut guest, _) = bench.connect("a.test", 80).await;
        let mut pooled = None;
        for path in ["/new", "/pooled"] {
            lapse();
            put(&mut guest, get("a.test", path)).await;
            let mut upstream = match pooled.take() {
                Some(upstream) => upstream,
                None => bench.daemon.upstream().await,
            };
            assert!(is_silent(&upstream).await, "{path}");
            renew(&bench);
            assert!(message(&mut upstream).await.starts_with(&format!("GET {path} ")));
            put(&mut upstream, ok(path)).await;
            assert!(message(&mut guest).await.ends_with(path));
            pooled = Some(upstream);
        }
    });
}

#[test]
fn a_tunnels_last_bytes_and_its_end_arrive_whole_after_a_lapse() {
    run(json!({ "allow": [rule(Way::Tcp)] }), async |bench| {
        renew(&bench);
        let (mut guest, _) = bench.connect("a.test", 80).await;
        let mut upstream = bench.daemon.upstream().await;
        lapse();
        put(&mut guest, "last").await;
        guest.shutdown().await.unwrap();
        assert!(is_silent(&upstream).await);
        renew(&bench);
        assert_eq!(rest(&mut upstream).await, "last");
    });
}
