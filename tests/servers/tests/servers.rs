//! The servers keep what they stored through a restart, and end with their handle.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::process::Command;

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
fn s3_keeps_its_objects_through_a_restart_and_ends_when_dropped() {
    let s3 = S3::start();
    let variables = BTreeMap::from_iter(s3.variables());
    let send = |secret: &str, arguments: &[&str]| {
        let mut curl = Command::new("curl");
        curl.args(["-qsf", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3"]);
        curl.args(["--user", &format!("{}:{secret}", variables["AWS_ACCESS_KEY_ID"])]);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]).args(arguments);
        let url = s3.url().replace("s3:/", &variables["AWS_ENDPOINT"]);
        curl.arg(format!("{url}/note")).output().unwrap().stdout
    };
    let secret = &variables["AWS_SECRET_ACCESS_KEY"];
    send(secret, &["-X", "PUT", "--data-binary", "planted"]);
    s3.stop();
    assert!(TcpStream::connect(s3.address()).is_err());
    s3.restart();
    assert_eq!(send(secret, &[]), b"planted");
    assert_eq!(send("wrong", &[]), b"");
    let (address, folder) = (s3.address(), s3.folder().to_owned());
    drop(s3);
    assert!(TcpStream::connect(address).is_err() && !folder.exists());
}
