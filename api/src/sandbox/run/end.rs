//! Makes a command's output and its end survive a loss of power.

use std::sync::Arc;

use caisson_agent_protocol::Exit;
use tokio::task::spawn_blocking;

use super::Run;
use crate::error::Result;
use crate::model::{CommandState, Event, Time};
use crate::sandbox::Cell;
use crate::store::commands::{self, CommandRecord};

impl Cell {
    /// Stores how a command ended, or why that will never be known, with its output. Once that has
    /// succeeded, a further call does nothing.
    pub(in crate::sandbox) fn store_end(
        &self,
        run: &Run,
        end: &Result<Exit, String>,
    ) -> Result<()> {
        let mut using = run.using.lock();
        if using.is_none() {
            return Ok(());
        }
        let output = [run.spools[0].seal()?, run.spools[1].seal()?];
        let (record, event) = run.ended_with(end);
        self.trace.add_durably([event.clone()], |db| {
            commands::put(db, &self.id, &record)?;
            commands::put_output(db, &self.id, &run.id, &output)
        })?;
        self.engine.metrics.ended(&event);
        *run.record.lock() = record;
        *using = None;
        Ok(())
    }

    /// Tells all who wait for a command that it has ended.
    pub(in crate::sandbox) fn announce_end(&self, run: &Run) {
        self.state.lock().runs.retain(|other| other.id != run.id);
        run.ended.cancel();
    }

    /// Gives a command up, even if that cannot be stored: the next daemon then finds it lost too.
    pub(in crate::sandbox) fn lose(&self, run: &Run, why: &str) {
        let end = Err(why.into());
        if let Err(error) = self.store_end(run, &end) {
            tracing::error!(sandbox = self.id, %error, "cannot store a command's end");
            if let Some(_using) = run.using.lock().take() {
                let (record, _) = run.ended_with(&end);
                *run.record.lock() = record;
            }
        }
        self.announce_end(run);
    }

    pub(in crate::sandbox) fn lose_runs(&self, why: &str) {
        let runs = self.state.lock().runs.clone();
        runs.iter().for_each(|run| self.lose(run, why));
    }

    /// Syncs the output of the commands that run, which the agent may have dropped. The next
    /// durable commit covers what this stores.
    pub(in crate::sandbox) async fn sync_output(&self) -> Result<()> {
        let mut runs = self.state.lock().runs.clone();
        runs.retain(|run| run.spools.iter().any(|spool| spool.extent().length > 0));
        if runs.is_empty() {
            return Ok(());
        }
        let sync = |run: Arc<Run>| Ok(([run.spools[0].sync()?, run.spools[1].sync()?], run));
        let synced: Vec<_> =
            spawn_blocking(move || runs.into_iter().map(sync).collect::<Result<_>>()).await??;
        self.engine.store.write_lazily(|db| {
            synced.iter().try_for_each(|(output, run)| {
                match commands::is_running(db, &self.id, &run.id)? {
                    true => commands::put_output(db, &self.id, &run.id, output),
                    false => Ok(()),
                }
            })
        })
    }
}

impl Run {
    /// Seals long output on a thread that may wait for the disk.
    pub(in crate::sandbox) async fn seal_long_output(&self) -> Result<()> {
        for spool in self.spools.clone().into_iter().filter(|spool| !spool.is_short()) {
            spawn_blocking(move || spool.seal()).await??;
        }
        Ok(())
    }

    fn ended_with(&self, end: &Result<Exit, String>) -> (CommandRecord, Event) {
        let mut record = self.record.lock().clone();
        let info = &mut record.info;
        info.ended_at = Some(Time::now());
        [info.stdout_bytes, info.stderr_bytes] = self.lengths();
        let event = match end {
            Ok(exit) => {
                (info.state, info.exit_code, info.signal) =
                    (CommandState::Exited, Some(exit.code), exit.signal);
                (info.timed_out, info.oom_killed) = (exit.timed_out, exit.oom_killed);
                (info.out_of_processes, info.disk_full) = (exit.out_of_processes, exit.disk_full);
                let reason = if exit.timed_out { "timed_out" } else { "exited" };
                self.event(reason, format!("status {}", exit.code))
            }
            Err(why) => {
                (info.state, info.error) = (CommandState::Lost, Some(why.clone()));
                self.event("lost", why.clone())
            }
        };
        (record, event)
    }
}
