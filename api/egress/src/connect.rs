//! Connects to the first of several addresses that answers, as RFC 8305 describes.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::net::sockopt;
use tokio::net::TcpStream;

/// An address that has not answered for this long is raced against the next one.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
/// Whoever runs a name's DNS chooses how many addresses it has. No more than these are tried.
const MAX_ADDRESSES: usize = 8;
/// How often a quiet connection is probed. Some NATs forget one after a minute, and the guest's own
/// probes end at the gateway.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// Unanswered probes after which the connection is given up.
const KEEP_ALIVE_PROBES: u32 = 20;

pub(crate) async fn first(addresses: &[SocketAddr]) -> io::Result<(TcpStream, SocketAddr)> {
    let connect = |address| async move {
        let connected = TcpStream::connect(address).await;
        connected.map_err(|error| io::Error::new(error.kind(), format!("{address}: {error}")))
    };
    let (stream, address) = race(addresses, ATTEMPT_DELAY, connect).await?;
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, KEEP_ALIVE)?;
    sockopt::set_tcp_keepintvl(&stream, KEEP_ALIVE)?;
    sockopt::set_tcp_keepcnt(&stream, KEEP_ALIVE_PROBES)?;
    Ok((stream, address))
}

/// The error is that of the attempt which says most: a host without IPv6 fails there for every name.
pub(crate) async fn race<T, F: Future<Output = io::Result<T>>>(
    addresses: &[SocketAddr],
    attempt_delay: Duration,
    attempt: impl Fn(SocketAddr) -> F,
) -> io::Result<(T, SocketAddr)> {
    let mut waiting = interleave_families(addresses).into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut failure = None;
    loop {
        if let Some(address) = waiting.next() {
            let attempt = attempt(address);
            attempts.push(async move { (attempt.await, address) });
        }
        tokio::select! {
            biased;
            ended = attempts.next() => match ended {
                Some((Ok(made), address)) => return Ok((made, address)),
                Some((Err(error), address)) if address.is_ipv4() || failure.is_none() => {
                    failure = Some(error);
                }
                Some(_) => {}
                None => return Err(failure.unwrap_or_else(|| io::Error::other("no address"))),
            },
            () = tokio::time::sleep(attempt_delay), if waiting.len() > 0 => {}
        }
    }
}

/// The two families in turn, beginning with that of the first address.
fn interleave_families(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    let leading = addresses.first().map(SocketAddr::is_ipv4);
    let (ahead, behind): (Vec<_>, Vec<_>) =
        addresses.iter().partition(|address| Some(address.is_ipv4()) == leading);
    let turns = (0..MAX_ADDRESSES).flat_map(|turn| [ahead.get(turn), behind.get(turn)]);
    turns.flatten().copied().take(MAX_ADDRESSES).collect()
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[test]
    fn many_addresses_of_one_family_do_not_crowd_out_the_other() {
        let mut addresses = vec!["[::1]:1".parse().unwrap(); 20];
        addresses.push("127.0.0.1:1".parse().unwrap());
        let order = interleave_families(&addresses);
        assert_eq!(order.len(), MAX_ADDRESSES);
        assert_eq!(order.iter().position(SocketAddr::is_ipv4), Some(1));
    }

    #[tokio::test]
    async fn an_address_that_refuses_and_one_that_is_silent_give_way_to_one_that_answers() {
        let bound = || {
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
            (socket.local_addr().unwrap(), socket)
        };
        let ((refusing, _held), (silent, full)) = (bound(), bound());
        // Linux drops the SYNs for a listener whose queue is full.
        let _full = full.listen(0).unwrap();
        let _queued = TcpStream::connect(silent).await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let answering = listener.local_addr().unwrap();
        assert_eq!(first(&[refusing, silent, answering]).await.unwrap().1, answering);
        let error = first(&[refusing]).await.unwrap_err();
        assert!(error.to_string().starts_with(&format!("{refusing}: Connection refused")));
    }
}
