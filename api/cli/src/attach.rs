//! Runs a command as if it were local: its streams, signals and status are this process's.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use caisson_client::{self as client, Adviser, Client};
use caisson_model::wire::Piece;
use caisson_model::{Code, CommandInfo, CommandState, Error, NewCommand, Result};
use futures_util::TryStreamExt;
use http::{Method, Request};
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::denials::Denials;
use crate::host::Host;
use crate::reconnect::Reconnecting;
use crate::signals::{Signals, killed_by};
use crate::stdin::{Input, read_stdin};
use crate::{print, terminal};

/// How long one request waits for a command's end.
const WAIT_SECONDS: u64 = 30;

/// The way to one command.
pub(crate) struct Attachment<'a> {
    pub daemon: Reconnecting<'a>,
    /// The sandbox's route.
    pub sandbox: String,
    pub adviser: Adviser,
    pub input: Input,
}

impl Attachment<'_> {
    pub async fn start(&self, mut new: NewCommand) -> Result<CommandInfo> {
        new.background = true;
        if new.terminal.is_some() {
            let term = std::env::var("TERM").unwrap_or_else(|_| "xterm".into());
            new.env.entry("TERM".into()).or_insert(term);
        }
        self.daemon.client().post(&format!("{}/commands", self.sandbox), &new).await
    }

    pub async fn run(&self, new: NewCommand, signals: Signals) -> Result<u8> {
        self.join(&self.start(new).await?, signals).await
    }

    pub async fn join(&self, command: &CommandInfo, signals: Signals) -> Result<u8> {
        let (daemon, route) = (&self.daemon, &self.route(command));
        let denials = Denials::new(&self.sandbox, &command.id, &self.adviser);
        let follow = async {
            let _ = daemon.call(async |client| denials.follow(client).await).await;
            std::future::pending().await
        };
        let carry = async {
            if command.terminal {
                terminal::carry(daemon, route, self.input).await?;
                return daemon.call(async |client| client.get(route).await).await.map(Some);
            }
            tokio::select! {
                ended = show_output(daemon, route) => ended,
                never = self.pass_input(route) => never,
            }
        };
        let ended = tokio::select! {
            ended = self.passing_signals(route, signals, carry) => ended?,
            never = follow => never,
        };
        match ended {
            Ok(info) => {
                daemon.call(async |client| denials.catch_up(client).await).await?;
                explain(&info);
                status(&info)
            }
            Err(signal) => Ok(killed_by(signal)),
        }
    }

    /// Like [`Self::run`], but prints the command's result in place of its output.
    pub async fn report(&self, host: &Host, new: NewCommand, signals: Signals) -> Result<u8> {
        let route = &self.route(&self.start(new).await?);
        let wait = self.daemon.call(async |client| {
            loop {
                let info: CommandInfo = client.get(&format!("{route}?wait={WAIT_SECONDS}")).await?;
                if info.state != CommandState::Running {
                    return Ok(Some(info));
                }
            }
        });
        let carry = async {
            tokio::select! {
                ended = wait => ended,
                never = self.pass_input(route) => never,
            }
        };
        match self.passing_signals(route, signals, carry).await? {
            Ok(info) => host.show(&info, |_| {}).and_then(|()| status(&info)),
            Err(signal) => Ok(killed_by(signal)),
        }
    }

    pub fn route(&self, command: &CommandInfo) -> String {
        format!("{}/commands/{}", self.sandbox, command.id)
    }

    /// Gives the command's end, or the signal at which this process gave up on it.
    async fn passing_signals(
        &self,
        route: &str,
        mut signals: Signals,
        carry: impl Future<Output = Result<Option<CommandInfo>>>,
    ) -> Result<Result<CommandInfo, Signal>> {
        let send = async |signal: Signal| {
            let body = json!({ "signal": signal.as_raw() });
            let _ =
                self.daemon.client().tell(Method::POST, &format!("{route}/signal"), &body).await;
        };
        // A command that another process started is only left.
        let is_own = self.input != Input::Shared;
        let interrupted = async {
            if is_own {
                // The first is the command's to handle. The second means that it did not.
                send(signals.next().await).await;
            }
            signals.next().await
        };
        let ended = tokio::select! {
            ended = carry => ended?.ok_or(Signal::PIPE),
            signal = interrupted => Err(signal),
        };
        if ended.is_err() && is_own {
            send(Signal::KILL).await;
        }
        Ok(ended)
    }

    async fn pass_input<T>(&self, route: &str) -> T {
        let (mut pieces, mut sent) = ((self.input != Input::Nothing).then(read_stdin), 0);
        while let Some(pieces) = &mut pieces
            && let Some(piece) = pieces.recv().await
        {
            let written = if self.input == Input::Shared {
                self.daemon
                    .client()
                    .send(Method::POST, &format!("{route}/stdin"), piece.clone())
                    .await
            } else {
                let route = format!("{route}/stdin?offset={sent}");
                self.daemon
                    .call(async |client| client.send(Method::POST, &route, piece.clone()).await)
                    .await
            };
            // A command may rightly close its input, or end, before it has read it all.
            if written.is_err() {
                break;
            }
            sent += piece.len();
        }
        if self.input != Input::Shared {
            let _ = self.close_input(route).await;
        }
        std::future::pending().await
    }

    pub async fn close_input(&self, route: &str) -> Result<()> {
        let route = format!("{route}/stdin?close=true");
        self.daemon.call(async |client| client.send(Method::POST, &route, ()).await.map(drop)).await
    }
}

