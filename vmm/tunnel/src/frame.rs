//! A frame is a stream's number (8 bytes), a kind (1) and a length (4), then that many bytes.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt};

/// The longest payload. It is what virtio-serial takes in one write.
pub(crate) const MAX_PAYLOAD: usize = 32 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Bytes of the stream.
    Data,
    /// A new stream's number (8 bytes), and what it stands for, as JSON.
    Open,
    /// The sender has consumed this much more (4 bytes).
    Credit,
    /// The sender will write no more.
    Finish,
    /// The sender will read no more.
    Stop,
}

pub(crate) fn append(out: &mut Vec<u8>, stream: u64, kind: Kind, payload: &[u8]) {
    out.extend_from_slice(&stream.to_le_bytes());
    out.push(kind as u8);
    out.extend_from_slice(&payload.len().to_le_bytes()[..4]);
    out.extend_from_slice(payload);
}

pub(crate) async fn read(input: &mut (impl AsyncRead + Unpin)) -> io::Result<(u64, Kind, Vec<u8>)> {
    let stream = input.read_u64_le().await?;
    let kinds = [Kind::Data, Kind::Open, Kind::Credit, Kind::Finish, Kind::Stop];
    let kind = kinds.get(usize::from(input.read_u8().await?));
    let kind = *kind.ok_or_else(|| violation("a frame of an unknown kind"))?;
    let length = input.read_u32_le().await? as usize;
    if length > MAX_PAYLOAD {
        return Err(violation("a frame that is too long"));
    }
    let mut payload = vec![0; length];
    input.read_exact(&mut payload).await?;
    Ok((stream, kind, payload))
}

pub(crate) fn violation(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the tunnel's other end sent {what}"))
}
