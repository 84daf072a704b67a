//! The handle to a command.

use bytes::Bytes;
use caisson_model::{CommandInfo, Output, Result};
use futures_util::stream::BoxStream;

/// A command in a sandbox. Dropping this does not end it.
#[derive(Debug, Clone)]
pub struct Command(pub(crate) caisson_service::Command);

impl Command {
    /// Waits until it has ended. This does not wake a sandbox that is suspended.
    pub async fn wait(&self) -> Result<CommandInfo> {
        self.0.wait().await
    }

    /// Its output as it comes, until it has ended. The command waits for a reader that falls too
    /// far behind, as it would for a pipe.
    pub async fn output(&self) -> Result<BoxStream<'static, Result<Output>>> {
        self.0.output(0, 0).await
    }

    /// Gives more input to a command that was started with `background`.
    pub async fn write(&self, bytes: impl Into<Bytes>) -> Result<()> {
        self.0.write(bytes).await
    }

    /// Ends its input.
    pub async fn close_stdin(&self) -> Result<()> {
        self.0.close_stdin().await
    }

    /// Sends a signal, by its Linux number, to its process group. SIGKILL ends every descendant.
    pub async fn signal(&self, signal: i32) -> Result<()> {
        self.0.signal(signal).await
    }
}