fn status(info: &CommandInfo) -> Result<u8> {
    let why = info.error.as_deref().unwrap_or("its end was not seen");
    let code = info
        .exit_code
        .ok_or_else(|| Error::new(Code::SandboxFailed, format!("the command is lost: {why}")))?;
    Ok(u8::try_from(code).unwrap_or(u8::MAX))
}

/// Says what a status alone does not.
fn explain(info: &CommandInfo) {
    for (happened, text) in [
        (info.timed_out, "the command's time ran out"),
        (info.oom_killed, "the guest ran out of memory; give it more with --memory-mib"),
        (info.out_of_processes, "the guest ran out of processes"),
        (info.disk_full, "the guest's disk is full; give it more with --disk-mib"),
    ] {
        if happened {
            print::aside(&format!("caisson: {text}"));
        }
    }
}

/// Gives the command's end, or nothing if our own stdout or stderr was closed first.
pub(crate) async fn show_output(
    daemon: &Reconnecting<'_>,
    route: &str,
) -> Result<Option<CommandInfo>> {
    let mut reached = [0, 0];
    daemon.call(async |client| show_output_from(client, route, &mut reached).await).await
}

async fn show_output_from(
    client: &Client,
    route: &str,
    reached: &mut [u64; 2],
) -> Result<Option<CommandInfo>> {
    let request =
        Request::builder().header("last-event-id", format!("{}:{}", reached[0], reached[1]));
    let mut events =
        client.events_of(request, &format!("{route}/events?encoding=base64"), ()).await?;
    let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
    while let Some(event) = events.try_next().await? {
        let (out, reached): (&mut (dyn AsyncWrite + Unpin), _) = match event.name.as_str() {
            "stdout" => (&mut stdout, &mut reached[0]),
            "stderr" => (&mut stderr, &mut reached[1]),
            "exit" => return Ok(Some(serde_json::from_str(&event.data)?)),
            _ => continue,
        };
        let piece: Piece = serde_json::from_str(&event.data)?;
        let bytes = BASE64_STANDARD.decode(piece.data).map_err(Error::internal)?;
        if piece.offset > *reached {
            let (gone, name) = (piece.offset - *reached, &event.name);
            print::aside(&format!(
                "caisson: {gone} bytes of {name} passed limits.output_mib, and are gone"
            ));
        }
        *reached = piece.offset + bytes.len() as u64;
        match out.write_all(&bytes).await.and(out.flush().await) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(None),
            written => {
                written.map_err(|error| Error::internal(error).during("cannot write the output"))?
            }
        }
    }
    Err(client::broken("it ended before the command did"))
}
