//! The daemon's end of the socket, against a gateway that has been taken over.

use std::time::Duration;

use caisson_content::Inspector;
use caisson_policy::{Inspected, Reason};
use caisson_wire::stream::{read, write};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::{question, rule};

async fn open(inspector: &Inspector) -> UnixStream {
    UnixStream::from_std(inspector.open().await.unwrap().into()).unwrap()
}

/// Asks about a GET of an MCP server, and claims that a body of `length` follows.
async fn ask(inspector: &Inspector, length: usize) -> UnixStream {
    let mut socket = open(inspector).await;
    let question = question(&rule("mcp = {}"), "GET https://a.test/", length).unwrap();
    write(&mut socket, &question, &[]).await.unwrap();
    socket
}

async fn stream(inspector: &Inspector) -> (Inspected, UnixStream) {
    let mut socket = ask(inspector, 0).await;
    (read(&mut socket).await.unwrap().0, socket)
}

#[tokio::test]
async fn a_gateway_that_stalls_holds_up_only_itself_and_only_for_a_time() {
    let (hostile, neighbour) = (Inspector::default(), Inspector::default());
    let mut stalled = [ask(&hostile, 32 << 20).await, open(&hostile).await];
    assert!(stream(&neighbour).await.0.denial.is_none());
    tokio::time::pause();
    assert!(timeout(Duration::from_secs(1), hostile.open()).await.is_err());
    for socket in &mut stalled {
        assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
    }
    hostile.open().await.unwrap();
}

#[tokio::test]
async fn a_length_past_the_limit_is_not_waited_for() {
    let mut socket = ask(&Inspector::default(), (32 << 20) + 1).await;
    socket.write_all(&vec![b' '; (32 << 20) + 1]).await.unwrap_err();
}

#[tokio::test]
async fn a_sandboxs_filters_are_bounded_in_number_and_in_bytes() {
    let (inspector, mut open) = (Inspector::default(), Vec::new());
    for _ in 0..256 {
        let (verdict, socket) = stream(&inspector).await;
        assert!(verdict.filters);
        open.push(socket);
    }
    assert_eq!(stream(&inspector).await.0.denial.unwrap().reason, Reason::Limit);

    let unfinished = [b"{", &vec![b' '; 10 << 20][..]].concat();
    open[0].write_all(&unfinished).await.unwrap();
    open[1].write_all(&unfinished).await.unwrap_err();
    let (error, _): (Option<String>, _) = read(&mut open[1]).await.unwrap();
    assert!(error.unwrap().contains("more than 16777216 bytes"));
    assert!(stream(&inspector).await.0.filters);
}
