//! Watches the host's memory and disk, with no help from the database, which may be stalled.
//!
//! Guests together are given more memory than the host has. When they use it, some are suspended
//! before the kernel would kill one, and those with commands are woken again when there is room.
//! Idle sandboxes give theirs up for that.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use caisson_machine::Memory;
use caisson_model::SandboxId;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::admission::reserve_mib;
use crate::host::Host;
use crate::sandbox::LiveSandbox;

const TICK: Duration = Duration::from_millis(100);
/// With more than this to spare, it is enough to look every `SLOW_TICK`.
const PLENTY_MIB: u64 = 4096;
const SLOW_TICK: Duration = Duration::from_millis(500);
/// How many ticks of the present growth must still fit, and the most memory that is kept for it.
const LOOK_AHEAD: u64 = 5;
const MAX_AHEAD_MIB: u64 = 2048;
/// The pause before each suspended sandbox is woken, and before one that cannot be saved is tried again.
const PAUSE: Duration = Duration::from_secs(2);

struct Watcher {
    host: Arc<Host>,
    available_mib: u64,
    /// Each machine's memory when that was last measured, and how much it had grown.
    resident: HashMap<SandboxId, (u64, u64)>,
    /// The suspends and wakes under way. Each gives a sandbox that is to be woken later.
    jobs: JoinSet<Option<Arc<LiveSandbox>>>,
    /// What was available when the last suspend began.
    evicted_at_mib: u64,
    asleep: VecDeque<Arc<LiveSandbox>>,
    calm_since: Instant,
}

pub async fn run(host: Arc<Host>) {
    let (resident, jobs, asleep) = Default::default();
    let (available_mib, calm_since) = (0, Instant::now());
    let mut watcher =
        Watcher { host, available_mib, resident, jobs, evicted_at_mib: 0, asleep, calm_since };
    loop {
        let resources = watcher.host.resources.clone();
        let level = resources.folder.space().level();
        resources.disk_level.send_if_modified(|old| std::mem::replace(old, level) != level);
        let memory = resources.platform().memory();
        let is_plenty = memory.available_mib > reserve_mib(memory) + PLENTY_MIB;
        watcher.step(memory, is_plenty).await;
        sleep(if is_plenty { SLOW_TICK } else { TICK }).await;
    }
}

impl Watcher {
    async fn step(&mut self, memory: Memory, is_plenty: bool) {
        let (available, reserve) = (memory.available_mib, reserve_mib(memory));
        let taken = std::mem::replace(&mut self.available_mib, available).saturating_sub(available);
        while let Some(done) = self.jobs.try_join_next() {
            self.asleep.extend(done.ok().flatten());
            self.calm_since = Instant::now();
        }
        let mut ahead = (taken * LOOK_AHEAD).min(MAX_AHEAD_MIB);
        if available < reserve + ahead || (!is_plenty && taken > 0) {
            ahead = ahead.min(self.measure());
        }
        let is_short = available < reserve + ahead;
        if is_short {
            self.calm_since = Instant::now();
            if self.host.spares.count(None) > 0 {
                self.host.spares.drain(|_| true).await;
            } else if self.jobs.is_empty() || available + reserve / 8 < self.evicted_at_mib {
                self.evict();
            }
        } else if self.jobs.is_empty() && self.calm_since.elapsed() > PAUSE {
            self.asleep.retain(|sandbox| sandbox.awaits_memory());
            if available <= 2 * reserve {
                self.make_room().await;
            } else if let Some(sandbox) = self.asleep.pop_front() {
                self.evicted_at_mib = u64::MAX;
                self.jobs.spawn(async { sandbox.wake_evicted().await.is_err().then_some(sandbox) });
            }
        }
    }

    /// If a command waits for memory, ends the spares, or else suspends the largest idle sandbox.
    async fn make_room(&mut self) {
        if self.asleep.is_empty() {
            return;
        }
        self.calm_since = Instant::now();
        if self.host.spares.count(None) > 0 {
            return self.host.spares.drain(|_| true).await;
        }
        self.measure();
        let size = |sandbox: &Arc<LiveSandbox>| self.resident.get(&sandbox.id).map(|it| it.0);
        let mut idle = self.host.sandboxes.all();
        idle.retain(|sandbox| sandbox.is_idle() && size(sandbox).is_some());
        if let Some(sandbox) = idle.into_iter().max_by_key(size) {
            self.suspend(sandbox);
        }
    }

    /// Gives how much more the guests that grow can soon take. None can outgrow its own size.
    fn measure(&mut self) -> u64 {
        let (platform, mut ahead) = (self.host.resources.platform(), 0);
        let measure = |sandbox: &Arc<LiveSandbox>| {
            let vm = sandbox.evictable()?;
            let size = vm.size.memory_mib.into();
            let now = platform.resident_mib(&vm.id).unwrap_or(size);
            let grown = now.saturating_sub(self.resident.get(&sandbox.id).map_or(0, |old| old.0));
            ahead += (grown * LOOK_AHEAD).min(size.saturating_sub(now));
            Some((sandbox.id.clone(), (now, grown)))
        };
        self.resident = self.host.sandboxes.all().iter().filter_map(measure).collect();
        ahead
    }

    /// Suspends the sandbox that grows fastest, or else the largest.
    fn evict(&mut self) {
        let chosen = self.resident.iter().max_by_key(|(_, (mib, grown))| (grown, mib));
        if let Some(sandbox) = chosen.and_then(|(id, _)| self.host.sandboxes.get(id)) {
            self.suspend(sandbox);
        }
    }

    fn suspend(&mut self, sandbox: Arc<LiveSandbox>) {
        self.evicted_at_mib = self.available_mib;
        self.jobs.spawn(async {
            if let Err(error) = sandbox.evict().await {
                tracing::error!(sandbox = %sandbox.id, %error, "cannot free a sandbox's memory");
                sleep(PAUSE).await;
            }
            Some(sandbox)
        });
    }
}
