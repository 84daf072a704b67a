//! The only way out: a socket from the daemon, for an [`Exchange`] that the policy has permitted.

mod client;
mod deadline;
mod dialled;
mod http1;
mod http2;
mod pool;
mod socket;
mod tls;

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use caisson_policy::Reason;
use tokio::net::UnixStream;
use tokio::sync::Semaphore;

use crate::exchange::Exchange;
use crate::fault::Fault;
use crate::limits;
pub(crate) use client::{Client, Failure, Preference, Retry};
pub(crate) use dialled::Dialled;
pub(crate) use pool::{Clients, Upstreams};
pub(crate) use socket::Socket;

/// A socket that is connected to the exchange's target. `private` is what its permit says.
pub(crate) async fn dial(exchange: &Exchange, private: bool) -> Result<Socket, Fault> {
    let (core, target) = (exchange.core.clone(), exchange.target.clone());
    exchange.may_send()?;
    let slot = Semaphore::try_acquire_owned(Arc::clone(&core.upstreams.slots))
        .map_err(|_| Fault::limit(limits::UPSTREAMS, "connections to upstreams"))?;
    // A task of its own holds the slot until the daemon answers, even if the guest has given up.
    let dialling = tokio::task::spawn_local(async move {
        let Ok(dialled) =
            tokio::time::timeout(limits::DIAL, core.daemon.dial(&target, private)).await
        else {
            let detail =
                format!("{target} took no connection in {} seconds", limits::DIAL.as_secs());
            return Err(Fault::failed(Reason::UpstreamTimeout, detail));
        };
        let (descriptor, address) = dialled?;
        // It may be TCP. Reading, writing and shutting down are the same for both.
        let socket = std::os::unix::net::UnixStream::from(descriptor);
        let stream = socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket));
        let deadline = core.upstreams.deadline.clone();
        let dialled = Dialled::new(stream.map_err(unusable)?, target, private, address, deadline);
        Ok(Socket::new(Rc::new(dialled), slot))
    });
    let socket = dialling.await.map_err(|error| unusable(error.into()))??;
    exchange.core.upstreams.add(socket.dialled.clone());
    exchange.set_socket(&socket.dialled, false);
    // The rules may have changed since the daemon judged the address.
    socket.dialled.judge_address(&exchange.core.policy.borrow())?;
    exchange.may_send()?;
    Ok(socket)
}

fn unusable(error: io::Error) -> Fault {
    Fault::failed(Reason::DaemonUnavailable, format!("the daemon's socket is unusable: {error}"))
}
