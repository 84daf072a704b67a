//! What an HTTP/2 upstream never began is sent again, and nothing else is.

use bytes::Bytes;
use h2::Reason;
use serde_json::json;
use tokio::io::AsyncReadExt;

use crate::bench::http2::{Guest, Upstream, begin, frame, read_all};
use crate::bench::{message, ok, put, run, until, until_idle};
use crate::requests::site;

#[test]
fn a_refused_stream_is_sent_again_with_its_body_and_counted_once() {
    run(site(), async |bench| {
        let (response, mut body) = Guest::connect(&bench).await.post("/up");
        body.send_data("early ".into(), false).unwrap();
        let mut upstream = Upstream::accept(&bench).await;
        let (mut request, mut reply) = upstream.next().await;
        assert_eq!(request.body_mut().data().await.unwrap().unwrap(), "early ");
        reply.send_reset(Reason::REFUSED_STREAM);

        let (mut request, mut reply) = upstream.next().await;
        body.send_data("late".into(), true).unwrap();
        assert_eq!(read_all(request.body_mut()).await, b"early late");
        begin(&mut reply).send_data(Bytes::new(), true).unwrap();
        assert_eq!(response.await.unwrap().status(), 200);
        let sent = bench.records().into_iter().filter_map(|it| it.facts.bytes_out).sum::<u64>();
        assert_eq!(sent, "a.testPOST/upearly late".len() as u64);
    });
}

#[test]
fn a_goaway_has_only_the_streams_after_its_last_sent_again() {
    run(site(), async |bench| {
        let guest = Guest::connect(&bench).await;
        let [begun, unbegun] = ["first", "second"].map(|text| {
            let (response, mut body) = guest.post("/");
            body.send_data(text.into(), true).unwrap();
            response
        });
        let mut leaving = bench.daemon.upstream().await;
        until(&mut leaving, "second").await;
        let goaway = frame(7, 0, 0, &[0, 0, 0, 1, 0, 0, 0, 0]);
        put(&mut leaving, [frame(4, 0, 0, &[]), goaway].concat()).await;
        drop(leaving);
        assert_eq!(begun.await.unwrap().status(), 502);

        until_idle().await;
        assert_eq!(bench.daemon.dials.borrow().len(), 2);
        let mut upstream = Upstream::accept(&bench).await;
        let (mut request, mut reply) = upstream.next().await;
        assert_eq!(read_all(request.body_mut()).await, b"second");
        let _body = begin(&mut reply);
        assert_eq!(unbegun.await.unwrap().status(), 200);
        assert!(upstream.is_idle());
    });
}

#[test]
fn an_upstream_that_requires_http1_gets_the_request_and_the_next_in_it() {
    run(site(), async |bench| {
        let guest = Guest::connect(&bench).await;
        let (response, mut body) = guest.post("/up");
        body.send_data("body".into(), true).unwrap();
        Upstream::accept(&bench).await.next().await.1.send_reset(Reason::HTTP_1_1_REQUIRED);
        until_idle().await;
        assert_eq!(bench.daemon.dials.borrow().len(), 2);
        let mut upstream = bench.daemon.upstream().await;
        let arrived = message(&mut upstream).await;
        assert!(arrived.starts_with("POST /up HTTP/1.1") && arrived.ends_with("body"), "{arrived}");
        put(&mut upstream, ok("")).await;
        assert_eq!(response.await.unwrap().status(), 200);

        let _next = guest.get("/next");
        assert!(message(&mut upstream).await.starts_with("GET /next HTTP/1.1"));
    });
}

#[test]
fn a_request_that_was_begun_or_has_sent_too_much_is_not_sent_again() {
    run(site(), async |bench| {
        let guest = Guest::connect(&bench).await;
        let (response, mut body) = guest.post("/");
        body.send_data(vec![0; (2 << 20) + 1].into(), true).unwrap();
        let mut upstream = Upstream::accept(&bench).await;
        let (mut request, mut reply) = upstream.next().await;
        read_all(request.body_mut()).await;
        reply.send_reset(Reason::REFUSED_STREAM);
        assert_eq!(response.await.unwrap().status(), 502);

        let response = guest.get("/");
        upstream.next().await.1.send_reset(Reason::INTERNAL_ERROR);
        until_idle().await;
        assert!(upstream.is_idle() && bench.daemon.dials.borrow().len() == 1);
        assert_eq!(response.await.unwrap().status(), 502);
    });
}

#[test]
fn an_upstream_that_refuses_everything_is_asked_four_times() {
    run(site(), async |bench| {
        let response = Guest::connect(&bench).await.get("/");
        for refusals in [2, 1, 1] {
            let mut upstream = Upstream::accept(&bench).await;
            for _ in 0..refusals {
                upstream.next().await.1.send_reset(Reason::REFUSED_STREAM);
            }
        }
        assert_eq!(response.await.unwrap().status(), 502);
        assert_eq!(bench.daemon.dials.borrow().len(), 3);
    });
}

#[test]
fn a_request_whose_rule_has_become_stricter_is_not_sent_again() {
    for (rule, arrives) in
        [(json!({ "host": "a.test", "max_body": 2 }), false), (json!("a.test"), true)]
    {
        run(site(), async |bench| {
            let (response, mut body) = Guest::connect(&bench).await.post("/");
            body.send_data("body".into(), true).unwrap();
            let (mut request, mut reply) = Upstream::accept(&bench).await.next().await;
            read_all(request.body_mut()).await;
            bench.enforce(json!({ "allow": [rule] }), false);
            reply.send_reset(Reason::HTTP_1_1_REQUIRED);
            if arrives {
                bench.daemon.upstream().await.read_u8().await.unwrap();
            } else {
                assert_eq!(response.await.unwrap().headers()["caisson-denied"], "rule_changed");
                assert_eq!(bench.daemon.dials.borrow().len(), 1);
            }
        });
    }
}
