//! The processes that commands have left running, so that a later `KILL` can still end them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::sleep;

use super::cgroup::Cgroup;
use super::command::Command;
use super::ending::POLL_INTERVAL;
use super::mark::Mark;
use crate::lock::Lock;

/// How often to look whether the killed have died. One that waits for a device may never.
const MAX_POLLS: u32 = 500;

/// Each has a process, so the guest's limit on those bounds this too.
#[derive(Default)]
pub struct Leftovers(Lock<BTreeMap<String, (Mark, Arc<Cgroup>)>>);

impl Leftovers {
    pub fn add(&self, command: &Command, cgroup: &Arc<Cgroup>) {
        let mut all = self.0.lock();
        all.retain(|_, (_, cgroup)| cgroup.is_populated());
        all.insert(command.id.clone(), (command.mark, cgroup.clone()));
    }

    /// Ends what this command has left, if anything, and waits for that.
    pub fn kill(&self, id: &str) {
        let Some((mark, cgroup)) = self.0.lock().remove(id) else { return };
        // This fails if the cgroup has emptied, and was removed.
        let _ = cgroup.kill();
        mark.kill(None);
        (0..MAX_POLLS).take_while(|_| cgroup.is_populated()).for_each(|_| sleep(POLL_INTERVAL));
    }
}
