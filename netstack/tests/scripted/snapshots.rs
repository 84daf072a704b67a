//! A restored gateway keeps the guest's names and ends its connections.

use caisson_netstack::Saved;
use serde_json::json;

use crate::bench::{Bench, put, rest, run, until_idle};
use crate::packet::{ACK, RST};
use crate::tcp::database;

fn restored(bench: &Bench) -> Bench {
    let stored = serde_json::to_vec(&bench.gateway.save()).unwrap();
    Bench::new(Some(serde_json::from_slice(&stored).unwrap()))
}

#[test]
fn a_cached_address_means_the_same_name_after_a_restore() {
    run(database(), async |bench| {
        let cached = bench.address("db.test", 5).await;
        let bench = restored(&bench);
        assert_eq!(bench.send_syn(cached).await.flags, RST | ACK, "no policy is restored");
        bench.enforce(
            json!({ "allow": [{ "host": "*.test", "ports": [5], "mode": "tcp" }] }),
            false,
        );
        assert_ne!(bench.address("new.test", 5).await, cached);
        bench.connect_to(cached).await;
        assert_eq!(*bench.daemon.dials.borrow(), ["db.test:5"]);
    });
}

#[test]
fn old_connections_are_reset_with_the_number_that_the_guest_expects() {
    run(database(), async |bench| {
        let accepted = bench.send_syn(bench.address("db.test", 5).await).await;
        bench.cable.send(accepted.ack().frame());
        let mut upstream = bench.daemon.upstream().await;
        put(&mut upstream, "delivered").await;
        let expected = bench.cable.segment(accepted.port).await.end();
        let reset = restored(&bench).cable.segment(accepted.port).await;
        assert_eq!(
            (reset.flags, reset.sequence, reset.remote),
            (RST | ACK, expected, accepted.remote)
        );

        // A frame that the paused link did not take does not count, however often it is saved.
        bench.cable.set_full(true);
        let before = bench.gateway.save();
        put(&mut upstream, "not delivered").await;
        while bench.gateway.save() == before {
            tokio::task::yield_now().await;
        }
        let reset = restored(&restored(&bench)).cable.segment(accepted.port).await;
        assert_eq!((reset.flags, reset.sequence), (RST | ACK, expected));
    });
}

#[test]
fn a_narrower_policy_during_a_snapshot_leaves_the_saved_resets_right() {
    run(database(), async |bench| {
        let address = bench.address("db.test", 5).await;
        let mut expected = Vec::new();
        let mut upstreams = Vec::new();
        for _ in 0..2 {
            let accepted = bench.send_syn(address).await;
            bench.cable.send(accepted.ack().frame());
            upstreams.push(bench.daemon.upstream().await);
            put(upstreams.last_mut().unwrap(), "delivered").await;
            expected.push((accepted.port, bench.cable.segment(accepted.port).await.end()));
        }

        bench.cable.set_full(true);
        let before = restored(&bench);
        bench.enforce(json!({}), false);
        for upstream in &mut upstreams {
            assert_eq!(rest(upstream).await, "", "it binds while the link is paused");
        }
        until_idle().await;
        for copy in [before, restored(&bench)] {
            for &(port, sequence) in &expected {
                let reset = copy.cable.segment(port).await;
                assert_eq!((reset.flags, reset.sequence), (RST | ACK, sequence));
            }
        }
    });
}

#[test]
fn the_first_format_is_read_and_a_later_one_is_refused() {
    let reset =
        json!({ "guest_port": 9, "remote": "198.18.0.1:5", "sequence": 7, "acknowledged": 3 });
    let state = json!({ "names": ["db.test"], "resets": [reset] });
    assert!(serde_json::from_value::<Saved>(json!({ "v2": state })).is_err());
    run(json!({}), async |_| {
        let bench = Bench::new(Some(serde_json::from_value(json!({ "v1": state })).unwrap()));
        let reset = bench.cable.segment(9).await;
        assert_eq!((reset.sequence, reset.acknowledged), (7, 3));
        bench.enforce(database(), false);
        assert_eq!(bench.address("db.test", 5).await, reset.remote);
    });
}
