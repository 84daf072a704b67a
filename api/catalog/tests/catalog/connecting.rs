//! Addresses, passwords and TLS.

use caisson_test_servers::{Cut, Postgres, Relay};

use crate::fixture::connect;

#[test]
fn a_wrong_address_password_or_name_is_named_and_the_password_is_not() {
    let postgres = Postgres::start();
    let (url, password, relay) =
        (postgres.url(), postgres.password(), Relay::start(postgres.address()));
    let relayed = postgres.url_at(relay.address());
    assert_eq!(connect(&relayed).unwrap().addresses(), [("127.0.0.1".into(), relay.port())]);
    relay.cut(Cut::Refused);
    for (wrong, named) in [
        (relayed, relay.address().to_string()),
        (url.replace(password, &format!("{password}x")), "password authentication failed".into()),
        (url.replace("/postgres?", "/missing?"), "\"missing\" does not exist".into()),
    ] {
        let error = connect(&wrong).unwrap_err().to_string();
        assert!(error.contains(&named) && !error.contains(password), "{error}");
    }
    let ports = format!("{},{}", relay.port(), postgres.port());
    let second = "host=127.0.0.1,127.0.0.1 user=caisson dbname=postgres";
    connect(&format!("{second} port={ports} password={password}")).unwrap();
}

#[test]
fn each_sslmode_checks_what_libpq_does() {
    let (postgres, stranger) = (Postgres::start(), Postgres::start());
    let (right, wrong) = (postgres.root_certificate(), stranger.root_certificate());
    let (right, wrong) = (right.to_str().unwrap(), wrong.to_str().unwrap());
    // The certificate names only the address.
    for (host, mode, root, is_encrypted) in [
        ("127.0.0.1", "disable", "", Some(0)),
        ("127.0.0.1", "prefer", "", Some(1)),
        ("localhost", "require&channel_binding=require", "", Some(1)),
        ("127.0.0.1", "require", wrong, None),
        ("localhost", "verify-ca", right, Some(1)),
        ("127.0.0.1", "verify-ca", wrong, None),
        ("127.0.0.1", "verify-full", right, Some(1)),
        ("127.0.0.1", "verify-full", wrong, None),
        ("127.0.0.1", "verify-full", "", None),
        ("localhost", "verify-full", right, None),
    ] {
        let url = format!("{}&host={host}&sslmode={mode}&sslrootcert={root}", postgres.url());
        let sql = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        match connect(&url).and_then(|it| it.blocking().read(|db| db.row::<u64>(sql, &[]))) {
            Ok(found) => assert_eq!(found, is_encrypted, "{url}"),
            Err(error) => {
                assert!(is_encrypted.is_none(), "{url}: {error}");
                assert!(error.to_string().contains("certificate"), "{url}: {error}");
            }
        }
    }

    postgres.query("ALTER SYSTEM SET ssl = off");
    postgres.restart();
    let with = |mode| connect(&format!("{}&sslmode={mode}", postgres.url()));
    assert!(with("prefer").is_ok() && with("require").is_err());
}
