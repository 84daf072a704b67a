//! The servers keep what they stored through a restart, and end with their handle.

use std::net::TcpStream;

use caisson_test_servers::{Postgres, S3};

#[test]
fn postgres_keeps_its_rows_through_a_restart_and_ends_when_dropped() {
    let postgres = Postgres::start();
    postgres.query("CREATE TABLE notes AS SELECT 'planted' AS note");
    postgres.stop();
    assert!(TcpStream::connect(postgres.address()).is_err());
    postgres.restart();
    assert!(postgres.dump().contains("planted"));
    let (address, folder) = (postgres.address(), postgres.folder().to_owned());
    drop(postgres);
    assert!(TcpStream::connect(address).is_err() && !folder.exists());
}

#[test]
fn s3_returns_on_its_port_and_ends_when_dropped() {
    let s3 = S3::start();
    s3.stop();
    assert!(TcpStream::connect(s3.address()).is_err());
    s3.restart();
    let (address, folder) = (s3.address(), s3.folder().to_owned());
    assert!(TcpStream::connect(address).is_ok());
    drop(s3);
    assert!(TcpStream::connect(address).is_err() && !folder.exists());
}
