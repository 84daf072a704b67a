//! A fleet's database and bucket, and what they have counted.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use caisson_guest_tests::{Fleet, Ran, until};

pub struct Stores {
    pub fleet: Fleet,
}

impl Stores {
    pub fn start() -> io::Result<Self> {
        // PostgreSQL refuses root, who is the only user in the namespace that another user gets.
        if fs::read_to_string("/proc/self/uid_map")?.split_whitespace().last() == Some("1") {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "run it as root"));
        }
        Ok(Self { fleet: Fleet::start() })
    }

    /// Where PostgreSQL runs, and where the S3 server does.
    pub fn folders(&self) -> [PathBuf; 2] {
        [self.fleet.database.folder(), self.fleet.s3().folder()].map(PathBuf::from)
    }

    /// Waits until the hosts have uploaded and released every sandbox.
    pub fn await_releases(&self) {
        let held = "SELECT count(*) FROM sandboxes WHERE runtime <> ''";
        until("every sandbox's release", || self.fleet.database.query(held) == "0");
    }

    /// Ends the hosts' connections, which until then may hold back their counts. A statement
    /// outside a transaction counts as one.
    pub fn transactions(&self) -> io::Result<f64> {
        self.fleet.database.query(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity \
             WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()",
        );
        self.number("SELECT sum(xact_commit + xact_rollback) FROM pg_stat_database")
    }

    pub fn writing_transactions(&self) -> io::Result<f64> {
        self.number("SELECT pg_snapshot_xmax(pg_current_snapshot())")
    }

    pub fn wal_bytes(&self) -> io::Result<f64> {
        self.number("SELECT pg_current_wal_insert_lsn() - '0/0'")
    }

    /// Rewrites the tables without their dead rows. Before a row, this would make PostgreSQL plan
    /// for empty tables.
    pub fn compact(&self) {
        self.fleet.database.query("VACUUM FULL");
    }

    /// The tables and their indexes.
    pub fn row_bytes(&self) -> io::Result<f64> {
        self.number("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")
    }

    /// The size of each object in the bucket.
    pub fn object_sizes(&self) -> io::Result<Vec<f64>> {
        let (mut sizes, mut marker) = (Vec::new(), String::new());
        loop {
            let page = self.list_after(&marker);
            let Some(last) = elements(&page, "Key").last() else { return Ok(sizes) };
            marker = last.replace('/', "%2F");
            for size in elements(&page, "Size") {
                sizes.push(size.parse().map_err(io::Error::other)?);
            }
        }
    }

    fn list_after(&self, marker: &str) -> String {
        let aws: HashMap<_, _> = self.fleet.s3().variables().into_iter().collect();
        let url = self.fleet.s3().url();
        let bucket = url.split('/').nth(2).unwrap_or_default();
        let user = format!("{}:{}", aws["AWS_ACCESS_KEY_ID"], aws["AWS_SECRET_ACCESS_KEY"]);
        let mut curl = Command::new("curl");
        curl.args(["-qsSf", "--noproxy", "*", "--user", &user]);
        curl.args(["--aws-sigv4", &format!("aws:amz:{}:s3", aws["AWS_REGION"])]);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        curl.arg(format!("http://{}/{bucket}?marker={marker}", self.fleet.s3().address()));
        Ran::of(&mut curl, b"").ok()
    }

    fn number(&self, sql: &str) -> io::Result<f64> {
        self.fleet.database.query(sql).parse().map_err(io::Error::other)
    }
}

/// The text of each XML element of this name.
fn elements<'a>(xml: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    xml.split('<').filter_map(move |part| part.strip_prefix(name)?.strip_prefix('>'))
}
