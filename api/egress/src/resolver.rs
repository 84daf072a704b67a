//! Turns a name into addresses as the host would: `/etc/hosts`, then the servers of `resolv.conf`.
//!
//! A static binary cannot use glibc's name service. Both files are read at first use, and again
//! when they change, as when a laptop joins another network.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use hickory_resolver::config::{LookupIpStrategy, ResolveHosts, ResolverConfig};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::{Hosts, TokioResolver, system_conf};

pub(crate) struct Resolver {
    files: [PathBuf; 2],
    loaded: Mutex<Option<Arc<Loaded>>>,
}

struct Loaded {
    mtimes_and_sizes: [Option<(SystemTime, u64)>; 2],
    hosts: Hosts,
    /// A host without usable name servers can still reach what `/etc/hosts` names.
    dns: Result<Dns, String>,
}

impl Resolver {
    pub(crate) fn new(hosts: PathBuf, resolv_conf: PathBuf) -> Self {
        Self { files: [hosts, resolv_conf], loaded: Mutex::default() }
    }

    /// The host's search domains apply only with `search`. Otherwise a public name that does not
    /// exist would lead to whatever answers for it under one of them.
    pub(crate) async fn lookup(&self, name: &str, search: bool) -> Result<Vec<IpAddr>, String> {
        let name = Name::from_ascii(name).map_err(|error| error.to_string())?;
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
        loaded.dns.as_ref()?.lookup(name, search).await
    }

    fn current(&self) -> Arc<Loaded> {
        let mtimes_and_sizes = self.files.each_ref().map(|path| {
            let metadata = fs::metadata(path).ok()?;
            Some((metadata.modified().ok()?, metadata.len()))
        });
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        loaded.take_if(|loaded| loaded.mtimes_and_sizes != mtimes_and_sizes);
        Arc::clone(loaded.get_or_insert_with(|| {
            let [listed, servers] = self.files.each_ref().map(|path| {
                String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
            });
            let mut hosts = Hosts::default();
            // Text in memory cannot fail to be read, and bad lines are skipped.
            let _ = hosts.read_hosts_conf(listed.as_bytes());
            let dns =
                Dns::new(&servers).map_err(|error| format!("cannot use resolv.conf: {error}"));
            Arc::new(Loaded { mtimes_and_sizes, hosts, dns })
        }))
    }
}

/// The name servers, each behind a resolver of its own. The library would race them, and when told
/// to keep their order it lets a silent one use up the time of all.
struct Dns {
    servers: Vec<TokioResolver>,
    search: Vec<Name>,
    ndots: usize,
    /// How often each server is asked.
    attempts: usize,
}

impl Dns {
    fn new(resolv_conf: &str) -> Result<Self, NetError> {
        let (config, mut options) = system_conf::parse_resolv_conf(resolv_conf)?;
        let (domain, mut search, servers) = config.into_parts();
        if search.is_empty() {
            search.extend(domain);
        }
        let (ndots, attempts) = (options.ndots, std::mem::take(&mut options.attempts).clamp(1, 5));
        options.use_hosts_file = ResolveHosts::Never;
        options.ip_strategy = LookupIpStrategy::Ipv6AndIpv4;
        let resolver = |server| {
            let config = ResolverConfig::from_parts(None, Vec::new(), vec![server]);
            let builder =
                TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
            builder.with_options(options.clone()).build()
        };
        let servers = servers.into_iter().map(resolver).collect::<Result<_, _>>()?;
        Ok(Self { servers, search, ndots, attempts })
    }

    /// As libc does, it goes on to the next server only if one fails, refuses or is silent.
    async fn lookup(&self, name: Name, search: bool) -> Result<Vec<IpAddr>, String> {
        let (mut failure, mut silent) = (None, 0);
        for name in self.candidates(name, search) {
            // Servers that were silent are asked last about the next name.
            let turns = self.servers.iter().cycle().enumerate().skip(silent);
            let mut last_error = None;
            for (turn, server) in turns.take(self.servers.len() * self.attempts) {
                last_error = match server.lookup_ip(name.clone()).await {
                    Ok(found) => return Ok(found.iter().collect()),
                    Err(error) => Some(error).filter(|error| !error.is_no_records_found()),
                };
                match last_error {
                    Some(NetError::Timeout) if turn == silent => silent += 1,
                    Some(_) => {}
                    None => break,
                }
            }
            failure = failure.or(last_error);
        }
        Err(failure.map_or("DNS knows no such name".into(), |it| format!("DNS failed: {it}")))
    }

    /// The whole names that `name` may stand for, in the order of resolv.conf(5).
    fn candidates(&self, mut name: Name, search: bool) -> Vec<Name> {
        let domains = self.search.iter().filter(|_| search);
        let mut names: Vec<_> = domains.flat_map(|it| name.clone().append_domain(it)).collect();
        let place = if usize::from(name.num_labels()) > self.ndots { 0 } else { names.len() };
        name.set_fqdn(true);
        names.insert(place, name);
        names
    }
}

#[cfg(test)]
mod tests;
