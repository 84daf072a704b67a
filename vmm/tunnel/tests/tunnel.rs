//! Both ends of a tunnel in one process, and the daemon's end against a relay that breaks the rules.

#![allow(clippy::unwrap_used)]

use std::io::ErrorKind;
use std::time::Duration;

use caisson_tunnel::{
    Item, NoDescriptors, Passed, Side, Stream, boot_time, connect, join, join_until,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex, sink, split};
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::task::JoinHandle;

const SOCKET: Passed = Passed::Socket { nonblocking: true };
const DATA: u8 = 0;
const OPEN: u8 = 1;
const CREDIT: u8 = 2;

struct Tunnel {
    daemon: Stream,
    relay: Stream,
    relay_running: JoinHandle<std::io::Error>,
}

impl Tunnel {
    fn new() -> Self {
        let (near, far) = duplex(1000);
        let [(daemon, _), (relay, relay_running)] =
            [(near, Side::Daemon), (far, Side::Relay)].map(|(end, side)| {
                let (input, output) = split(end);
                let (stream, running) = connect(input, output, side);
                (stream, tokio::spawn(running))
            });
        Self { daemon, relay, relay_running }
    }

    async fn streams(&mut self) -> (Stream, Stream) {
        let near = self.daemon.outgoing.open(&SOCKET).unwrap();
        match self.relay.incoming.next().await {
            Some(Item::Opened(SOCKET, far)) => (near, far),
            other => unreachable!("{other:?}"),
        }
    }

    /// Two sockets that the tunnel joins, and the tasks that do so.
    async fn sockets(&mut self) -> [(UnixStream, JoinHandle<std::io::Result<()>>); 2] {
        <[Stream; 2]>::from(self.streams().await).map(|stream| {
            let (outer, inner) = UnixStream::pair().unwrap();
            (outer, tokio::spawn(join(inner.into_std().unwrap().into(), stream, &NoDescriptors)))
        })
    }
}

async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), work).await.unwrap()
}

async fn rest(socket: &mut UnixStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    soon(socket.read_to_end(&mut bytes)).await.unwrap();
    bytes
}

