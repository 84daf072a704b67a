//! Makes, inside the machine, the descriptors that the daemon passed on a link.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use caisson_tunnel::{DescriptorPasser, FileIdentity, Item, NoDescriptors, Passed, Stream, join};
use tokio::sync::OnceCell;

use crate::boot::{LAYERS, scratch_file};

/// How many copied files are kept. The kernel and the initramfs are passed at every boot.
const MAX_COPIES: usize = 16;

type Copy = Arc<OnceCell<File>>;

#[derive(Default)]
pub(crate) struct Importer {
    /// The most recently used is last.
    copies: Mutex<VecDeque<(FileIdentity, Copy)>>,
}

impl DescriptorPasser for Importer {
    async fn import(&self, passed: Passed, stream: Stream) -> io::Result<OwnedFd> {
        match passed {
            Passed::Socket { nonblocking } => {
                let (near, far) = UnixStream::pair()?;
                far.set_nonblocking(nonblocking)?;
                tokio::spawn(join(near.into(), stream, &NoDescriptors));
                Ok(far.into())
            }
            Passed::File { stamp, path } => {
                if let Some(path) = path
                    && let Some(file) = open_shared(path, stamp).await
                {
                    return Ok(file.into());
                }
                let copy = self.place_for(stamp);
                let file = copy.get_or_try_init(|| fetch(stream, stamp.size)).await?;
                // Opened anew, to be read-only and to have an offset of its own.
                Ok(File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?.into())
            }
            Passed::Vmm { .. } => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

impl Importer {
    fn place_for(&self, stamp: FileIdentity) -> Copy {
        let mut copies = self.copies.lock().unwrap_or_else(PoisonError::into_inner);
        let known = copies.iter().position(|(found, _)| *found == stamp);
        let copy = known.and_then(|at| copies.remove(at)).map(|(_, copy)| copy).unwrap_or_default();
        if copies.len() == MAX_COPIES {
            copies.pop_front();
        }
        copies.push_back((stamp, Copy::clone(&copy)));
        copy
    }
}

/// Opens a file over 9p, unless its name is gone or now leads to another. The kernel caches names
/// and pages without asking again, so what it finds may also be a file that has been replaced.
async fn open_shared(path: PathBuf, stamp: FileIdentity) -> Option<File> {
    let open = move || {
        let file = File::open(Path::new(LAYERS).join(path)).ok()?;
        let found = FileIdentity::from(&file.metadata().ok()?);
        ((found.size, found.modified) == (stamp.size, stamp.modified)).then_some(file)
    };
    tokio::task::spawn_blocking(open).await.ok()?
}

async fn fetch(mut stream: Stream, size: u64) -> io::Result<File> {
    stream.outgoing.send(&[1]).await?;
    let mut file = scratch_file()?;
    while let Some(Item::Data(bytes)) = stream.incoming.next().await {
        file.write_all(&bytes)?;
    }
    if file.metadata()?.len() != size {
        return Err(io::Error::other("a file did not arrive whole"));
    }
    Ok(file)
}
