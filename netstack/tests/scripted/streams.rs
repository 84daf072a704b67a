//! HTTP/2's streams do not hold each other up, and a slow reader loses nothing, either way.

use bytes::Bytes;
use h2::{RecvStream, SendStream};
use http::Request;
use serde_json::json;

use crate::bench::http2::{Guest, Upstream, begin, read_all};
use crate::bench::{Bench, run, until_idle};
use crate::requests::site;

#[derive(Debug, Clone, Copy)]
enum Way {
    Download,
    Upload,
}

/// Both ends of a body, and what else must live for it to pass.
type Body = (SendStream<Bytes>, RecvStream, Box<dyn std::any::Any>);

/// Opens `count` bodies on one connection.
async fn open(bench: &Bench, way: Way, count: usize) -> Vec<Body> {
    let guest = Guest::connect(bench).await;
    let sent: Vec<_> = (0..count).map(|_| guest.post("/")).collect();
    let (mut upstream, mut bodies) = (Upstream::accept(bench).await, Vec::<Body>::new());
    for (response, upload) in sent {
        let (request, mut reply) = upstream.next().await;
        let download = begin(&mut reply);
        let response = response.await.unwrap();
        bodies.push(match way {
            Way::Download => (download, response.into_body(), Box::new((upload, request))),
            Way::Upload => (upload, request.into_body(), Box::new((download, response))),
        });
    }
    bodies
}

fn unread_streams_do_not_starve_the_one_that_is_read(way: Way) {
    run(site(), async |bench| {
        let mut bodies = open(&bench, way, 12).await;
        let content = Bytes::from(vec![b'x'; 4 << 20]);
        bodies.iter_mut().for_each(|it| it.0.send_data(content.clone(), true).unwrap());
        until_idle().await;
        let all = read_all(&mut bodies[11].1);
        // With the clock paused, the time passes as soon as all tasks wait.
        tokio::time::pause();
        let all = tokio::time::timeout(std::time::Duration::from_secs(100), all).await;
        assert!(all.expect("it stalls") == content);
    });
}

#[test]
fn unread_downloads_do_not_starve_the_one_that_is_read() {
    unread_streams_do_not_starve_the_one_that_is_read(Way::Download);
}

#[test]
fn unread_uploads_do_not_starve_the_one_that_is_read() {
    unread_streams_do_not_starve_the_one_that_is_read(Way::Upload);
}

fn a_slow_reader_of_small_frames_loses_nothing(way: Way) {
    run(site(), async |bench| {
        let (mut writer, mut reader, _rest) = open(&bench, way, 1).await.remove(0);
        // The first fills the reader's window and the gateway's buffer for it.
        let mut pieces = vec!["x".repeat(70_000); 2];
        pieces.extend((0..30_000).map(|number| format!("{number},")));
        pieces.insert(20_000, "y".repeat(5000));
        pieces.iter().for_each(|it| writer.send_data(it.clone().into(), false).unwrap());
        writer.send_data(Bytes::new(), true).unwrap();
        until_idle().await;
        assert!(read_all(&mut reader).await == pieces.concat().as_bytes());
    });
}

#[test]
fn a_slow_guest_loses_no_small_frame() {
    a_slow_reader_of_small_frames_loses_nothing(Way::Download);
}

#[test]
fn a_slow_upstream_loses_no_small_frame() {
    a_slow_reader_of_small_frames_loses_nothing(Way::Upload);
}

#[test]
fn a_stream_beyond_the_upstreams_limit_gets_another_connection() {
    run(site(), async |bench| {
        let guest = Guest::connect(&bench).await;
        let _first = guest.get("/first");
        let _unanswered = Upstream::accept_streams(&bench, 1).await.next().await;
        until_idle().await;
        let _second = guest.get("/second");
        until_idle().await;
        assert_eq!(bench.daemon.dials.borrow().len(), 2);
        assert_eq!(Upstream::accept(&bench).await.next().await.0.uri().path(), "/second");
    });
}

#[test]
fn a_guest_that_cancels_a_stalled_upload_frees_the_upstreams_stream() {
    run(site(), async |bench| {
        let (response, mut upload) = Guest::connect(&bench).await.post("/");
        upload.send_data(vec![0; 1 << 20].into(), false).unwrap();
        let (_request, mut reply) = Upstream::accept(&bench).await.next().await;
        let mut download = begin(&mut reply);
        let _response = response.await.unwrap();
        until_idle().await;
        upload.send_reset(h2::Reason::CANCEL);
        until_idle().await;
        let cx = &mut std::task::Context::from_waker(std::task::Waker::noop());
        assert!(download.poll_reset(cx).is_ready());
    });
}

#[test]
fn a_client_that_expects_it_is_told_to_continue_only_if_it_is_allowed() {
    run(json!({ "allow": [{ "host": "a.test", "paths": ["/open"] }] }), async |bench| {
        let guest = Guest::connect(&bench).await;
        for (path, told) in [("open", Some(100)), ("shut", None)] {
            let head = Request::post(format!("http://a.test/{path}"));
            let (mut response, _body) = guest.send(head.header("expect", "100-continue"), false);
            until_idle().await;
            let cx = &mut std::task::Context::from_waker(std::task::Waker::noop());
            let interim = match response.poll_informational(cx) {
                std::task::Poll::Ready(Some(interim)) => Some(interim.unwrap().status().as_u16()),
                _ => None,
            };
            assert_eq!(interim, told);
        }
    });
}

#[test]
fn the_denial_of_a_head_request_has_no_body() {
    run(json!({ "allow": [{ "host": "a.test", "paths": ["/open"] }] }), async |bench| {
        let guest = Guest::connect(&bench).await;
        let response = guest.send(Request::head("http://a.test/shut"), true).0.await.unwrap();
        assert_eq!(response.status(), 403);
        assert!(response.body().is_end_stream());
    });
}
