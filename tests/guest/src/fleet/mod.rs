//! A fleet on loopback: a database, a bucket, and hosts that each have a folder of their own.

mod host;
mod objects;
mod takeover;
mod upstream;

use std::fs;
use std::net::{IpAddr, Ipv4Addr};

use caisson_test_servers::{Postgres, S3};

pub use self::host::{Host, HostSetup};
pub use self::takeover::take_over;
pub use self::upstream::Upstream;
use crate::World;

/// What the hosts of a fleet share. Drop the hosts first.
pub struct Fleet {
    /// Has the site, and the configuration that each host's starts with. No daemon runs in it.
    pub world: World,
    /// The catalog.
    pub database: Postgres,
    /// Of the hosts that are set up from now on. By default no test lasts as long.
    pub lease_seconds: u64,
    /// The content of each host's key file.
    pub key: String,
    /// The operator's token.
    pub token: String,
    s3: Option<S3>,
}

impl Fleet {
    /// Starts PostgreSQL and an S3 server, and no host.
    pub fn start() -> Self {
        Self::start_on(Ipv4Addr::LOCALHOST.into())
    }

    /// The same on another address, on which its hosts will serve each other too.
    pub fn start_on(ip: IpAddr) -> Self {
        std::thread::scope(|threads| {
            let s3 = threads.spawn(|| S3::start_on(ip));
            let fleet = Self::around(Postgres::start_on(ip));
            Self { s3: Some(s3.join().unwrap()), ..fleet }
        })
    }

    /// One with a folder for a bucket.
    pub fn without_s3() -> Self {
        Self::around(Postgres::start())
    }

    fn around(database: Postgres) -> Self {
        let world = World::empty();
        fs::create_dir(world.path("bucket")).unwrap();
        let [key, token] =
            [(); 2].map(|()| format!("{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..)));
        Self { world, database, lease_seconds: 600, key, token, s3: None }
    }

    /// The bucket's server.
    pub fn s3(&self) -> &S3 {
        self.s3.as_ref().expect("this fleet's bucket is a folder")
    }

    /// A host that is yet to start, so that its settings can be changed.
    pub fn setup(&self, name: &str) -> HostSetup {
        let folder = || format!("file://{}", self.world.path("bucket").display());
        HostSetup {
            name: name.into(),
            world: World::empty(),
            config: fs::read_to_string(self.world.path("config.toml")).unwrap(),
            database: self.database.url(),
            bucket: self.s3.as_ref().map_or_else(folder, S3::url),
            variables: self.s3.as_ref().map(S3::variables).unwrap_or_default(),
            advertise: format!("{}:0", self.database.address().ip()),
            key: self.key.clone(),
            token: self.token.clone(),
            lease_seconds: self.lease_seconds,
        }
    }

    /// Starts these hosts together, and waits until all are healthy.
    pub fn hosts<const N: usize>(&self, names: [&str; N]) -> [Host; N] {
        HostSetup::start_all(names.map(|name| self.setup(name)))
    }

    /// The `HOST:PORT` at which a host serves its peers.
    pub fn peer_address(&self, host: &Host) -> String {
        let sql =
            format!("SELECT record::json->>'address' FROM hosts WHERE name = '{}'", host.name);
        self.database.query(&sql)
    }
}
