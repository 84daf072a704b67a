//! What a sandbox has used.

use caisson_model::{MachineId, Usage};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UsageRecord {
    pub cpu_ms: u64,
    pub peak_memory_kib: u64,
    pub requests: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// The machine that was measured last, and how much of `cpu_ms` is its.
    last: Option<(MachineId, u64)>,
}

impl UsageRecord {
    /// Takes in what a machine has used since its start.
    pub fn add_machine(&mut self, id: &MachineId, cpu_ms: u64, peak_memory_kib: u64) {
        let counted = self.last.as_ref().filter(|(last, _)| last == id).map_or(0, |last| last.1);
        if cpu_ms > counted {
            self.cpu_ms = self.cpu_ms.saturating_add(cpu_ms - counted);
            self.last = Some((id.clone(), cpu_ms));
        }
        self.peak_memory_kib = self.peak_memory_kib.max(peak_memory_kib);
    }

    pub fn describe(&self) -> Usage {
        Usage {
            cpu_seconds: Some(self.cpu_ms as f64 / 1000.0),
            peak_memory_mib: Some(self.peak_memory_kib.div_ceil(1024)),
            bytes_in: self.bytes_in,
            bytes_out: self.bytes_out,
        }
    }
}
