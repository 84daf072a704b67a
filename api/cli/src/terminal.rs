//! Joins this process's terminal to a command's.

use std::io;

use bytes::Bytes;
use caisson_client::{Client, broken};
use caisson_model::wire::Control;
use caisson_model::{Result, TerminalSize};
use futures_util::{SinkExt, StreamExt};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::Receiver;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::reconnect::Reconnecting;
use crate::stdin::{Input, read_stdin};

/// What a terminal takes for the end of its input.
const END_OF_INPUT: &[u8] = b"\x04";

/// The size of this process's terminal, or the customary one.
pub(crate) fn size() -> TerminalSize {
    let size = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stdin()));
    let size = size.ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map_or(TerminalSize { rows: 24, cols: 80 }, |size| TerminalSize {
        rows: size.ws_row,
        cols: size.ws_col,
    })
}

/// Returns when the command has ended.
pub(crate) async fn carry(daemon: &Reconnecting<'_>, command: &str, input: Input) -> Result<()> {
    let (mut keys, mut shown) = ((input != Input::Nothing).then(read_stdin), 0);
    daemon
        .call(async |client| carry_from(client, command, &mut keys, input, &mut shown).await)
        .await
}

async fn carry_from(
    client: &Client,
    command: &str,
    keys: &mut Option<Receiver<Bytes>>,
    input: Input,
    shown: &mut usize,
) -> Result<()> {
    let mut resized = signal(SignalKind::window_change())?;
    let request = http::Request::builder()
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", generate_key());
    let stream =
        client.upgrade(request, &format!("{command}/terminal?offset={shown}"), "websocket").await?;
    let (mut outgoing, mut incoming) =
        WebSocketStream::from_raw_socket(stream, Role::Client, None).await.split();
    let _raw = keys.as_ref().and_then(|_| Raw::enter());

    let input = async {
        loop {
            let message = tokio::select! {
                Some(typed) = async { Some(keys.as_mut()?.recv().await) } => {
                    keys.take_if(|_| typed.is_none());
                    match typed {
                        None if input == Input::Shared => continue,
                        typed => Message::Binary(typed.unwrap_or(END_OF_INPUT.into())),
                    }
                }
                _ = resized.recv() => {
                    let TerminalSize { rows, cols } = size();
                    Message::text(serde_json::json!(Control::Resize { rows, cols }).to_string())
                }
            };
            // If the socket has closed, the output says why.
            let _ = outgoing.send(message).await;
        }
    };
    let output = async {
        let mut stdout = tokio::io::stdout();
        while let Some(message) = incoming.next().await {
            match message.map_err(broken)? {
                Message::Binary(bytes) => {
                    *shown += bytes.len();
                    stdout.write_all(&bytes).await.and(stdout.flush().await)?
                }
                Message::Text(text)
                    if matches!(serde_json::from_str(&text), Ok(Control::Exit { .. })) =>
                {
                    return Ok(());
                }
                _ => {}
            }
        }
        Err(broken("it ended before the command did"))
    };
    tokio::select! {
        ended = output => ended,
        never = input => never,
    }
}

/// Passes every key on as it is typed, Ctrl-C too, until this is dropped.
struct Raw(Termios);

impl Raw {
    fn enter() -> Option<Self> {
        let before = tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}
