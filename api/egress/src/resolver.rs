//! Turns a name into addresses as the host would: `/etc/hosts`, then the servers of `resolv.conf`.
//!
//! A static binary cannot use glibc's name service. Both files are read at first use, and again
//! when they change, as when a laptop joins another network.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use hickory_resolver::config::{LookupIpStrategy, ResolveHosts};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::{Hosts, TokioResolver, system_conf};

pub(crate) struct Resolver {
    files: [PathBuf; 2],
    loaded: Mutex<Option<Arc<Loaded>>>,
}

struct Loaded {
    stamps: [Option<(SystemTime, u64)>; 2],
    hosts: Hosts,
    /// A host without usable name servers can still reach what `/etc/hosts` names.
    dns: Result<TokioResolver, String>,
}

impl Resolver {
    pub(crate) fn new(hosts: PathBuf, resolv_conf: PathBuf) -> Self {
        Self { files: [hosts, resolv_conf], loaded: Mutex::default() }
    }

    /// The host's search domains apply only with `search`. Otherwise a public name that does not
    /// exist would lead to whatever answers for it under one of them.
    pub(crate) async fn lookup(&self, name: &str, search: bool) -> Result<Vec<IpAddr>, String> {
        let mut name = Name::from_ascii(name).map_err(|error| error.to_string())?;
        let loaded = self.current();
        let listed: Vec<_> = [RecordType::A, RecordType::AAAA]
            .into_iter()
            .filter_map(|kind| loaded.hosts.lookup_static_host(&Query::query(name.clone(), kind)))
            .flat_map(|found| found.answers().to_vec())
            .filter_map(|record| record.data.ip_addr())
            .collect();
        if !listed.is_empty() {
            return Ok(listed);
        }
        name.set_fqdn(!search);
        match loaded.dns.as_ref()?.lookup_ip(name).await {
            Ok(found) => Ok(found.iter().collect()),
            Err(error) if error.is_no_records_found() => Err("DNS knows no such name".into()),
            Err(error) => Err(format!("DNS failed: {error}")),
        }
    }

    fn current(&self) -> Arc<Loaded> {
        let stamps = self.files.each_ref().map(|path| {
            let facts = fs::metadata(path).ok()?;
            Some((facts.modified().ok()?, facts.len()))
        });
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        loaded.take_if(|loaded| loaded.stamps != stamps);
        Arc::clone(loaded.get_or_insert_with(|| {
            let [listed, servers] = self.files.each_ref().map(|path| {
                String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
            });
            let mut hosts = Hosts::default();
            // Text in memory cannot fail to be read, and bad lines are skipped.
            let _ = hosts.read_hosts_conf(listed.as_bytes());
            let dns = dns(&servers).map_err(|error| format!("cannot use resolv.conf: {error}"));
            Arc::new(Loaded { stamps, hosts, dns })
        }))
    }
}

fn dns(resolv_conf: &str) -> Result<TokioResolver, hickory_resolver::net::NetError> {
    let (config, mut options) = system_conf::parse_resolv_conf(resolv_conf)?;
    options.use_hosts_file = ResolveHosts::Never;
    options.ip_strategy = LookupIpStrategy::Ipv6AndIpv4;
    let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
    builder.with_options(options).build()
}
