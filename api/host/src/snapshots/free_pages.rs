//! Turns the list of a guest's free memory into a layer of zeros.
//!
//! The list is the guest's own, and a false one harms only its own export.

use caisson_agent_protocol::Request;
use caisson_blobs::{PinGuard, layer_error};
use caisson_layer::{Kind, MAX_RUNS, PAGE_SIZE, Run, Writer};
use caisson_machine::Machine;
use caisson_model::{LayerId, Result};
use caisson_vmm_protocol::DEVICE_HOLE;
use futures_util::TryStreamExt;
use tokio::task::spawn_blocking;

/// A 64-bit word of flags for each page, by the guest's addresses.
const FLAGS_FILE: &str = "/proc/kpageflags";
const BUDDY: u64 = 1 << 10;
/// The kernel reads the flags with no lock, and may take a later page of a large allocation for free.
const COMPOUND_TAIL: u64 = 1 << 16;
const HOLE_START: u64 = DEVICE_HOLE.start as u64 / PAGE_SIZE;
const HOLE_END: u64 = DEVICE_HOLE.end as u64 / PAGE_SIZE;

/// Stores a layer that has zeros for each page that the guest's kernel holds free.
pub(super) async fn store(pin: &PinGuard, machine: &Machine, memory_mib: u32) -> Result<LayerId> {
    let size = u64::from(memory_mib) << 20;
    let mut session = machine.session()?;
    session.entry(&Request::ReadFile { path: FLAGS_FILE.into() }).await?;
    let (mut flags, mut free) = (session.download(()), FreePages::new(size / PAGE_SIZE));
    while let Some(piece) = flags.try_next().await?
        && free.take(&piece)
    {}

    let pin = pin.clone();
    let store = move || {
        pin.store(Kind::Memory, memory_mib, |out| {
            let writer = Writer::new(out, Kind::Memory, size, &free.runs, &[]);
            writer.and_then(Writer::finish).map(drop).map_err(layer_error)
        })
    };
    Ok(spawn_blocking(store).await??.id)
}

struct FreePages {
    pages: u64,
    /// The page, by the guest's addresses, whose flags come next.
    next: u64,
    /// The start of a word that the last piece cut.
    rest: Vec<u8>,
    runs: Vec<Run>,
}

impl FreePages {
    fn new(pages: u64) -> Self {
        Self { pages, next: 0, rest: Vec::new(), runs: Vec::new() }
    }

    /// Takes the next piece of the file, and says whether to go on.
    fn take(&mut self, piece: &[u8]) -> bool {
        self.rest.extend_from_slice(piece);
        let (words, rest) = self.rest.as_chunks::<8>();
        for word in words {
            let at = self.next;
            self.next += 1;
            let first_page = match at {
                ..HOLE_START => at,
                HOLE_START..HOLE_END => continue,
                _ => at - (HOLE_END - HOLE_START),
            };
            if first_page >= self.pages || self.runs.len() == MAX_RUNS {
                return false;
            }
            if u64::from_le_bytes(*word) & (BUDDY | COMPOUND_TAIL) == BUDDY {
                Run { first_page, pages: 1, zero: true }.append_to(&mut self.runs);
            }
        }
        self.rest = rest.to_vec();
        !piece.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_pages_are_found_across_pieces_and_the_hole_and_never_past_the_memory() {
        let flags = |at| match at {
            1 => BUDDY | COMPOUND_TAIL,
            2 | 3 => BUDDY,
            _ if at >= HOLE_START - 1 && at != HOLE_END + 1 => BUDDY,
            _ => 0,
        };
        let file: Vec<u8> = (0..HOLE_END + 9).map(flags).flat_map(u64::to_le_bytes).collect();
        let mut free = FreePages::new(HOLE_START + 4);
        assert!(!file.chunks(100_003).all(|piece| free.take(piece)));
        let runs: Vec<_> = free.runs.iter().map(|run| (run.first_page, run.pages)).collect();
        assert_eq!(runs, [(2, 2), (HOLE_START - 1, 2), (HOLE_START + 2, 2)]);
    }
}
