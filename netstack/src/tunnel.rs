//! The modes `tcp` and `tls`: bytes pass unread, straight between the flow's buffers and the socket.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;

use caisson_policy::{Attempt, Mode, Passage, Permit, Reason};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use crate::admit::Origin;
use crate::exchange::{Exchange, Subject};
use crate::fault::Fault;
use crate::tcp::Stream;
use crate::upstream::Dialled;
use crate::{tls, trace, upstream};

pub(crate) async fn serve(origin: Origin, mut stream: Stream, mode: Mode, permit: Permit) {
    let protocol = if mode == Mode::Tls { "tls" } else { "tcp" };
    // In `tcp` mode the guest's SYN is answered only after the dial, so a refusal is a refusal.
    let (hello, permit) = match mode {
        Mode::Tls => match check_hello(&origin, &mut stream).await {
            Ok(Some(checked)) => checked,
            Ok(None) => return,
            Err(fault) => {
                origin.refuse(Attempt::Connect, protocol, &fault);
                return stream.flow().abort();
            }
        },
        _ => (Vec::new(), permit),
    };
    let record = trace::record(Attempt::Connect, origin.tag, origin.facts(protocol));
    let exchange = Exchange::open(&origin.core, permit, Subject::Tunnel(mode), record);
    // The rules may have changed since the SYN.
    exchange.judge_again();
    if exchange.watch(relay(&exchange, protocol, &stream, &hello)).await.is_err() {
        stream.flow().cut();
    }
}

/// The guest's ClientHello, if it names the target, and the permit as it stands by then.
async fn check_hello(
    origin: &Origin,
    stream: &mut Stream,
) -> Result<Option<(Vec<u8>, Permit)>, Fault> {
    stream.accept();
    if !matches!(stream.peek(|_| ()).await, Ok(Some(()))) {
        return Ok(None);
    }
    let hello = tls::read_hello(&origin.target, stream).await?;
    let Origin { core, target, .. } = origin;
    match core.policy.borrow().judge_connection(target, core.tainted.get())? {
        Passage::Tls(permit) => Ok(Some((hello, permit))),
        _ => Err(Fault::denied(Reason::ProtocolNotAllowed, "the rule has changed its mode")),
    }
}

async fn relay(
    exchange: &Exchange,
    protocol: &str,
    guest: &Stream,
    hello: &[u8],
) -> Result<(), Fault> {
    let to_fault =
        |error| Fault::upstream(format_args!("{} broke the connection", exchange.target), &error);
    exchange.begin(exchange.target.host.to_string().len() + hello.len()).await?;
    exchange.await_approval(protocol, None).await?;
    let socket = upstream::dial(exchange, exchange.permit().private()).await?;
    guest.accept();
    let mut upstream = &*socket.dialled;
    upstream.write_all(hello).await.map_err(to_fault)?;
    exchange.note_sent(hello.len());
    exchange.note_received(0);

    let inbound = async {
        if exchange.will_taint() {
            poll_fn(|cx| upstream.poll_read_ready(cx)).await.map_err(to_fault)?;
            exchange.taint().await?;
        }
        receive(exchange, upstream, guest).await.map_err(to_fault)
    };
    // An upstream that takes no more may still have something to say, so that error waits.
    let (sent, ()) = tokio::try_join!(send(exchange, guest, upstream), inbound)?;
    sent.map_err(to_fault)
}

async fn send(
    exchange: &Exchange,
    guest: &Stream,
    mut upstream: &Dialled,
) -> Result<io::Result<()>, Fault> {
    while let Ok(Some(mut paid)) = guest.peek(<[u8]>::len).await {
        exchange.pay(paid).await?;
        while paid > 0 {
            let moved = poll_fn(|cx| {
                guest.poll_read_with(cx, |cx, bytes| {
                    Pin::new(&mut upstream).poll_write(cx, bytes.get(..paid).unwrap_or(bytes))
                })
            });
            match moved.await {
                Ok(0) => return Ok(Err(io::ErrorKind::WriteZero.into())),
                Ok(moved) => {
                    paid -= moved;
                    exchange.note_sent(moved);
                }
                Err(error) => return Ok(Err(error)),
            }
        }
    }
    // Failing here means that the upstream is gone, which the other direction will find.
    drop(upstream.shutdown().await);
    Ok(Ok(()))
}

async fn receive(exchange: &Exchange, mut upstream: &Dialled, guest: &Stream) -> io::Result<()> {
    loop {
        let mut is_upstreams_turn = false;
        let moved = poll_fn(|cx| {
            is_upstreams_turn = false;
            guest.poll_write_with(cx, |cx, room| {
                is_upstreams_turn = true;
                let mut room = ReadBuf::new(room);
                Pin::new(&mut upstream).poll_read(cx, &mut room).map_ok(|()| room.filled().len())
            })
        });
        match moved.await {
            Ok(0) => break,
            Ok(moved) => exchange.note_received(moved),
            Err(error) if is_upstreams_turn => return Err(error),
            // The guest has reset the connection, which is no fault of the upstream.
            Err(_) => return Ok(()),
        }
    }
    poll_fn(|cx| guest.poll_close(cx)).await;
    Ok(())
}
