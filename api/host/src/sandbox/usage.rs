//! Measures what a sandbox uses: its VMM's time and memory by the host's kernel, and its traffic by the
//! gateway's verdicts. The totals are kept in memory, and go into the record whenever that is stored.

use std::sync::Arc;
use std::time::Duration;

use caisson_catalog::records::UsageRecord;
use caisson_journal::Run;
use caisson_model::{Event, EventKind};
use caisson_policy::Verdict;
use tokio::time::timeout;

use super::live::{Edit, LiveSandbox};
use super::table::Op;
use crate::vm::Vm;

/// An emulated host that is stuck must not hold up a delete.
const MEASURE_TIMEOUT: Duration = Duration::from_secs(2);

impl LiveSandbox {
    /// What it has used by now. Traffic counts once the gateway has reported it.
    pub async fn usage(&self) -> UsageRecord {
        if let Some(vm) = self.view().phase.vm() {
            self.measure(vm).await;
        }
        self.usage.lock().clone()
    }

    pub(super) async fn measure(&self, vm: &Vm) {
        let measured = timeout(MEASURE_TIMEOUT, self.resources.platform().usage(&vm.id)).await;
        if let Ok(Some(used)) = measured {
            self.usage.lock().add_machine(&vm.id, used.cpu_ms, used.peak_memory_kib);
        }
    }

    /// So that a lost host loses little of it, and other hosts can show it.
    pub(super) async fn store_usage(self: Arc<Self>) {
        let usage = self.usage().await;
        // The next write has it too.
        let _ = self.request(Op::Edit, Some(Edit::new(|record| record.usage = usage))).await;
    }

    pub(super) fn count_traffic(&self, event: &Event, running: &[Arc<Run>]) {
        if event.verdict != Some(Verdict::Allow) || event.kind == EventKind::Dns {
            return;
        }
        let [bytes_in, bytes_out] =
            [event.facts.bytes_in, event.facts.bytes_out].map(Option::unwrap_or_default);
        if let Some(run) = running.iter().find(|run| Some(&run.id) == event.command_id.as_ref()) {
            run.add_traffic(bytes_in, bytes_out);
        }
        let mut usage = self.usage.lock();
        usage.requests = usage.requests.saturating_add(event.count);
        usage.bytes_in = usage.bytes_in.saturating_add(bytes_in);
        usage.bytes_out = usage.bytes_out.saturating_add(bytes_out);
    }
}
