//! Carries a command's output and input across whatever happens to its machine.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use caisson_agent_protocol::{CHUNK, Exit, Reply, Request, Stream};
use tokio::time::sleep;

use super::Cell;
use super::command::{has_ended, or_ended};
use super::run::Run;
use crate::error::{Code, Error, Result};
use crate::machine::{Machine, Session};
use crate::model::SandboxState;

/// The pause before a broken connection, or a failed write to the host's disk, is tried again.
const RETRY: Duration = Duration::from_millis(200);
/// How often one machine may break a command's connection before the command counts as lost.
const MAX_BREAKS: u32 = 20;
/// Each acknowledgement interrupts the guest, so one waits for this much output or this much quiet.
const ACK_BYTES: usize = 16 << 10;
const ACK_DELAY: Duration = Duration::from_millis(100);
/// How long past its time-out or a `KILL` the guest has to report a command's end.
const GRACE: Duration = Duration::from_secs(10);
/// The unit in which that time is counted.
const TICK: Duration = Duration::from_millis(500);

impl Cell {
    /// Stores the command's output and its end, in the background. `first` is a connection on
    /// which `Follow` has been sent.
    pub(super) fn follow(self: &Arc<Self>, run: &Arc<Run>, first: Option<(Arc<Machine>, Session)>) {
        let (cell, run) = (self.clone(), run.clone());
        tokio::spawn(run.ended.clone().run_until_cancelled_owned(async move {
            let end = tokio::select! {
                end = cell.await_exit(&run, first) => end,
                error = cell.overdue(&run) => Err(error),
            };
            cell.close_window(&run.id).await;
            cell.settle().await;
            let sealed = run.seal_long_output().await;
            let (exit, machine, mut session) = match end {
                Ok(end) => end,
                Err(error) => return cell.lose(&run, &error.to_string()),
            };
            // While the host's disk is full, the agent keeps the end, and the caller waits.
            let mut stored = sealed.and_then(|()| cell.store_end(&run, &Ok(exit)));
            while let Err(error) = stored {
                tracing::debug!(sandbox = cell.id, %error, "cannot store a command's end");
                sleep(RETRY).await;
                stored = cell.store_end(&run, &Ok(exit));
            }
            // Hand the connection on before the caller can ask for one.
            if session.send(&Request::Forget, &[]).await.is_ok() {
                machine.keep(session);
            }
            cell.announce_end(&run);
        }));
    }

