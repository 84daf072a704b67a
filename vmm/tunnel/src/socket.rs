//! Joins a socket to a stream, so that two sockets at the tunnel's ends act as if connected.
//!
//! Every call says `MSG_DONTWAIT` and none changes a flag: the socket's owner may hold a copy.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, recvmsg, sendmsg, shutdown,
};
use tokio::io::unix::AsyncFd;
use tokio::io::{Interest, Ready};

use crate::frame::MAX_PAYLOAD;
use crate::{Deadline, Incoming, Item, Outgoing, Passed, Stream};

/// The most descriptors that Linux passes in one message.
const MAX_DESCRIPTORS: usize = 253;
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

/// Gets descriptors across. Each end does one half; the other is refused.
pub trait DescriptorPasser: Sync {
    /// Opens a stream on `carrier` that stands for `descriptor`.
    fn export(&self, _descriptor: OwnedFd, _carrier: &Outgoing) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Makes the descriptor that `stream` stands for.
    fn import(
        &self,
        _passed: Passed,
        _stream: Stream,
    ) -> impl Future<Output = io::Result<OwnedFd>> + Send {
        async { Err(io::ErrorKind::Unsupported.into()) }
    }
}

/// For a socket that carries only bytes.
#[derive(Debug)]
pub struct NoDescriptors;

impl DescriptorPasser for NoDescriptors {}

/// Copies both ways until both have ended. It fails, and closes both, if a descriptor cannot cross.
pub async fn join(
    socket: OwnedFd,
    stream: Stream,
    passer: &impl DescriptorPasser,
) -> io::Result<()> {
    join_until(socket, stream, passer, Deadline::default()).await
}

/// The same, but while `deadline` has passed, each write to `socket` waits.
pub async fn join_until(
    socket: OwnedFd,
    stream: Stream,
    passer: &impl DescriptorPasser,
    deadline: Deadline,
) -> io::Result<()> {
    let socket = register(socket)?;
    let Stream { outgoing, incoming } = stream;
    tokio::try_join!(
        upload(&socket, outgoing, passer),
        download(&socket, incoming, passer, deadline)
    )?;
    Ok(())
}

/// Has tokio watch a descriptor of any kind.
pub fn register(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and the same for as long as it lives.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

async fn upload(
    socket: &AsyncFd<OwnedFd>,
    to: Outgoing,
    passer: &impl DescriptorPasser,
) -> io::Result<()> {
    let mut buffer = vec![0; MAX_PAYLOAD];
    loop {
        let read = socket.async_io(Interest::READABLE, |socket| receive(socket, &mut buffer));
        let (length, descriptors) = tokio::select! {
            biased;
            () = to.stopped() => break,
            result = read => match result {
                Ok((0, _)) | Err(_) => return Ok(()),
                Ok(received) => received,
            },
        };
        for descriptor in descriptors {
            passer.export(descriptor, &to)?;
        }
        if to.send(&buffer[..length]).await.is_err() {
            break;
        }
    }
    let _ = shutdown(socket, Shutdown::Read);
    Ok(())
}

async fn download(
    socket: &AsyncFd<OwnedFd>,
    mut from: Incoming,
    passer: &impl DescriptorPasser,
    mut deadline: Deadline,
) -> io::Result<()> {
    let mut descriptors = Vec::new();
    loop {
        let item = tokio::select! {
            biased;
            item = from.next() => item,
            () = hung_up(socket) => return Ok(()),
        };
        match item {
            Some(Item::Opened(passed, stream)) => {
                descriptors.push(passer.import(passed, stream).await?);
            }
            Some(Item::Data(bytes)) => {
                let mut rest = &bytes[..];
                while !rest.is_empty() {
                    deadline.extended().await?;
                    match send(socket, rest, &mut descriptors, &deadline).await {
                        Ok(sent) => rest = &rest[sent..],
                        Err(_) => return Ok(()),
                    }
                }
            }
            None => {
                deadline.extended().await?;
                let _ = shutdown(socket, Shutdown::Write);
                return Ok(());
            }
        }
    }
}

/// Waits until the peer can read no more, which tells a closed socket from a half-closed one.
async fn hung_up(socket: &AsyncFd<OwnedFd>) {
    while let Ok(mut guard) = socket.writable().await
        && !guard.ready().is_write_closed()
    {
        guard.clear_ready_matching(Ready::WRITABLE);
    }
}

fn receive(socket: &OwnedFd, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [const { MaybeUninit::uninit() }; CONTROL_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let message = recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut control, flags)?;
    if message.flags.contains(ReturnFlags::CTRUNC) {
        return Err(Errno::MFILE.into());
    }
    let mut descriptors = Vec::new();
    for passed in control.drain() {
        if let RecvAncillaryMessage::ScmRights(passed) = passed {
            descriptors.extend(passed);
        }
    }
    Ok((message.bytes, descriptors))
}

/// Sends some of `bytes` with all of `descriptors`, or nothing if `deadline` has passed. It tries
/// before it waits, since [`hung_up`] uses up tokio's note that the socket is writable.
async fn send(
    socket: &AsyncFd<OwnedFd>,
    bytes: &[u8],
    descriptors: &mut Vec<OwnedFd>,
    deadline: &Deadline,
) -> io::Result<usize> {
    let attempt = |socket: &OwnedFd| {
        let borrowed: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        let mut space = [const { MaybeUninit::uninit() }; CONTROL_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !borrowed.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(&borrowed));
        }
        if deadline.has_passed() {
            return Ok(0);
        }
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        Ok::<_, io::Error>(sendmsg(socket, &[IoSlice::new(bytes)], &mut control, flags)?)
    };
    let sent = match attempt(socket.get_ref()) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            socket.async_io(Interest::WRITABLE, attempt).await?
        }
        other => other?,
    };
    if sent > 0 {
        descriptors.clear();
    }
    Ok(sent)
}
