//! Carries a command's output and its end across whatever happens to its machine.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use caisson_agent_protocol::{Exit, Reply, Request, Stream};
use caisson_journal::{Ending, Run};
use caisson_machine::Session;
use caisson_model::{Code, Error, Result};
use tokio::time::sleep;

use super::live::LiveSandbox;
use super::phase::View;
use super::table::{Op, Stage, Verdict};
use crate::vm::Vm;

/// The pause before a broken connection, or a failed write to the host's disk, is tried again.
const RETRY: Duration = Duration::from_millis(200);
/// How often one machine may break a command's connection before the command counts as lost.
const MAX_BREAKS: u32 = 20;
/// Each acknowledgement interrupts the guest, so one waits for this much output or this much quiet.
const ACK_BYTES: usize = 16 << 10;
const ACK_DELAY: Duration = Duration::from_millis(100);
/// How long past its time-out or a `KILL` the guest has to report a command's end.
pub const GRACE: Duration = Duration::from_secs(10);
/// The unit in which that time is counted.
const TICK: Duration = Duration::from_millis(500);

/// Stores the command's output and its end, in the background. `first` is a connection on which
/// `Follow` has been sent.
pub fn follow(sandbox: &Arc<LiveSandbox>, run: Arc<Run>, first: Option<(Arc<Vm>, Session)>) {
    let (sandbox, using, ended) = (sandbox.clone(), sandbox.users.count(), run.ended.clone());
    let until_gone = sandbox.ended.clone().run_until_cancelled_owned(async move {
        let end = tokio::select! {
            end = await_exit(&sandbox, &run, first) => end.map_err(Ending::lost),
            ending = overdue(&sandbox, &run) => Err(ending),
        };
        // A delete gives the command up itself, and after a shutdown the next daemon follows it.
        if sandbox.ended.is_cancelled() {
            return;
        }
        sandbox.close_grant(&run.id).await;
        sandbox.settle().await;
        let (exit, vm, mut session) = match end {
            Ok(end) => end,
            Err(ending) => return sandbox.lose(&run, ending).await,
        };
        let ending = Ending {
            exit_code: Some(exit.code),
            signal: exit.signal,
            timed_out: exit.timed_out,
            oom_killed: exit.oom_killed,
            out_of_processes: exit.out_of_processes,
            disk_full: exit.disk_full,
            left_processes: exit.left_processes,
            cpu_us: exit.cpu_us,
            peak_memory_bytes: exit.peak_memory_bytes,
            error: None,
        };
        // While the host's disk is full, the agent keeps the end, and the caller waits.
        loop {
            match sandbox.journal.store_end(&run, &ending).await {
                Ok(None) => break,
                Ok(Some(event)) => {
                    break sandbox.resources.command_ended(sandbox.subject(), &run, &event);
                }
                Err(error) => {
                    tracing::debug!(sandbox = %sandbox.id, %error, "a command's end waits")
                }
            }
            sleep(RETRY).await;
        }
        // Hand the connection on before the caller can ask for one.
        if session.send(&Request::Forget, &[]).await.is_ok() {
            vm.keep(session);
        }
        drop(using);
        sandbox.journal.announce_end(&run);
    });
    tokio::spawn(ended.run_until_cancelled_owned(until_gone));
}

async fn await_exit(
    sandbox: &LiveSandbox,
    run: &Run,
    mut first: Option<(Arc<Vm>, Session)>,
) -> Result<(Exit, Arc<Vm>, Session)> {
    let (mut breaks, mut jobs_begun) = (0, sandbox.view().jobs_begun);
    loop {
        let (vm, mut session) = match first.take() {
            Some(first) => first,
            None => {
                let vm;
                (vm, jobs_begun) = running_vm(sandbox).await?;
                let (mut session, [stdout, stderr]) = (vm.session()?, run.lengths());
                let follow = Request::Follow { id: run.id.to_string(), stdout, stderr };
                // If this fails, so does the read that follows.
                let _ = session.send(&follow, &[]).await;
                (vm, session)
            }
        };
        // An append is never given up halfway, or the same bytes could be added twice.
        let end = tokio::select! {
            end = drain(sandbox, run, &mut session) => end,
            never = supervise(sandbox, &vm) => match never {},
        };
        match end {
            Ok(exit) => return Ok((exit, vm, session)),
            Err(error) if ![Code::SandboxFailed, Code::DiskFull].contains(&error.code()) => {
                return Err(error);
            }
            Err(_) if vm.is_stopped() || sandbox.view().jobs_begun != jobs_begun => breaks = 0,
            Err(error) if breaks == MAX_BREAKS => return Err(error),
            Err(error) => {
                breaks += u32::from(error.code() == Code::SandboxFailed);
                sleep(RETRY).await;
            }
        }
    }
}

