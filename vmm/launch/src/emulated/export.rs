//! Turns the descriptors that the daemon passes on a link into streams of the tunnel.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

use caisson_tunnel::{
    Deadline, DescriptorPasser, FileIdentity, NoDescriptors, Outgoing, Passed, Stream, join_until,
};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::net::sockopt::{set_socket_keepalive, socket_keepalive};

use crate::run_blocking;

const CHUNK: usize = 1 << 20;

/// Tells a socket to an upstream from those that carry a snapshot or the agent's messages, which a
/// deadline does not stop. The tunnel sees only descriptors, so the mark is an option: keep-alive,
/// which TCP to an upstream has anyway and a Unix socket ignores.
pub fn mark_upstream(socket: impl AsFd) -> io::Result<()> {
    Ok(set_socket_keepalive(socket, true)?)
}

#[derive(Debug)]
pub(super) struct Exporter {
    layers_dir: PathBuf,
    deadline: Deadline,
}

impl Exporter {
    /// `layers_dir` is canonical, as the kernel's names for open files are.
    pub fn new(layers_dir: PathBuf, deadline: Deadline) -> Self {
        Self { layers_dir, deadline }
    }

    fn path_among_layers(&self, file: &File) -> Option<PathBuf> {
        let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
        Some(path.strip_prefix(&self.layers_dir).ok()?.to_str()?.into())
    }
}

impl DescriptorPasser for Exporter {
    fn export(&self, descriptor: OwnedFd, carrier: &Outgoing) -> io::Result<()> {
        let file = File::from(descriptor);
        let metadata = file.metadata()?;
        if metadata.file_type().is_socket() {
            let nonblocking = fcntl_getfl(&file)?.contains(OFlags::NONBLOCK);
            let stream = carrier.open(&Passed::Socket { nonblocking })?;
            let is_upstream = socket_keepalive(&file)?;
            let deadline = if is_upstream { self.deadline.clone() } else { Deadline::default() };
            tokio::spawn(join_until(file.into(), stream, &NoDescriptors, deadline));
        } else if metadata.is_file() {
            let path = self.path_among_layers(&file).filter(|_| metadata.nlink() > 0);
            let stream =
                carrier.open(&Passed::File { stamp: FileIdentity::from(&metadata), path })?;
            tokio::spawn(offer(Arc::new(file), stream));
        } else {
            return Err(io::Error::other("only sockets and files reach the emulated host"));
        }
        Ok(())
    }
}

/// Holds the file until the relay has it. So one that loses its name meanwhile still arrives.
async fn offer(file: Arc<File>, mut stream: Stream) -> io::Result<()> {
    if stream.incoming.next().await.is_none() {
        return Ok(());
    }
    let mut offset = 0;
    loop {
        let file = file.clone();
        let read = move || {
            let mut chunk = vec![0; CHUNK];
            let length = file.read_at(&mut chunk, offset)?;
            chunk.truncate(length);
            Ok(chunk)
        };
        let chunk = run_blocking(read).await?;
        if chunk.is_empty() {
            return Ok(());
        }
        stream.outgoing.send(&chunk).await?;
        offset += chunk.len() as u64;
    }
}
