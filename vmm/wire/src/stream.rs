//! Frames on tokio's streams, and descriptors beside them on Unix sockets.
//!
//! None of these calls is cancel-safe: give each direction of a stream a task of its own.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, Interest, ReadBuf};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use crate::{
    MAX_DAEMON_HEAD, MAX_DESCRIPTORS, MAX_HEAD, PREFIX, Sizes, decode, encode, encode_within,
};

const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

/// Writes one frame.
pub async fn write(
    stream: &mut (impl AsyncWrite + Unpin),
    head: &impl Serialize,
    body: &[u8],
) -> io::Result<()> {
    stream.write_all(&encode(head, body, 0)?).await
}

/// Reads one frame, with the errors of [`crate::read`]. Descriptors sent with it are never opened.
pub async fn read<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<(T, Vec<u8>)> {
    let (head, body, _) = read_parts(stream, MAX_HEAD).await?;
    Ok((decode(&head)?, body))
}

async fn read_parts(
    stream: &mut (impl AsyncRead + Unpin),
    max_head: usize,
) -> io::Result<(Vec<u8>, Vec<u8>, usize)> {
    let mut prefix = [0; PREFIX];
    stream.read_exact(&mut prefix).await?;
    let sizes = Sizes::parse(prefix, max_head)?;
    let (mut head, mut body) = (vec![0; sizes.head], vec![0; sizes.body]);
    stream.read_exact(&mut head).await?;
    stream.read_exact(&mut body).await?;
    Ok((head, body, sizes.descriptors))
}

/// Writes one frame for a [`Receiver`], and passes copies of `descriptors` with it.
pub async fn send(
    socket: &mut OwnedWriteHalf,
    head: &impl Serialize,
    body: &[u8],
    descriptors: &[OwnedFd],
) -> io::Result<()> {
    let frame = encode_within(MAX_DAEMON_HEAD, head, body, descriptors.len())?;
    let mut sent = 0;
    if !descriptors.is_empty() {
        let stream = socket.as_ref();
        let send_first_bytes = || {
            let borrowed: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
            let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&borrowed));
            Ok(sendmsg(stream, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL)?)
        };
        sent = stream.async_io(Interest::WRITABLE, send_first_bytes).await?;
    }
    socket.write_all(&frame[sent..]).await
}

/// The reading side of a socket on which [`send`] passes descriptors. Only a peer that is trusted
/// should be read this way.
#[derive(Debug)]
pub struct Receiver(BufReader<Collector>);

impl Receiver {
    /// Takes over the reading half of `socket`.
    pub fn new(socket: OwnedReadHalf) -> Self {
        Self(BufReader::new(Collector { socket, descriptors: VecDeque::new() }))
    }

    /// Reads one frame and its descriptors, with the errors of [`crate::read`].
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<(T, Vec<u8>, Vec<OwnedFd>)> {
        let (head, body, count) = read_parts(&mut self.0, MAX_DAEMON_HEAD).await?;
        let arrived = &mut self.0.get_mut().descriptors;
        if arrived.len() < count {
            return Err(io::Error::other("a message came without its descriptors"));
        }
        let descriptors = arrived.drain(..count).collect();
        Ok((decode(&head)?, body, descriptors))
    }
}

/// Reads bytes, and queues the descriptors that come with them.
#[derive(Debug)]
struct Collector {
    socket: OwnedReadHalf,
    descriptors: VecDeque<OwnedFd>,
}

impl AsyncRead for Collector {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, descriptors } = self.get_mut();
        let stream = socket.as_ref();
        loop {
            ready!(stream.poll_read_ready(context))?;
            let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let result = stream.try_io(Interest::READABLE, || {
                let mut slices = [IoSliceMut::new(buffer.initialize_unfilled())];
                Ok(recvmsg(stream, &mut slices, &mut control, RecvFlags::CMSG_CLOEXEC)?)
            });
            let message = match result {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                other => other?,
            };
            if message.flags.contains(ReturnFlags::CTRUNC) {
                return Poll::Ready(Err(io::Error::other("out of file descriptors")));
            }
            for passed in control.drain() {
                if let RecvAncillaryMessage::ScmRights(passed) = passed {
                    descriptors.extend(passed);
                }
            }
            buffer.advance(message.bytes);
            return Poll::Ready(Ok(()));
        }
    }
}
