//! Puts each request that waits to the person at the terminal, one at a time.

use std::collections::VecDeque;
use std::fs::File;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use caisson_client::{Client, Sent, broken, escape};
use caisson_model::{
    Approval, ApprovalAnswer, ApprovalScope, Code, Decision, Error, NewSandbox, Result,
};
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use http::Method;
use rustix::process::{Signal, getpid, kill_process};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::prompt::{self, Reply};
use crate::print;
use crate::signals::Signals;

/// The time between two questions, in which output is shown and signals are passed on.
const PAUSE: Duration = Duration::from_millis(200);

/// The terminal, if there is something to ask.
pub(crate) struct Prompter(Option<Arc<File>>);

/// The requests that wait, oldest first.
struct Queue {
    events: BoxStream<'static, Result<Sent>>,
    waiting: VecDeque<Approval>,
}

impl Prompter {
    /// For `run`, whose sandbox no other process can answer for.
    pub fn for_run(new: &NewSandbox, must_ask: bool) -> Result<Self> {
        // Without a policy of its own, it has the snapshot's.
        let asks = new.policy.as_ref().map(|policy| policy.allow.iter().any(|rule| rule.ask));
        match (asks.unwrap_or(new.snapshot.is_some()), Self::open()) {
            (false, _) => Ok(Self(None)),
            (true, Err(_)) if !must_ask => {
                if asks.is_some() {
                    print::aside(
                        "caisson: there is no terminal to ask on, so rules with `ask` will deny",
                    );
                }
                Ok(Self(None))
            }
            (true, opened) => opened,
        }
    }

    /// `caisson approval watch`.
    pub async fn watch(client: &Client, route: &str) -> Result<()> {
        let (prompter, mut signals) = (Self::open()?, Signals::listen()?);
        print::aside("waiting for requests; Ctrl-C ends this");
        let interrupted = async {
            signals.next().await;
            Ok(())
        };
        prompter.prompt_beside(client, route, interrupted).await
    }

    /// Runs `attached`, which carries a command's streams, and holds it during each question.
    pub async fn beside<T>(
        &self,
        client: &Client,
        sandbox_id: &str,
        attached: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.prompt_beside(client, &format!("/approvals?sandbox_id={sandbox_id}"), attached).await
    }

    fn open() -> Result<Self> {
        let tty = File::options().read(true).write(true).open("/dev/tty").map_err(|error| {
            Error::invalid(format!(
                "there is no terminal to ask on ({error}); with a daemon, answer through \
                 `caisson approval allow` or the API"
            ))
        })?;
        Ok(Self(Some(Arc::new(tty))))
    }

    async fn prompt_beside<T>(
        &self,
        client: &Client,
        route: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(tty) = &self.0 else { return work.await };
        let mut queue = Queue { events: client.events(route).await?, waiting: VecDeque::new() };
        let (mut work, mut next) = (pin!(work), Instant::now());
        loop {
            tokio::select! {
                ended = &mut work => return ended,
                read = queue.read() => read?,
                () = sleep_until(next), if !queue.waiting.is_empty() => {
                    ask_first(client, tty, &mut queue).await?;
                    next = Instant::now() + PAUSE;
                }
            }
        }
    }
}

impl Queue {
    /// Takes in one event.
    async fn read(&mut self) -> Result<()> {
        let sent = self.events.try_next().await?.ok_or_else(|| broken("it has stopped"))?;
        if sent.name.is_empty() {
            self.waiting.push_back(serde_json::from_str(&sent.data)?);
        } else if sent.name == "ended" {
            let ended: serde_json::Value = serde_json::from_str(&sent.data)?;
            self.waiting.retain(|it| ended["id"] != *it.id);
        }
        Ok(())
    }

    async fn until_ended(&mut self, id: &str) -> Result<()> {
        while self.waiting.iter().any(|it| *it.id == *id) {
            self.read().await?;
        }
        Ok(())
    }
}

async fn ask_first(client: &Client, tty: &Arc<File>, queue: &mut Queue) -> Result<()> {
    let Some(approval) = queue.waiting.front().cloned() else { return Ok(()) };
    let (id, closed, mut signals) =
        (approval.id.clone(), CancellationToken::new(), Signals::listen()?);
    let (tty, is_closed) = (tty.clone(), closed.clone());
    let mut asking = tokio::task::spawn_blocking(move || prompt::ask(&tty, &approval, &is_closed));
    let (reply, followed) = tokio::select! {
        reply = &mut asking => (Some(reply), Ok(())),
        followed = queue.until_ended(&id) => (None, followed),
        // Whoever else listens for it hears it too.
        _ = signals.next() => (None, Ok(())),
    };
    closed.cancel();
    let reply = match reply {
        Some(reply) => reply,
        None => asking.await,
    };
    followed?;
    let answer = match reply?.map_err(|error| Error::internal(error).during("cannot ask"))? {
        Reply::Answer(answer) => answer,
        Reply::Interrupt => {
            kill_process(getpid(), Signal::INT).map_err(Error::internal)?;
            ApprovalAnswer { decision: Decision::Deny, scope: ApprovalScope::Once }
        }
        Reply::None => return Ok(()),
    };
    match client.tell(Method::POST, &format!("/approvals/{}", escape(&id)), &answer).await {
        // It is asked again, for another answer.
        Err(error) if matches!(error.code(), Code::Conflict | Code::LimitReached) => {
            print::error(&error);
            return Ok(());
        }
        Err(error) if error.code() == Code::NotFound => print::aside("caisson: it waits no longer"),
        told => told?,
    }
    queue.waiting.retain(|it| it.id != id);
    Ok(())
}
