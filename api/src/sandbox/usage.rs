//! What a guest runs and uses now.

use caisson_agent_protocol::{Reply, Request, Usage};

use super::run::Run;
use super::{Command, Sandbox};
use crate::error::Result;
use crate::machine::Session;

/// A command that has started and not ended.
pub(crate) struct Process {
    pub command: Command,
    pub pid: u32,
    pub argv: Vec<String>,
    pub tool_call_id: Option<String>,
    pub terminal: bool,
}

impl Sandbox {
    /// Its commands that run, oldest first.
    pub(crate) fn processes(&self) -> Result<Vec<Process>> {
        let runs = self.cell()?.state.lock().runs.clone();
        let describe = |run: &std::sync::Arc<Run>| {
            let record = run.record.lock();
            Some(Process {
                command: Command::started(self, run.clone()),
                pid: record.info.pid?,
                argv: record.info.argv.clone(),
                tool_call_id: run.tool_call_id.clone(),
                terminal: record.terminal,
            })
        };
        Ok(runs.iter().filter_map(describe).collect())
    }

    /// Its processors, memory and disk, by the guest's own account.
    pub(crate) async fn usage(&self) -> Result<Usage> {
        match self.cell()?.awake().await?.machine.call(&Request::Usage).await? {
            Reply::Usage(usage) => Ok(usage),
            _ => Err(Session::unexpected()),
        }
    }
}