    async fn await_exit(
        &self,
        run: &Run,
        mut first: Option<(Arc<Machine>, Session)>,
    ) -> Result<(Exit, Arc<Machine>, Session)> {
        let mut breaks = 0;
        loop {
            let (machine, mut session) = match first.take() {
                Some(first) => first,
                None => {
                    let machine = self.running_machine().await?;
                    let mut session = machine.session()?;
                    let [stdout, stderr] = run.lengths();
                    // If this fails, so does the read that follows.
                    let _ = session
                        .send(&Request::Follow { id: run.id.clone(), stdout, stderr }, &[])
                        .await;
                    (machine, session)
                }
            };
            let end = tokio::select! {
                end = self.drain(run, &mut session) => end,
                error = self.supervise(&machine) => Err(error),
            };
            run.held_back.store(false, Relaxed);
            match end {
                Ok(exit) => return Ok((exit, machine, session)),
                Err(error) if error.code() != Code::SandboxFailed => return Err(error),
                Err(_) if machine.link.is_closed() => breaks = 0,
                Err(error) if breaks == MAX_BREAKS => return Err(error),
                Err(_) => {
                    breaks += 1;
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// Waits until the sandbox runs and is set up, without waking it.
    async fn running_machine(&self) -> Result<Arc<Machine>> {
        let mut changed = self.changed.subscribe();
        loop {
            let life = self.life.read().await;
            let machine = self.machine().filter(|machine| !machine.link.is_closed());
            if let (SandboxState::Running, Some(machine)) = (self.status()?, machine) {
                return Ok(machine);
            }
            drop(life);
            changed.changed().await.map_err(|_| self.gone())?;
        }
    }

    async fn drain(&self, run: &Run, session: &mut Session) -> Result<Exit> {
        let mut unacknowledged = 0;
        loop {
            let (index, offset, body) = match session.receive_eventually().await? {
                (Reply::Output { stream, offset }, body) => {
                    (usize::from(stream == Stream::Stderr), offset, body)
                }
                (Reply::Exited(exit), _) => return Ok(exit),
                _ => return Err(Session::unexpected()),
            };
            let spool = &run.spools[index];
            let repeated = spool.extent().length.checked_sub(offset);
            let repeated =
                repeated.ok_or_else(|| Error::internal("the guest skipped some output"))?;
            let new = body.get(repeated.try_into().unwrap_or(usize::MAX)..).unwrap_or_default();

            spool.plan(new.len() as u64, &self.output);
            let lost = spool.extent().lost(new.len() as u64);
            run.held_back.store(true, Relaxed);
            if !lost.is_empty() {
                let readers = run.readers.lock().clone();
                for mut reader in readers {
                    let _ = reader.wait_for(|reached| reached[index] >= lost.end).await;
                }
            }
            // While the host's disk is full, the command waits, and loses nothing.
            while let Err(error) = spool.append(new, &self.output) {
                tracing::debug!(sandbox = self.id, %error, "cannot store output");
                sleep(RETRY).await;
            }
            run.held_back.store(false, Relaxed);
            run.grown.send_replace(());

            unacknowledged += body.len();
            if unacknowledged >= ACK_BYTES || session.is_quiet_for(ACK_DELAY).await {
                let [stdout, stderr] = run.lengths();
                session.send(&Request::Ack { stdout, stderr }, &[]).await?;
                unacknowledged = 0;
            }
        }
    }

    /// Returns once the guest has stopped answering.
    async fn supervise(&self, machine: &Machine) -> Error {
        loop {
            sleep(machine.patience()).await;
            let _life = self.life.read().await;
            if self.status().ok() == Some(SandboxState::Running)
                && let Err(error) = machine.await_agent().await
            {
                return error;
            }
        }
    }

    /// Returns once the guest has let the command's time-out or a `KILL` pass unseen.
    async fn overdue(&self, run: &Run) -> Error {
        let timeout = run.record.lock().timeout_seconds.map(Duration::from_secs);
        let time_out = async {
            match timeout {
                Some(timeout) => self.let_run(timeout, || true).await,
                None => std::future::pending().await,
            }
        };
        let timed_out = run.killed.run_until_cancelled(time_out).await.is_some();
        self.let_run(GRACE, || !run.held_back.load(Relaxed)).await;
        run.record.lock().info.timed_out = timed_out;
        let cause = if timed_out { "its time ran out" } else { "it was sent KILL" };
        Error::internal(format!(
            "{cause}, and the guest did not report its end within {} s, so it may still run; \
             roll the sandbox back or delete it",
            GRACE.as_secs()
        ))
    }

    /// Waits until the sandbox has run for this long while `counts` held. A stall of the host, a
    /// pause or a snapshot only makes the wait longer.
    async fn let_run(&self, mut time: Duration, counts: impl Fn() -> bool) {
        while !time.is_zero() {
            sleep(TICK).await;
            let is_running = || self.status().ok() == Some(SandboxState::Running);
            if self.life.try_read().is_ok() && is_running() && counts() {
                time = time.saturating_sub(TICK);
            }
        }
    }

    /// Gives the command more input, waiting for as long as it takes to read it.
    pub(super) async fn feed(self: &Arc<Self>, run: &Run, bytes: &[u8], close: bool) -> Result<()> {
        let feeding = async {
            let mut offset = run.input.lock().await;
            drop(self.awake().await?);
            let mut rest = Some(bytes);
            while let Some(bytes) = rest {
                let (chunk, after) = bytes.split_at(bytes.len().min(CHUNK));
                rest = (!after.is_empty()).then_some(after);
                let close = close && rest.is_none();
                let input = Request::Input { id: run.id.clone(), offset: *offset, close };
                *offset += chunk.len() as u64;
                self.deliver_input(&input, chunk).await?;
            }
            Ok(())
        };
        let ended = async {
            run.ended.cancelled().await;
            // The agent's word that it took the input may come after the end that the input caused.
            if run.record.lock().info.exit_code.is_some() {
                sleep(GRACE).await;
            }
        };
        tokio::select! {
            fed = feeding => fed.map_err(or_ended),
            () = ended => Err(has_ended()),
        }
    }

    /// Repeats the request after a suspend. Its offset keeps the agent from taking it twice.
    async fn deliver_input(&self, input: &Request, chunk: &[u8]) -> Result<()> {
        loop {
            let machine = self.running_machine().await?;
            let mut session = machine.session()?;
            let sent = session.send(input, chunk).await;
            match async {
                sent?;
                session.receive_eventually().await
            }
            .await
            {
                Err(_) if machine.link.is_closed() => {}
                Err(error) => return Err(error),
                Ok(_) => {
                    machine.keep(session);
                    return Ok(());
                }
            }
        }
    }
}
