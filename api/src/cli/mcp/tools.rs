//! What each tool does to the sandbox.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{TryStreamExt, stream};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::arguments::{Call, Encoding, Read, Run, Write};
use crate::cli::{print, timeline};
use crate::error::{Code, Error, Result};
use crate::model::{Event, NewCommand, NewSnapshot};
use crate::{Caisson, Files, Sandbox, id};

/// The most of a file, or of one output, that a result holds: it has to fit in a model's context.
const MAX_TEXT: usize = 64 << 10;
/// The snapshots that one session may take.
const MAX_SNAPSHOTS: usize = 256;

pub(super) struct Tools {
    /// Empty until the sandbox is up, or has failed to start.
    sandbox: watch::Receiver<Option<Result<Sandbox>>>,
    /// What the server's flags say of every command.
    defaults: NewCommand,
    /// The ids and names of this session's snapshots, oldest first. The data folder's other
    /// snapshots are none of the agent's business.
    snapshots: Mutex<Vec<(String, Option<String>)>>,
}

impl Tools {
    pub fn new(sandbox: watch::Receiver<Option<Result<Sandbox>>>, defaults: NewCommand) -> Self {
        Self { sandbox, defaults, snapshots: Mutex::default() }
    }

    pub async fn call(&self, call: Call, id: String, cancel: &CancellationToken) -> Result<Value> {
        let sandbox = &unless(cancel, self.sandbox()).await?;
        match call {
            Call::Run(run) => self.run(sandbox, run, id, cancel).await,
            Call::Read(part) => unless(cancel, read(self.files(sandbox), part)).await,
            Call::Write(write) => self.write(sandbox, write).await,
            Call::Snapshot(new) => self.snapshot(sandbox, new.name).await,
            Call::Rollback(to) => self.rollback(sandbox, &to.snapshot).await,
        }
    }

    /// Snapshots outlive their sandbox, and nobody else knows of these.
    pub async fn delete_snapshots(&self, caisson: &Caisson) {
        for (id, _) in self.snapshots.lock().await.drain(..) {
            if let Ok(snapshot) = caisson.snapshot(&id) {
                snapshot.delete().await.unwrap_or_else(|error| print::error(&error));
            }
        }
    }

    async fn sandbox(&self) -> Result<Sandbox> {
        let mut sandbox = self.sandbox.clone();
        let made = sandbox.wait_for(Option::is_some).await.ok().and_then(|made| made.clone());
        made.unwrap_or_else(|| Err(Error::new(Code::Unavailable, "the server is stopping")))
            .map_err(|error| error.during("the sandbox could not be started"))
    }

    async fn run(
        &self,
        sandbox: &Sandbox,
        Run { command, cwd, env, stdin, timeout_seconds }: Run,
        id: String,
        cancel: &CancellationToken,
    ) -> Result<Value> {
        let defaults = self.defaults.clone();
        let new = NewCommand {
            shell: Some(command),
            cwd: cwd.or(defaults.cwd),
            env,
            stdin,
            timeout_seconds: timeout_seconds.or(defaults.timeout_seconds),
            tool_call_id: Some(id),
            ..defaults
        };
        let command = sandbox.start(new).await?;
        let ended = unless(cancel, command.wait()).await;
        if ended.is_err() {
            // It may have ended by itself meanwhile.
            let _ = command.signal(Signal::KILL.as_raw()).await;
        }
        let info = ended?;
        if let Some(why) = info.error {
            return Err(Error::new(Code::SandboxFailed, why).during("the command was lost"));
        }
        let denial = |event: &Event| {
            let mut denial = json!(event);
            denial["message"] = timeline::denial(event).into();
            denial
        };
        Ok(json!({
            "exit_code": info.exit_code,
            "stdout": without_middle(&info.stdout),
            "stderr": without_middle(&info.stderr),
            "truncated": info.stdout.len().max(info.stderr.len()) > MAX_TEXT,
            "timed_out": info.timed_out,
            "oom_killed": info.oom_killed,
            "denials": info.denials.iter().map(denial).collect::<Value>(),
            "denials_truncated": info.denials_truncated,
            "tool_call_id": info.tool_call_id,
        }))
    }

