//! The block device: the guest's requests, carried out on a [`Disk`].
//!
//! It offers no flush. What a guest writes lasts only through a snapshot, and a snapshot holds
//! every completed request.
//!
//! A write that finds no space is put back on the ring, and tried again from its start. So the
//! device holds nothing meanwhile, and can be paused and saved as at any other time.

mod disk;
mod lease;

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use disk::Disk;
use virtio_bindings::virtio_blk::*;
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;
use vmm_sys_util::timerfd::TimerFd;

use crate::limiter::Limiter;
use crate::pages::{PAGE, index};
use crate::ring::{Chain, MAX_CHAIN};
use crate::{Device, Memory, Ring};

const SECTOR: usize = 512;
/// The most data segments in a request, which also has a header and a status.
const MAX_SEGMENTS: usize = MAX_CHAIN - 2;
/// The most bytes in a segment.
const MAX_SEGMENT: usize = 64 << 10;
/// The most sectors that one request discards: 1 GiB.
const MAX_DISCARD: usize = 1 << 21;
/// How much is moved between guest memory and the disk at a time.
const CHUNK_BYTES: usize = 128 << 10;
/// After this many bytes the guest hears of what is done, and other devices get a turn.
const BYTES_PER_TURN: usize = 1 << 20;
/// How often a write that waits for space is tried, and the daemon asked.
const SPACE_RETRY: Duration = Duration::from_millis(500);

const OK: u8 = 0;
const IO_ERROR: u8 = 1;
const UNSUPPORTED: u8 = 2;

/// The block device.
#[derive(Debug)]
pub struct Block {
    disk: Disk,
    /// One for all of a machine's disks.
    limiter: Option<Arc<Mutex<Limiter>>>,
    timer: TimerFd,
    buffer: Vec<u8>,
}

/// What came of a request.
enum Outcome {
    Status(u8),
    NoSpace,
}

impl From<io::Error> for Outcome {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull => Self::NoSpace,
            _ => Self::Status(IO_ERROR),
        }
    }
}

impl Block {
    /// Serves `disk`, with reads and writes together at most at this rate.
    pub fn new(disk: Disk, bytes_per_second: Option<u64>) -> io::Result<Self> {
        let limiter = bytes_per_second.map(|rate| Limiter::new(rate, Instant::now()));
        Self::with_limiter(disk, limiter.map(|limiter| Arc::new(limiter.into())))
    }

    /// A further disk of `blocks` blocks, which starts as `chain`. It shares this one's scratch file,
    /// lease and rate. Call this only on the machine's last disk so far.
    pub fn next(&self, chain: caisson_layer::Chain, blocks: usize) -> io::Result<Self> {
        Self::with_limiter(self.disk.next(chain, blocks), self.limiter.clone())
    }

    fn with_limiter(disk: Disk, limiter: Option<Arc<Mutex<Limiter>>>) -> io::Result<Self> {
        Ok(Self { disk, limiter, timer: TimerFd::new()?, buffer: Vec::new() })
    }

