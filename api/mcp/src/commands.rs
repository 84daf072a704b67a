//! The tools that run things: `run` and `code`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use caisson_client::escape;
use caisson_model::{
    Code, CodeResult, CommandInfo, CommandState, Display, Error, NewCode, NewCommand, Result,
};
use http::Method;
use serde_json::{Value, json};

use crate::arguments::{Run, RunCode};
use crate::outcome::{Image, MAX_IMAGE, MAX_IMAGES, MAX_TEXT, Outcome, image_type, without_middle};
use crate::target::Target;

/// How long one request waits for a command's end. A proxy may cut a longer silence.
const WAIT_SECONDS: u64 = 30;
/// The forms of a display that a model reads. Of a table's others, it would learn nothing more.
const TEXT_TYPES: [&str; 5] =
    ["text/plain", "text/markdown", "text/html", "text/latex", "application/json"];

pub(crate) async fn run(target: &Target<'_>, run: Run) -> Result<Value> {
    let (Run { command, cwd, env, stdin, timeout_seconds }, client) = (run, target.client);
    let new = NewCommand {
        shell: Some(command),
        cwd: match cwd {
            Some(cwd) => Some(target.absolute(&cwd).await?),
            None => target.defaults.cwd.clone(),
        },
        user: target.defaults.user.clone(),
        env,
        // In the background, an input that is not given would stay open.
        stdin: Some(stdin.unwrap_or_default()),
        background: true,
        timeout_seconds: timeout_seconds.or(Some(target.defaults.timeout_seconds)),
        tool_call_id: Some(target.tool_call_id.clone()),
        ..NewCommand::default()
    };
    let started: CommandInfo = client.post(&target.route("/commands"), &new).await?;
    let route = target.route(&format!("/commands/{}", escape(&started.id)));
    let wait = async {
        loop {
            let info: CommandInfo = client.get(&format!("{route}?wait={WAIT_SECONDS}")).await?;
            if info.state != CommandState::Running {
                return Ok(info);
            }
        }
    };
    let ended = target.unless_cancelled(wait).await;
    if ended.is_err() {
        // It may have ended by itself meanwhile.
        let _ = client
            .tell(Method::POST, &format!("{route}/signal"), &json!({ "signal": "KILL" }))
            .await;
    }
    let info = ended?;
    if let Some(why) = info.error {
        return Err(Error::new(Code::SandboxFailed, why).during("the command was lost"));
    }
    Ok(json!({
        "exit_code": info.exit_code,
        "stdout": without_middle(&info.stdout),
        "stderr": without_middle(&info.stderr),
        "truncated": info.stdout.len().max(info.stderr.len()) > MAX_TEXT,
        "timed_out": info.timed_out,
        "oom_killed": info.oom_killed,
        "left_processes": info.left_processes,
        "usage": info.usage,
        "denials": target.denials(&info.denials).await,
        "denials_truncated": info.denials_truncated,
        "tool_call_id": info.tool_call_id,
    }))
}

pub(crate) async fn code(target: &Target<'_>, code: RunCode) -> Result<Outcome> {
    let new = NewCode {
        code: code.code,
        language: serde_json::from_value(json!(code.language))?,
        context: code.context,
        timeout_seconds: code.timeout_seconds.or(Some(target.defaults.timeout_seconds)),
        cwd: target.defaults.cwd.clone(),
        user: target.defaults.user.clone(),
        tool_call_id: Some(target.tool_call_id.clone()),
        ..NewCode::default()
    };
    // Hanging up interrupts the code.
    let ran: CodeResult =
        target.unless_cancelled(target.client.post(&target.route("/code"), &new)).await?;
    let mut shown =
        Shown { results: Vec::new(), images: Vec::new(), room: MAX_TEXT, is_cut: ran.truncated };
    ran.results.into_iter().for_each(|display| shown.add(display));
    let error = ran.error.map(|error| {
        let [name, value, traceback] =
            [error.name, error.value, error.traceback].map(|it| without_middle(&it));
        json!({ "name": name, "value": value, "traceback": traceback })
    });
    let value = json!({
        "stdout": without_middle(&ran.stdout),
        "stderr": without_middle(&ran.stderr),
        "results": shown.results,
        "error": error,
        "truncated": shown.is_cut || ran.stdout.len().max(ran.stderr.len()) > MAX_TEXT,
        "denials": target.denials(&ran.denials).await,
    });
    Ok(Outcome { value, images: shown.images })
}

/// As much of some displays as a result holds.
struct Shown {
    results: Vec<Display>,
    images: Vec<Image>,
    room: usize,
    is_cut: bool,
}

impl Shown {
    fn add(&mut self, mut display: Display) {
        let mut kept = Display::new();
        for (media_type, value) in TEXT_TYPES.iter().filter_map(|it| display.remove_entry(*it)) {
            match self.room.checked_sub(media_type.len() + value.to_string().len()) {
                Some(left) => {
                    self.room = left;
                    kept.insert(media_type, value);
                }
                None => self.is_cut = true,
            }
        }
        let decoded = display.iter().filter(|(media_type, _)| media_type.starts_with("image/"));
        let mut decoded =
            decoded.filter_map(|(_, it)| BASE64_STANDARD.decode(it.as_str()?.trim()).ok());
        if let Some((media_type, bytes)) =
            decoded.find_map(|bytes| Some((image_type(&bytes)?, bytes)))
        {
            if bytes.len() <= MAX_IMAGE && self.images.len() < MAX_IMAGES {
                self.images.push(Image { media_type, base64: BASE64_STANDARD.encode(bytes) });
                kept.insert(
                    media_type.into(),
                    format!("image {} of this result", self.images.len()).into(),
                );
            } else {
                self.is_cut = true;
            }
        }
        self.results.extend((!kept.is_empty()).then_some(kept));
    }
}
