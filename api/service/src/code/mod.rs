//! Runs code in a guest's contexts. Each call is a command, which runs `rootfs/code/call.py`. So it is
//! traced and measured as any other, and outlasts a suspend.

mod lines;

use caisson_host::sandbox::Helper;
use caisson_model::text::{clip, printable, word};
use caisson_model::{
    Code, CodeError, CodeEvent, CodeResult, CommandId, CommandInfo, ContextInfo, Error, Language,
    NewCode, NewCommand, Result, check_env, check_name, check_seconds,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use self::lines::{Line, Lines};
use crate::command::Command;
use crate::sandbox::Sandbox;

/// In memory, so that no list of changes shows it.
const FOLDER: &str = "/run/caisson/code";
const DEFAULT_TIMEOUT_SECONDS: u64 = 600;
/// What the command gets beyond the code's own time, in which to start its kernel or to end it.
const SPARE_SECONDS: u64 = 600;
const MAX_CODE: usize = 4 << 20;
/// What one result holds of each output, and of displays.
const MAX_TEXT: usize = 1 << 20;
const MAX_DISPLAYS: usize = 64 << 20;

/// Code that runs. Dropping this interrupts it.
pub struct CodeRun {
    command: Command,
    lines: Lines,
    first: Option<CodeEvent>,
    has_ended: bool,
    /// What `finish` gives.
    result: CodeResult,
}

/// What can be done to a context.
#[derive(Debug, Clone, Copy, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ContextAction {
    /// Interrupts its code, if any runs.
    Interrupt,
    /// Ends its kernel, and so its state. The next call starts another.
    Restart,
    Remove,
}

impl Sandbox {
    /// Returns once the code has begun. With `must_exist`, no context is made for it.
    pub async fn start_code(&self, new: NewCode, must_exist: bool) -> Result<CodeRun> {
        let NewCode { code, language, context, timeout_seconds, env, cwd, user, tool_call_id } =
            new;
        check_seconds("timeout_seconds", timeout_seconds)?;
        check_env(&env)?;
        if code.len() > MAX_CODE {
            let message = format!("`code` is over {} MiB; upload data as a file", MAX_CODE >> 20);
            return Err(Error::new(Code::TooLarge, message));
        }
        let is_plain = |it: char| it.is_ascii_alphanumeric() || it == '_';
        let is_odd =
            |name: &&String| !name.chars().all(is_plain) || name.starts_with(char::is_numeric);
        if let Some(name) = env.keys().find(is_odd) {
            return Err(Error::invalid(format!(
                "{name:.64?} in `env` is no name that a shell takes"
            )));
        }
        let context = context.unwrap_or_else(|| word(&language.unwrap_or_default()));
        // A context that is named for a language runs that one.
        let language = language.or(serde_json::from_value(context.as_str().into()).ok());
        let seconds = timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        let line = format!("code in {context}: {code}");
        let mut request = self.definition("run", &context, language, [cwd, user])?;
        (request["code"], request["env"]) = (code.into(), json!(env));
        (request["timeout_seconds"], request["must_exist"]) = (seconds.into(), must_exist.into());
        // It may wait as long for an earlier call.
        let (command, lines) = self.call_helper(request, line, 2 * seconds, tool_call_id).await?;
        let result = CodeResult { command_id: command.id().clone(), ..CodeResult::default() };
        let mut run = CodeRun { command, lines, first: None, has_ended: false, result };
        match run.lines.first(&run.command).await? {
            Line::Event(started @ CodeEvent::Started { .. }, _) => run.first = Some(started),
            _ => return Err(lines::senseless()),
        }
        Ok(run)
    }

    pub async fn contexts(&self) -> Result<Vec<ContextInfo>> {
        self.ask_helper(json!({ "action": "list" }), "list of contexts".into()).await
    }

    /// Makes a context, whose kernel starts with its first code.
    pub async fn create_context(
        &self,
        name: &str,
        language: Language,
        [cwd, user]: [Option<String>; 2],
    ) -> Result<ContextInfo> {
        let request = self.definition("create", name, Some(language), [cwd, user])?;
        self.ask_helper(request, format!("create context {name}"))
            .await?
            .pop()
            .ok_or_else(lines::senseless)
    }

    pub async fn change_context(&self, name: &str, action: ContextAction) -> Result<()> {
        check_name("a context", name)?;
        let request = json!({ "action": action, "context": name, "must_exist": true });
        self.ask_helper(request, format!("{} context {name}", word(&action))).await.map(drop)
    }