    fn limiter(&self) -> Option<MutexGuard<'_, Limiter>> {
        Some(self.limiter.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The disk.
    pub fn disk(&mut self) -> &mut Disk {
        &mut self.disk
    }

    /// Whether the rate limit holds the next request back. If so, the timer is set.
    fn is_throttled(&mut self) -> bool {
        let delay = self.limiter().and_then(|limiter| limiter.delay(Instant::now()));
        delay.is_some_and(|delay| self.timer.reset(delay, None).is_ok())
    }

    /// Counts `bytes` against the rate limit, and gives what they count as.
    fn charge(&mut self, bytes: usize) -> usize {
        // A request that moves little, or nothing, still makes the host work on a block.
        let cost = bytes.clamp(PAGE, MAX_SEGMENTS * MAX_SEGMENT);
        if let Some(mut limiter) = self.limiter() {
            limiter.charge(cost, Instant::now());
        }
        cost
    }

    /// Gives nothing if the request is malformed, or a read failed.
    fn carry_out(&mut self, memory: &Memory, chain: &mut Chain) -> Option<Outcome> {
        // Made only now, since many a guest never uses its disk.
        self.buffer.resize(CHUNK_BYTES, 0);
        let mut header = [0; 16];
        chain.readable.read(memory, &mut header)?;
        let offset = index(u64::from_le_bytes(*header.last_chunk()?)).checked_mul(SECTOR)?;
        match u32::from_le_bytes(*header.first_chunk()?) {
            VIRTIO_BLK_T_IN => {
                for (start, length) in self.pieces(offset, chain.writable.remaining() - 1)? {
                    self.disk.read_at(&mut self.buffer[..length], start).ok()?;
                    chain.writable.write(memory, &self.buffer[..length])?;
                }
            }
            VIRTIO_BLK_T_OUT => {
                for (start, length) in self.pieces(offset, chain.readable.remaining())? {
                    chain.readable.read(memory, &mut self.buffer[..length])?;
                    if let Err(error) = self.disk.write_at(&self.buffer[..length], start) {
                        return Some(error.into());
                    }
                }
            }
            VIRTIO_BLK_T_DISCARD | VIRTIO_BLK_T_WRITE_ZEROES => {
                let mut range = [0; 16];
                chain.readable.read(memory, &mut range)?;
                let offset =
                    index(u64::from_le_bytes(*range.first_chunk()?)).checked_mul(SECTOR)?;
                let sectors = u32::from_le_bytes(*range[8..].first_chunk()?) as usize;
                if sectors > MAX_DISCARD || chain.readable.remaining() != 0 {
                    return None;
                }
                if let Err(error) = self.disk.discard(offset, sectors * SECTOR) {
                    return Some(error.into());
                }
            }
            _ => return Some(Outcome::Status(UNSUPPORTED)),
        }
        Some(Outcome::Status(OK))
    }

    /// Cuts a transfer into offsets and lengths, if it is one that the device takes.
    fn pieces(
        &self,
        offset: usize,
        length: usize,
    ) -> Option<impl Iterator<Item = (usize, usize)> + use<>> {
        let end = offset.checked_add(length).filter(|end| *end <= self.disk.size())?;
        (length.is_multiple_of(SECTOR) && length <= MAX_SEGMENTS * MAX_SEGMENT).then(|| {
            (offset..end)
                .step_by(CHUNK_BYTES)
                .map(move |start| (start, CHUNK_BYTES.min(end - start)))
        })
    }
}

impl Device for Block {
    const ID: u32 = VIRTIO_ID_BLOCK;
    const FEATURES: u64 = 1 << VIRTIO_BLK_F_SIZE_MAX
        | 1 << VIRTIO_BLK_F_SEG_MAX
        | 1 << VIRTIO_BLK_F_DISCARD
        | 1 << VIRTIO_BLK_F_WRITE_ZEROES;
    const RINGS: &[u16] = &[256];
    type Saved = ();

    fn config(&self) -> Vec<u8> {
        let mut config = vec![0; 60];
        config[..8].copy_from_slice(&(self.disk.size() / SECTOR).to_le_bytes());
        let fields = [
            (8, MAX_SEGMENT),    // size_max
            (12, MAX_SEGMENTS),  // seg_max
            (36, MAX_DISCARD),   // max_discard_sectors
            (40, 1),             // max_discard_seg
            (44, PAGE / SECTOR), // discard_sector_alignment
            (48, MAX_DISCARD),   // max_write_zeroes_sectors
            (52, 1),             // max_write_zeroes_seg
            (56, 1),             // write_zeroes_may_unmap
        ];
        for (offset, value) in fields {
            config[offset..][..4].copy_from_slice(&value.to_le_bytes()[..4]);
        }
        config
    }

    fn serve(&mut self, rings: &mut [Ring]) -> bool {
        let (ring, mut moved) = (&mut rings[0], 0);
        while moved < BYTES_PER_TURN {
            if self.is_throttled() {
                return false;
            }
            let Some(mut chain) = ring.pop() else { return false };
            let (room, offered) = (chain.writable.remaining(), chain.readable.remaining());
            if room > 0 {
                let status = match self.carry_out(ring.memory(), &mut chain) {
                    Some(Outcome::Status(status)) => status,
                    None => IO_ERROR,
                    Some(Outcome::NoSpace) => {
                        ring.unpop(1);
                        self.charge(offered - chain.readable.remaining());
                        // Setting a timer fails only for a time that is out of range.
                        let _ = self.timer.reset(SPACE_RETRY, None);
                        return false;
                    }
                };
                chain.writable.skip(chain.writable.remaining().saturating_sub(1));
                chain.writable.write(ring.memory(), &[status]);
            }
            ring.complete(chain.head, room);
            moved += self.charge(room + offered);
        }
        true
    }

    fn refuse(&mut self, rings: &mut [Ring]) -> bool {
        let ring = &mut rings[0];
        let Some(mut chain) = ring.pop() else { return false };
        let room = chain.writable.remaining();
        chain.writable.skip(room.saturating_sub(1));
        chain.writable.write(ring.memory(), &[IO_ERROR]);
        ring.complete(chain.head, room);
        true
    }

    fn wakeup_fd(&self) -> Option<RawFd> {
        Some(self.timer.as_raw_fd())
    }

    fn save(&self) {}
}
