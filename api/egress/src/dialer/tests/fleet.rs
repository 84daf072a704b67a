//! No rule leads to a fleet's own servers. Only the decision is made: nothing here connects.

use std::net::IpAddr;

use tokio::time::Instant;

use super::*;
use crate::Fleet;
use crate::fleet::FleetAddresses;

fn servers(list: &[(&str, u16)]) -> Vec<(String, u16)> {
    list.iter().map(|(host, port)| ((*host).to_owned(), *port)).collect()
}

fn with_database(host: &str, port: u16) -> Fleet {
    Fleet { database: servers(&[(host, port)]), ..Fleet::default() }
}

/// Whether a rule with `private` is refused. A key's is judged alike.
async fn is_forbidden(dialer: &Dialer, host: &str, port: u16) -> bool {
    let reason = async |for_key| {
        let purpose = Purpose { private: true, for_key, http: None };
        Some(dialer.route(&target(host, port), purpose, |_| Ok(())).await.err()?.reason)
    };
    let (operator, key) = (reason(false).await, reason(true).await);
    assert!(operator == key && key.is_none_or(|it| it == Reason::ForbiddenAddress), "{host}");
    key.is_some()
}

/// Each of `forbidden` and `allowed` is reached without `fleet`, and only the latter with it.
async fn check(config: &str, fleet: Fleet, forbidden: &[(&str, u16)], allowed: &[(&str, u16)]) {
    let (dialer, _dir) = dialer(config, &[]);
    for is_set in [true, false] {
        dialer.forbid_fleet(if is_set { fleet.clone() } else { Fleet::default() }).await;
        for (host, port) in forbidden {
            assert_eq!(is_forbidden(&dialer, host, *port).await, is_set, "{host}:{port}");
        }
        for (host, port) in allowed {
            assert!(!is_forbidden(&dialer, host, *port).await, "{host}:{port}");
        }
    }
}

#[tokio::test]
async fn the_database_is_not_reached_by_any_name_or_form_of_its_address_even_through_a_proxy() {
    let forms = "inner.test listed.test 10.0.0.1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 0.0.0.0";
    let forbidden: Vec<_> = forms.split(' ').map(|host| (host, 5432)).collect();
    let allowed = [("inner.test", 5433), ("10.0.0.2", 5432), ("127.0.0.1", 5432)];
    for proxy in ["", "proxy = 'proxy.test:3128'"] {
        let config = format!("{proxy}\nhosts = {{ 'listed.test' = '10.0.0.1' }}");
        for database in ["Inner.Test.", "10.0.0.1", "[::ffff:10.0.0.1]"] {
            check(&config, with_database(database, 5432), &forbidden, &allowed).await;
        }
    }
    check("", with_database("public.test", 5432), &[("93.184.216.2", 5432)], &allowed).await;
}

#[tokio::test]
async fn a_server_on_this_host_is_reached_on_none_of_its_addresses_and_its_neighbours_are() {
    let interfaces = if_addrs::get_if_addrs().unwrap();
    let own = interfaces.iter().filter(|it| !it.is_link_local()).map(|it| it.ip().to_string());
    let own: Vec<_> = own.collect();
    let forms = "local.test 127.0.0.1 127.9.9.9 0.0.0.0 :: ::1 ::ffff:127.0.0.1".split(' ');
    let forbidden: Vec<_> = forms.chain(own.iter().map(|ip| &**ip)).map(|it| (it, 5432)).collect();
    for database in ["127.0.0.1", "local.test", "0.0.0.0", "/run/postgresql"] {
        check("", with_database(database, 5432), &forbidden, &[("127.0.0.1", 5433)]).await;
    }
}

#[tokio::test]
async fn a_peers_port_is_forbidden_on_every_private_address_unless_it_is_a_web_port() {
    let peers = servers(&[("10.0.0.1", 7576), ("10.0.0.1", 443), ("93.184.216.2", 7575)]);
    let forbidden = [
        ("10.0.0.1", 7576),
        ("10.0.0.1", 443),
        ("public.test", 7575),
        ("10.96.0.7", 7575),
        ("fd00::7", 7576),
        ("127.0.0.1", 7576),
    ];
    let allowed = [("10.96.0.7", 443), ("10.0.0.1", 80), ("93.184.216.3", 7575)];
    check("", Fleet { peers, ..Fleet::default() }, &forbidden, &allowed).await;
}

#[tokio::test]
async fn only_the_private_addresses_of_a_bucket_are_forbidden() {
    let fleet = Fleet { bucket: Some(("mixed.test".into(), 443)), ..Fleet::default() };
    let allowed = [("public.test", 443), ("10.0.0.1", 80), ("10.0.0.2", 443)];
    check("", fleet.clone(), &[("inner.test", 443)], &allowed).await;
    let (dialer, _dir) = dialer("", &[]);
    dialer.forbid_fleet(fleet).await;
    assert_eq!(decision(&dialer, "mixed.test", true).await, "93.184.216.2:443");
}

#[tokio::test]
async fn a_proxy_that_judges_is_given_no_name_that_could_be_the_fleets() {
    let config = "proxy = 'proxy.test:3128'\nproxy_judges_addresses = true";
    let fleet = Fleet { peers: servers(&[("peer.test", 443)]), ..with_database("10.0.0.9", 5432) };
    let forbidden = [("peer.test", 443), ("unknown.test", 5432)];
    check(config, fleet.clone(), &forbidden, &[("unknown.test", 443), ("unknown.test", 22)]).await;
    let (dialer, _dir) = dialer(config, &[]);
    dialer.forbid_fleet(fleet).await;
    let route = dialer.route(&target("public.test", 5432), operator(false), |_| Ok(())).await;
    assert!(matches!(route, Ok(Route::Tunnel(..))));
}

#[tokio::test]
async fn a_server_that_has_moved_is_forbidden_at_both_addresses() {
    let (dialer, dir) = dialer("", &[]);
    dialer.forbid_fleet(with_database("inner.test", 5432)).await;
    std::fs::write(dir.path().join("hosts"), "10.0.0.2 inner.test").unwrap();
    assert!(is_forbidden(&dialer, "inner.test", 5432).await);
    assert!(!is_forbidden(&dialer, "10.0.0.2", 5432).await);
    dialer.forbid_fleet(with_database("inner.test", 5432)).await;
    assert!(is_forbidden(&dialer, "10.0.0.1", 5432).await);
    assert!(is_forbidden(&dialer, "10.0.0.2", 5432).await);
}

#[test]
fn an_old_address_is_forgotten_in_time_but_not_while_lookups_fail() {
    let (mut fleet, start) = (FleetAddresses::default(), Instant::now());
    let ([old, new], later) = ([[10, 0, 0, 1], [10, 0, 0, 2]], start + Duration::from_secs(3600));
    let has_old =
        |fleet: &FleetAddresses| fleet.has(None, 5432, true, |ip| ip == IpAddr::from(old));
    assert_eq!(fleet.replace(with_database("db.test", 5432), start), ["db.test"]);
    fleet.note("db.test", &[old.into()], start);
    fleet.note("db.test", &[], later);
    assert!(has_old(&fleet));
    fleet.note("db.test", &[new.into()], later);
    assert!(!has_old(&fleet));
}
