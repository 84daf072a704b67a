//! The verdict on a new connection, and the task that then serves it.

use std::net::Ipv4Addr;
use std::pin::Pin;
use std::rc::Rc;

use caisson_policy::{Attempt, Facts, Host, Mode, Passage, Reason, Target};

use crate::dns::{self, Names};
use crate::fault::Fault;
use crate::frame::Segment;
use crate::gateway::Core;
use crate::tcp::{Flow, Flows, Stream};
use crate::{http, limits, tunnel};

/// Who opened a connection, and to where.
#[derive(Clone)]
pub(crate) struct Origin {
    pub core: Rc<Core>,
    pub tag: u64,
    pub target: Target,
}

impl Origin {
    pub fn facts(&self, protocol: &str) -> Facts {
        let Target { host, port } = &self.target;
        let (host, protocol) = (Some(host.to_string()), Some(protocol.to_owned()));
        Facts { host, port: Some(*port), protocol, ..Facts::default() }
    }

    pub fn refuse(&self, kind: Attempt, protocol: &str, fault: &Fault) {
        self.core.trace.refuse(kind, self.tag, self.facts(protocol), fault);
    }
}

/// Judges the SYN `segment`. If it is allowed, gives its flow, which a new task serves.
pub(crate) fn connection(
    core: &Rc<Core>,
    flows: &Rc<Flows>,
    segment: &Segment<'_>,
    tag: u64,
) -> Option<Rc<Flow>> {
    let remote = segment.ends.remote;
    let target = Target { host: host_at(core, *remote.ip()), port: remote.port() };
    let origin = Origin { core: core.clone(), tag, target };
    let admitted = judge(&origin, remote == dns::SERVER).and_then(|passage| {
        let too_many = || Fault::limit(limits::CONNECTIONS, "connections open");
        Ok((passage, flows.open(segment).ok_or_else(too_many)?))
    });
    let (passage, flow) =
        admitted.inspect_err(|it| origin.refuse(Attempt::Connect, "tcp", it)).ok()?;

    let stream = Stream::new(flow.clone());
    let serve: Pin<Box<dyn Future<Output = ()>>> = match passage {
        None => Box::pin(dns::serve(origin, stream)),
        Some(Passage::Http) => Box::pin(http::serve(origin, stream)),
        Some(Passage::Tls(permit)) => Box::pin(tunnel::serve(origin, stream, Mode::Tls, permit)),
        Some(Passage::Tcp(permit)) => Box::pin(tunnel::serve(origin, stream, Mode::Tcp, permit)),
    };
    let watched = flow.clone();
    tokio::task::spawn_local(async move {
        // In this order the task still reads what came before a reset, such as a TLS alert.
        tokio::select! {
            biased;
            () = serve => {}
            () = watched.broken() => {}
        }
    });
    Some(flow)
}

/// `None` is the gateway's own name server.
fn judge(origin: &Origin, is_name_server: bool) -> Result<Option<Passage>, Fault> {
    let Origin { core, target, .. } = origin;
    match target.host {
        _ if is_name_server => Ok(None),
        Host::Address(std::net::IpAddr::V4(address))
            if Names::is_synthetic(address)
                || address.is_multicast()
                || address.is_broadcast()
                || address.is_unspecified() =>
        {
            let detail = format!("{address} is no address that a lookup gave; connect by name");
            Err(Fault::denied(Reason::DirectAddress, detail))
        }
        _ => Ok(Some(core.policy.borrow().judge_connection(target, core.tainted.get())?)),
    }
}

fn host_at(core: &Core, address: Ipv4Addr) -> Host {
    let name = core.resolver.borrow().names.name(address).cloned();
    name.map_or(Host::Address(address.into()), Host::Name)
}

/// Traces a packet that is neither TCP nor a query for the name server. No rule can allow it.
pub(crate) fn refuse_packet(
    core: &Core,
    tag: u64,
    kind: &str,
    to: Option<Ipv4Addr>,
    port: Option<u16>,
) {
    let host = to.map(|address| host_at(core, address).to_string());
    let facts = Facts { host, port, protocol: Some(kind.to_owned()), ..Facts::default() };
    let detail =
        format!("only TCP over IPv4 leaves a sandbox, and no rule changes that ({kind} packet)");
    core.trace.refuse(
        Attempt::Connect,
        tag,
        facts,
        &Fault::denied(Reason::ProtocolNotAllowed, detail),
    );
}