    fn definition(
        &self,
        action: &str,
        context: &str,
        language: Option<Language>,
        [cwd, user]: [Option<String>; 2],
    ) -> Result<Value> {
        check_name("a context", context)?;
        let settings = &self.record()?.settings;
        Ok(json!({
            "action": action,
            "context": context,
            "must_exist": false,
            "language": language,
            "cwd": cwd.or(settings.cwd.clone()),
            "user": user.or(settings.user.clone()),
        }))
    }

    async fn ask_helper(&self, request: Value, line: String) -> Result<Vec<ContextInfo>> {
        let (command, mut lines) = self.call_helper(request, line, 0, None).await?;
        match lines.first(&command).await? {
            Line::Contexts(contexts) => Ok(contexts),
            _ => Err(lines::senseless()),
        }
    }

    async fn call_helper(
        &self,
        request: Value,
        line: String,
        seconds: u64,
        tool_call_id: Option<String>,
    ) -> Result<(Command, Lines)> {
        let new = NewCommand {
            user: Some("0".into()),
            cwd: Some("/".into()),
            stdin: Some(request.to_string()),
            timeout_seconds: Some(seconds + SPARE_SECONDS),
            tool_call_id,
            ..NewCommand::argv(["python3", "-I", &format!("{FOLDER}/call.py")])
        };
        let files = caisson_assets::CODE_FILES
            .map(|(name, text)| (format!("{FOLDER}/{name}"), text.into()));
        let command =
            self.start_with(new, Helper { files: files.into(), line: Some(line) }).await?;
        let lines = Lines::of(&command).await?;
        Ok((command, lines))
    }
}

impl CodeRun {
    pub fn command_id(&self) -> &CommandId {
        self.command.id()
    }

    /// The next thing that happens, until the code has ended.
    pub async fn next(&mut self) -> Result<Option<CodeEvent>> {
        Ok(self.next_weighed().await?.map(|(event, _)| event))
    }

    /// How it ended, with the output and the displays that `next` has not given.
    pub async fn finish(mut self) -> Result<CodeResult> {
        let mut room = MAX_DISPLAYS;
        while let Some((event, weight)) = self.next_weighed().await? {
            let result = &mut self.result;
            let fits = match event {
                CodeEvent::Stdout { data } => append(&mut result.stdout, &data),
                CodeEvent::Stderr { data } => append(&mut result.stderr, &data),
                CodeEvent::Result { data, .. } if weight <= room => {
                    room -= weight;
                    result.results.push(data);
                    true
                }
                CodeEvent::Result { .. } => false,
                CodeEvent::Started { .. } | CodeEvent::Error(_) => true,
            };
            result.truncated |= !fits;
        }
        Ok(std::mem::take(&mut self.result))
    }

    async fn next_weighed(&mut self) -> Result<Option<(CodeEvent, usize)>> {
        if let Some(first) = self.first.take() {
            return Ok(Some((first, 0)));
        }
        while !self.has_ended {
            let (event, weight) = match self.lines.next().await? {
                Some(Line::Event(event, weight)) => (event, weight),
                Some(_) => {
                    self.result.truncated = true;
                    continue;
                }
                None => {
                    let ended = self.command.info().await?;
                    let error = broken_off(&ended).filter(|_| self.result.error.is_none());
                    (self.has_ended, self.result.denials) = (true, ended.denials);
                    let Some(error) = error else { break };
                    (CodeEvent::Error(error), 0)
                }
            };
            if let CodeEvent::Error(error) = &event {
                self.result.error = Some(error.clone());
            }
            return Ok(Some((event, weight)));
        }
        Ok(None)
    }
}

impl Drop for CodeRun {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.has_ended, tokio::runtime::Handle::try_current()) {
            let command = self.command.clone();
            runtime.spawn(async move { command.signal(Signal::INT.as_raw()).await });
        }
    }
}

/// Says whether all of it fitted.
fn append(text: &mut String, more: &str) -> bool {
    let room = more.floor_char_boundary(MAX_TEXT - text.len());
    text.push_str(&more[..room]);
    room == more.len()
}

/// What ended the program that runs the code, if it did not end by itself.
fn broken_off(command: &CommandInfo) -> Option<CodeError> {
    let (name, value) = match (command.exit_code, &command.error) {
        (Some(0), _) => return None,
        _ if command.oom_killed => ("OutOfMemory", "the guest ran out of memory".into()),
        _ if command.timed_out => ("Timeout", "the code did not stop, and was killed".into()),
        (Some(code), _) => ("ContextEnded", format!("the call ended with status {code}")),
        (None, why) => ("ContextEnded", why.clone().unwrap_or_default()),
    };
    let traceback = printable(&clip(command.stderr.clone(), 4096));
    Some(CodeError { name: name.into(), value, traceback })
}