/// Waits until the sandbox runs and is set up, without waking it. Also gives its count of jobs.
pub async fn running_vm(sandbox: &LiveSandbox) -> Result<(Arc<Vm>, u64)> {
    let running = |view: &View| {
        let vm = view.phase.vm().filter(|vm| view.stage() == Stage::Running && !vm.is_stopped())?;
        Some((vm.clone(), view.jobs_begun))
    };
    let mut views = sandbox.view.clone();
    loop {
        if let Some(found) = running(&views.borrow_and_update()) {
            return Ok(found);
        }
        views.changed().await.map_err(|_| sandbox.why_ended())?;
    }
}

async fn drain(sandbox: &LiveSandbox, run: &Run, session: &mut Session) -> Result<Exit> {
    let mut unacknowledged = 0;
    loop {
        let (index, offset, mut body) = match session.receive_eventually().await? {
            (Reply::Output { stream, offset }, body) => {
                (usize::from(stream == Stream::Stderr), offset, body)
            }
            (Reply::Exited(exit), _) => return Ok(exit),
            _ => return Err(Session::unexpected()),
        };
        let repeated = run.lengths()[index].checked_sub(offset);
        let repeated = repeated.ok_or_else(|| Error::internal("the guest skipped some output"))?;
        unacknowledged += body.len();
        body.drain(..body.len().min(repeated.try_into().unwrap_or(usize::MAX)));
        sandbox.journal.append(run, index, body).await?;

        if unacknowledged >= ACK_BYTES || session.is_quiet_for(ACK_DELAY).await {
            let [stdout, stderr] = run.lengths();
            session.send(&Request::Ack { stdout, stderr }, &[]).await?;
            unacknowledged = 0;
        }
    }
}

/// Marks the guest as failed if it stops answering, which ends the command's connection.
async fn supervise(sandbox: &LiveSandbox, vm: &Vm) -> std::convert::Infallible {
    loop {
        sleep(vm.timeout()).await;
        if let Ok(granted) = sandbox.request(Op::Probe, None).await
            && granted.verdict == Verdict::Go
        {
            let _ = vm.await_agent().await;
        }
    }
}

/// Returns once the guest has let the command's time-out or a `KILL` pass unseen.
async fn overdue(sandbox: &LiveSandbox, run: &Run) -> Ending {
    let time_out = async {
        match run.record().timeout_seconds {
            Some(seconds) => let_run(sandbox, Duration::from_secs(seconds), || true).await,
            None => std::future::pending().await,
        }
    };
    let timed_out = run.killed.run_until_cancelled(time_out).await.is_some();
    let_run(sandbox, GRACE, || !run.held_back.load(Relaxed)).await;
    let cause = if timed_out { "its time ran out" } else { "it was sent KILL" };
    let why = format!(
        "{cause}, and the guest did not report its end within {} s, so it may still run; roll the \
         sandbox back or delete it",
        GRACE.as_secs()
    );
    Ending { timed_out, ..Ending::lost(why) }
}

/// Waits until the sandbox has run for this long while `counts` held. A stall of the host, a pause
/// or a snapshot only makes the wait longer.
async fn let_run(sandbox: &LiveSandbox, mut time: Duration, counts: impl Fn() -> bool) {
    while !time.is_zero() {
        sleep(TICK).await;
        if sandbox.view.borrow().stage() == Stage::Running && counts() {
            time = time.saturating_sub(TICK);
        }
    }
}
