//! Runs the program that prints a secret. A guest reads the errors, so they name neither the program
//! nor anything that it printed.

use std::process::Stdio;
use std::time::Duration;

use caisson_model::{SecretCommand, text};
use caisson_tokens::Issued;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use crate::value::{MAX_READ, MAX_VALUE, one_line};

/// A program that is given up ends with all that it started.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // It has no id once it has been waited for.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

pub(crate) async fn run(command: &SecretCommand) -> Result<Issued, String> {
    let (program, arguments) = command.argv.split_first().ok_or("it has no command")?;
    let failed = |error: std::io::Error| format!("its command cannot be run: {error}");
    let mut process = Command::new(program);
    process.args(arguments).env_remove("CAISSON_TOKEN").process_group(0);
    process.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut running = Running(process.spawn().map_err(failed)?);
    let mut printed = Vec::new();
    if let Some(stdout) = running.0.stdout.take() {
        stdout.take(MAX_READ).read_to_end(&mut printed).await.map_err(failed)?;
    }
    let misshapen = || format!("its command did not print one line of 1 to {MAX_VALUE} bytes");
    if printed.len() as u64 == MAX_READ {
        return Err(misshapen());
    }
    let status = running.0.wait().await.map_err(failed)?;
    if !status.success() {
        return Err(format!("its command failed, with {status}"));
    }
    let token = text::decode(&printed).and_then(|text| one_line(&text).map(Into::into));
    let life = command.ttl_seconds.map(Duration::from_secs);
    Ok(Issued { token: token.map_err(|_| misshapen())?, key: None, life })
}