    /// The file tools reach no more than the commands do.
    fn files(&self, sandbox: &Sandbox) -> Files {
        sandbox.files(self.defaults.user.as_deref())
    }

    async fn write(&self, sandbox: &Sandbox, write: Write) -> Result<Value> {
        let Write { path, content, encoding } = write;
        let bytes = match encoding {
            Encoding::Text => content.into_bytes(),
            Encoding::Base64 => BASE64_STANDARD
                .decode(content.split_whitespace().collect::<String>())
                .map_err(|error| Error::invalid(error).during("`content` is not base64"))?,
        };
        let written = json!({ "path": path, "bytes": bytes.len() });
        self.files(sandbox)
            .upload(&path, None, stream::iter([Ok(bytes.into())]))
            .await
            .map(|()| written)
    }

    async fn snapshot(&self, sandbox: &Sandbox, name: Option<String>) -> Result<Value> {
        name.iter().try_for_each(|name| id::check_name("a snapshot", name))?;
        let mut taken = self.snapshots.lock().await;
        if taken.len() >= MAX_SNAPSHOTS {
            let message = format!("a session takes at most {MAX_SNAPSHOTS} snapshots");
            return Err(Error::new(Code::LimitReached, message));
        }
        let labels = [("mcp".into(), sandbox.id().into())].into();
        let id = sandbox.snapshot(NewSnapshot { labels, ..NewSnapshot::default() }).await?.id;
        taken.push((id.clone(), name.clone()));
        Ok(json!({ "snapshot": id, "name": name }))
    }

    async fn rollback(&self, sandbox: &Sandbox, key: &str) -> Result<Value> {
        let taken = self.snapshots.lock().await;
        let found = taken.iter().rfind(|(id, name)| id == key || name.as_deref() == Some(key));
        let Some((id, _)) = found else {
            let known: Vec<_> =
                taken.iter().map(|(id, name)| name.as_deref().unwrap_or(id)).collect();
            let message = format!("this session took no snapshot {key:.128?}; it has {known:?}");
            return Err(Error::new(Code::NotFound, message));
        };
        Ok(json!({ "snapshot": id, "tainted": sandbox.rollback(id).await?.tainted }))
    }
}

async fn unless<T>(cancel: &CancellationToken, work: impl Future<Output = Result<T>>) -> Result<T> {
    let done = cancel.run_until_cancelled(work).await;
    done.unwrap_or_else(|| Err(Error::new(Code::Conflict, "the call was cancelled")))
}

async fn read(files: Files, Read { path, offset }: Read) -> Result<Value> {
    let (mut pieces, mut skip, mut bytes) = (files.download(&path).await?, offset, Vec::new());
    while bytes.len() <= MAX_TEXT
        && let Some(piece) = pieces.try_next().await?
    {
        bytes.extend_from_slice(piece.get(skip..).unwrap_or_default());
        skip = skip.saturating_sub(piece.len());
    }
    let more = bytes.len() > MAX_TEXT;
    bytes.truncate(MAX_TEXT);
    if let Err(error) = str::from_utf8(&bytes)
        && more
        && error.error_len().is_none()
    {
        // The cut fell inside a character, which goes with the next part.
        bytes.truncate(error.valid_up_to());
    }
    let next_offset = more.then(|| offset + bytes.len());
    let (content, encoding) = match String::from_utf8(bytes) {
        Ok(text) => (text, Encoding::Text),
        Err(error) => (BASE64_STANDARD.encode(error.as_bytes()), Encoding::Base64),
    };
    Ok(json!({ "content": content, "encoding": encoding, "next_offset": next_offset }))
}

fn without_middle(text: &str) -> String {
    if text.len() <= MAX_TEXT {
        return text.into();
    }
    let head = text.floor_char_boundary(MAX_TEXT / 2);
    let tail = text.ceil_char_boundary(text.len() - MAX_TEXT / 2);
    format!("{}\n[… the middle is cut …]\n{}", &text[..head], &text[tail..])
}
