//! What the agent is told to start, and whether the guest can start it.

use caisson_agent_protocol::{self as agent, Request, Start};
use caisson_catalog::records::{Expanded, SandboxRecord};
use caisson_model::{CommandId, Error, NewCommand, Result, random};

use super::attribution::TAG_MASK;
use super::policy::check_new_policy;

/// Linux's limit on one argument or one `NAME=VALUE`, without its NUL.
const MAX_STRING: usize = (128 << 10) - 1;
/// Linux's limit on them all with their pointers, which is a quarter of the stack's 8 MiB, less
/// room for the agent's own variables.
const MAX_STRINGS: usize = (2 << 20) - (32 << 10);

/// The image's, the policy's, the sandbox's and the command's settings, each over the one before.
pub fn describe(
    record: &SandboxRecord,
    argv: &[String],
    new: &NewCommand,
    granted: Option<&Expanded>,
) -> Result<Start> {
    let argv = new.shell.as_deref().and_then(in_parts).unwrap_or_else(|| argv.into());
    if let Some(granted) = granted {
        let mut widened = record.clone();
        widened.expanded.policy.add_rules(granted.policy.allow.iter().cloned());
        check_new_policy(&widened)?;
    }
    let tools = || [&record.expanded].into_iter().chain(granted);
    let env = [&record.settings.env].into_iter().chain(tools().map(|tools| &tools.env));
    let start = Start {
        id: CommandId::random()?.into(),
        tag: (u64::from_le_bytes(random()?) & TAG_MASK).max(1),
        argv,
        env: env.chain([&record.env, &new.env]).flat_map(Clone::clone).collect(),
        cwd: new.cwd.clone().or_else(|| record.settings.cwd.clone()),
        user: new.user.clone().or_else(|| record.settings.user.clone()),
        // An empty input is `/dev/null`: given a pipe, `rg` searches that and not the folder.
        stdin: new.terminal.is_some()
            || new.stdin.as_ref().map_or(new.background, |text| !text.is_empty()),
        terminal: new.terminal.map(|size| agent::TerminalSize { rows: size.rows, cols: size.cols }),
        timeout_ms: new.timeout_seconds.map(|seconds| seconds * 1000),
        files: tools().flat_map(|tools| tools.files.clone()).collect(),
    };
    check(&start).map(|()| start)
}

/// Runs a line that is too long for one argument. The shell joins its parts, and then drops them.
fn in_parts(mut line: &str) -> Option<Vec<String>> {
    if line.len() <= MAX_STRING {
        return None;
    }
    let mut parts = Vec::new();
    while !line.is_empty() {
        let (part, rest) = line.split_at(line.floor_char_boundary(MAX_STRING));
        parts.push(part.to_owned());
        line = rest;
    }
    let joined: String = (1..=parts.len()).map(|index| format!("${{{index}}}")).collect();
    let program = format!("eval \"set --; {joined}\"");
    Some(
        ["/bin/sh", "-c", &program, "/bin/sh"].map(String::from).into_iter().chain(parts).collect(),
    )
}

fn check(start: &Start) -> Result<()> {
    let arguments = start.argv.iter().map(|word| (None, word.len()));
    let variables =
        start.env.iter().map(|(name, value)| (Some(name), name.len() + 1 + value.len()));
    let mut total = 0;
    for (name, length) in arguments.chain(variables) {
        if length > MAX_STRING {
            let what = name.map_or("an argument".into(), |name| format!("variable {name:.64?}"));
            return Err(Error::invalid(format!(
                "{what} is over {MAX_STRING} bytes, which Linux cannot pass to a program; \
                 use `shell`, `stdin` or a file"
            )));
        }
        total += length + 1 + size_of::<u64>();
    }
    if total > MAX_STRINGS {
        return Err(Error::invalid(format!(
            "the arguments and all variables are over {} KiB, with 9 bytes more for each, \
             which Linux cannot pass to a program; use a file",
            MAX_STRINGS >> 10
        )));
    }
    caisson_wire::encode(&Request::Start(start.clone()), &[], 0).map(drop).map_err(|_| {
        Error::invalid(format!(
            "the command, all its variables and its grants' files are over {} MiB as JSON, \
             where a control character takes 6 bytes; use `stdin` or a file",
            caisson_wire::MAX_HEAD >> 20
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_runs_on_each_side_of_the_limit_on_an_argument() {
        for length in [131_071, 131_072, 131_073] {
            let line = format!("{}echo $#; exit 3", " ".repeat(length - 15));
            let whole = || vec!["/bin/sh".into(), "-c".into(), line.clone()];
            let argv = in_parts(&line).unwrap_or_else(whole);
            let ran = std::process::Command::new(&argv[0]).args(&argv[1..]).output().unwrap();
            assert_eq!(
                (line.len(), ran.status.code(), &*ran.stdout),
                (length, Some(3), &b"0\n"[..])
            );
        }
    }
}