#[tokio::test]
async fn a_half_closed_socket_still_gets_its_answer_whole() {
    let mut tunnel = Tunnel::new();
    let [(mut near, near_task), (mut far, far_task)] = tunnel.sockets().await;
    near.write_all(b"question").await.unwrap();
    near.shutdown().await.unwrap();
    assert_eq!(rest(&mut far).await, b"question");

    let answer = (0..=250).collect::<Vec<u8>>().repeat(12_000);
    let write = async {
        far.write_all(&answer).await.unwrap();
        drop(far);
    };
    assert!(tokio::join!(write, rest(&mut near)).1 == answer);
    soon(near_task).await.unwrap().unwrap();
    soon(far_task).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_closed_socket_closes_its_silent_peer_after_its_last_bytes() {
    let mut tunnel = Tunnel::new();
    let [(mut near, _), (mut far, far_task)] = tunnel.sockets().await;
    near.write_all(b"last").await.unwrap();
    drop(near);
    soon(far_task).await.unwrap().unwrap();
    assert_eq!(rest(&mut far).await, b"last");
    assert_eq!(far.write(b"x").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
}

#[tokio::test]
async fn a_stream_that_is_not_read_stops_its_sender_and_no_other() {
    let mut tunnel = Tunnel::new();
    let ((stalled, unread), (near, mut far)) = (tunnel.streams().await, tunnel.streams().await);
    let flood = tokio::spawn(async move { stalled.outgoing.send(&vec![0; 1 << 20]).await });
    for _ in 0..200 {
        soon(near.outgoing.send(&[1; 20_000])).await.unwrap();
        assert!(matches!(soon(far.incoming.next()).await, Some(Item::Data(_))));
    }
    assert!(!flood.is_finished());
    drop(unread);
    assert_eq!(soon(flood).await.unwrap().unwrap_err().kind(), ErrorKind::BrokenPipe);
}

#[tokio::test]
async fn a_tunnel_that_ends_closes_every_socket_and_later_stream() {
    let mut tunnel = Tunnel::new();
    let [(mut near, _), (mut far, _)] = tunnel.sockets().await;
    tunnel.relay_running.abort();
    assert_eq!((rest(&mut near).await, rest(&mut far).await), (vec![], vec![]));
    let mut late = tunnel.daemon.outgoing.open(&SOCKET).unwrap();
    assert!(soon(late.incoming.next()).await.is_none() && late.outgoing.send(b"x").await.is_err());
}

/// An upstream's socket at the daemon's end, the relay's end of its stream, and the deadline.
async fn upstream(tunnel: &mut Tunnel) -> (UnixStream, Stream, watch::Sender<Option<Duration>>) {
    let ((near, far), (outer, inner)) = (tunnel.streams().await, UnixStream::pair().unwrap());
    let (deadline, times) = watch::channel(in_an_hour());
    tokio::spawn(join_until(inner.into_std().unwrap().into(), near, &NoDescriptors, times.into()));
    (outer, far, deadline)
}

fn in_an_hour() -> Option<Duration> {
    Some(boot_time() + Duration::from_secs(3600))
}

/// Time is paused, so this returns when no task has anything left to do.
async fn until_idle() {
    tokio::time::sleep(Duration::from_secs(1)).await;
}

#[tokio::test(start_paused = true)]
async fn bytes_that_wait_in_the_tunnel_at_the_deadline_leave_only_if_it_is_extended() {
    for is_extended in [true, false] {
        let mut tunnel = Tunnel::new();
        let (mut upstream, vmm, deadline) = upstream(&mut tunnel).await;
        let sent = (0..=250).collect::<Vec<u8>>().repeat(8000);
        let sending = sent.clone();
        tokio::spawn(async move { vmm.outgoing.send(&sending).await.map(|()| drop(vmm)) });
        until_idle().await;

        // The write that waits for room must look at the clock again.
        deadline.send_replace(Some(boot_time()));
        let had = rustix::io::ioctl_fionread(&upstream).unwrap().try_into().unwrap();
        let mut got = vec![0; had];
        upstream.read_exact(&mut got).await.unwrap();
        until_idle().await;
        assert!(had > 0 && had < sent.len());
        assert_eq!(rustix::io::ioctl_fionread(&upstream).unwrap(), 0);

        if is_extended {
            deadline.send_replace(in_an_hour());
        }
        drop(deadline);
        upstream.read_to_end(&mut got).await.unwrap();
        assert!(got == sent[..if is_extended { sent.len() } else { had }]);
    }
}

fn frame(stream: u64, kind: u8, payload: &[u8]) -> Vec<u8> {
    [&stream.to_le_bytes()[..], &[kind], &payload.len().to_le_bytes()[..4], payload].concat()
}

#[tokio::test]
async fn the_daemon_ends_a_tunnel_whose_relay_breaks_a_rule() {
    let open = [&1_u64.to_le_bytes()[..], &serde_json::to_vec(&SOCKET).unwrap()].concat();
    for (sent, fault) in [
        ([frame(0, DATA, &[0; 1000]), frame(9, DATA, b"late")].concat(), "unexpected end"),
        (frame(0, DATA, &[0; 30_000]).repeat(20), "more than its credit"),
        (frame(0, DATA, &[]).repeat(5000), "more than its credit"),
        (frame(0, DATA, &[0; 40_000]), "too long"),
        (frame(0, OPEN, &open), "a stream of its own"),
        (frame(0, CREDIT, &[1, 0, 0, 0]), "never spent"),
        (frame(0, CREDIT, &[1]), "malformed credit"),
        (frame(0, 5, &[]), "unknown kind"),
    ] {
        let (_unread, running) = connect(&sent[..], sink(), Side::Daemon);
        let error = soon(running).await.to_string();
        assert!(error.contains(fault), "{error}");
    }
}
