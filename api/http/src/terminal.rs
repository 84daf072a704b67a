//! A terminal over a WebSocket. Binary messages are its bytes; text messages are [`Control`].

use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::Response;
use caisson_model::wire::Control;
use caisson_model::{Error, NewCommand, Result, TerminalSize};
use caisson_service::{Command, Sandbox};
use futures_util::{SinkExt, StreamExt};
use rustix::process::Signal;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::commands::Offset;
use crate::extract::{Found, Params};
use crate::problem::Answer;

const MAX_MESSAGE: usize = 1 << 20;
/// A browser offers this beside its token, since the answer must name one of its subprotocols.
const PROTOCOL: &str = "caisson";

pub(crate) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(open_terminal)).routes(routes!(attach_terminal))
}

type Upgrade = Result<WebSocketUpgrade, WebSocketUpgradeRejection>;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct NewTerminal {
    /// A line to run; a login shell by default.
    shell: Option<String>,
    /// As for a command.
    user: Option<String>,
    /// As for a command.
    cwd: Option<String>,
    /// As for a command.
    tool_call_id: Option<String>,
    /// Its height; 24 by default.
    rows: Option<u16>,
    /// Its width; 80 by default.
    cols: Option<u16>,
}

/// Open a shell on a new terminal, as a WebSocket. Closing it hangs the shell up.
#[utoipa::path(get, path = "/sandboxes/{id}/terminal", params(NewTerminal), responses((status = 101)))]
async fn open_terminal(
    Found(sandbox): Found<Sandbox>,
    Params(new): Params<NewTerminal>,
    upgrade: Upgrade,
) -> Answer<Response> {
    let upgrade = checked(upgrade)?;
    let NewTerminal { shell, user, cwd, tool_call_id, rows, cols } = new;
    let terminal = Some(TerminalSize { rows: rows.unwrap_or(24), cols: cols.unwrap_or(80) });
    let line = shell.map_or_else(NewCommand::login_shell, NewCommand::shell);
    let command = sandbox.start(NewCommand { user, cwd, tool_call_id, terminal, ..line }).await?;
    Ok(upgrade.on_upgrade(async move |socket| {
        let _ = carry(&command, 0, socket).await;
        let _ = command.signal(Signal::HUP.as_raw()).await;
    }))
}

/// Attach to a running command, as a WebSocket. Closing it leaves the command running.
#[utoipa::path(get, path = "/sandboxes/{id}/commands/{cid}/terminal", params(Offset), responses((status = 101)))]
async fn attach_terminal(
    Found(command): Found<Command>,
    Params(from): Params<Offset>,
    upgrade: Upgrade,
) -> Answer<Response> {
    Ok(checked(upgrade)?
        .on_upgrade(async move |socket| drop(carry(&command, from.offset, socket).await)))
}

fn checked(upgrade: Upgrade) -> Result<WebSocketUpgrade> {
    let upgrade =
        upgrade.map_err(|why| Error::invalid(format!("this route is a WebSocket: {why}")))?;
    Ok(upgrade.protocols([PROTOCOL]).max_message_size(MAX_MESSAGE).max_frame_size(MAX_MESSAGE))
}

/// Returns when the command has ended or the client has gone.
async fn carry(command: &Command, offset: u64, socket: WebSocket) -> Result<()> {
    let (mut outgoing, mut incoming) = socket.split();
    let output = async {
        let mut output = command.output(offset, 0).await?;
        while let Some(piece) = output.next().await {
            if piece.as_ref().is_err_and(Error::is_moved) {
                let reason =
                    format!("the sandbox has moved; attach to {} again", command.id()).into();
                let close = CloseFrame { code: close_code::RESTART, reason };
                let _ = outgoing.send(Message::Close(Some(close))).await;
            }
            let piece = piece?;
            outgoing.send(Message::Binary(piece.data)).await.map_err(Error::invalid)?;
        }
        let info = command.summary().await?;
        let exit = Control::Exit {
            command_id: info.id.into(),
            exit_code: info.exit_code,
            error: info.error,
        };
        outgoing
            .send(Message::text(serde_json::to_string(&exit)?))
            .await
            .map_err(Error::invalid)?;
        outgoing.close().await.map_err(Error::invalid)
    };
    let input = async {
        while let Some(Ok(message)) = incoming.next().await {
            // Input fails when the command ends, whose last output must still be sent.
            let _ = match message {
                Message::Binary(bytes) => command.write(bytes).await,
                Message::Text(text) => match serde_json::from_str(&text) {
                    Ok(Control::Resize { rows, cols }) => {
                        command.resize(TerminalSize { rows, cols }).await
                    }
                    _ => command.write(text).await,
                },
                _ => Ok(()),
            };
        }
    };
    tokio::select! {
        ended = output => ended,
        () = input => Ok(()),
    }
}
