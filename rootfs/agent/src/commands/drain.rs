//! Reads and discards output that nobody wants, so that its writer neither blocks nor gets SIGPIPE.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;

use crate::fault::Result;
use crate::lock::Lock;

pub struct Drain {
    epoll: OwnedFd,
    sources: Lock<BTreeMap<u64, Arc<OwnedFd>>>,
}

impl Drain {
    pub fn new() -> Result<Self> {
        Ok(Self { epoll: epoll::create(CreateFlags::CLOEXEC)?, sources: Lock::default() })
    }

    /// Keeps `source`, which must not block, until its last writer closes it.
    pub fn add(&self, source: Arc<OwnedFd>) {
        let (mut sources, key) = (self.sources.lock(), source.as_raw_fd().cast_unsigned().into());
        if epoll::add(&self.epoll, &source, EventData::new_u64(key), EventFlags::IN).is_ok() {
            sources.insert(key, source);
        }
    }

    /// Readable when there is work for [`Self::handle_events`].
    pub fn event_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    pub fn handle_events(&self) {
        let mut events = [Event { flags: EventFlags::IN, data: EventData::new_u64(0) }; 16];
        let count = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default())).unwrap_or(0);
        let mut waste = Box::<[u8]>::new_uninit_slice(64 << 10);
        let mut sources = self.sources.lock();
        for key in events[..count].iter().map(|event| event.data.u64()) {
            let Some(source) = sources.get(&key) else { continue };
            let read = rustix::io::read(source, &mut *waste as &mut [MaybeUninit<u8>]);
            if !matches!(read, Ok(([_, ..], _)) | Err(Errno::AGAIN | Errno::INTR)) {
                let _ = epoll::delete(&self.epoll, source);
                sources.remove(&key);
            }
        }
    }
}
