//! `caisson policy`.

use std::io::Read;
use std::path::{Path, PathBuf};

use caisson_model::text::printable;
use caisson_model::{Error, Page, Result, SandboxInfo};
use caisson_policy::{Explanation, Finding, Learned, Level, PolicySpec, Verdict};
use clap::builder::ArgPredicate;
use http::Method;
use serde_json::json;

use crate::host::Host;
use crate::{ids, local, print};

/// More than any policy, so that the parser is the one to state the limit.
const MAX_FILE: u64 = 16 << 20;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Find errors, shadowed rules, and rules that let data out. Exits 1 on an error
    Check {
        /// A policy, in TOML or JSON; `-` is stdin
        file: PathBuf,
    },
    /// Say whether a request would pass, and by which rule. Exits 1 if it would not
    #[command(
        after_help = "Example:\n  caisson policy explain policy.toml https://api.example.com/v1/x -X PUT"
    )]
    Explain {
        /// A policy, in TOML or JSON; `-` is stdin. Or a sandbox's id or name, if no file has it
        file: PathBuf,
        /// Where the request goes
        url: String,
        /// The request's method
        #[arg(
            short = 'X',
            long,
            default_value = "GET",
            default_value_if("data", ArgPredicate::IsPresent, "POST")
        )]
        method: String,
        /// Its body, as JSON, or `@FILE`; the method is then POST by default
        #[arg(short = 'd', long, value_name = "BODY")]
        data: Option<String>,
        /// Judge it for a tainted sandbox
        #[arg(long)]
        tainted: bool,
    },
    /// Print a policy with its grants written out as rules
    Expand {
        /// A policy, in TOML or JSON; `-` is stdin
        file: PathBuf,
    },
    /// Print the narrowest policy that covers a sandbox's trace
    #[command(after_help = "Example:\n  caisson policy learn job > policy.toml")]
    Learn {
        /// The sandbox's id or name
        sandbox: String,
    },
    /// Print a sandbox's policy
    Get {
        /// The sandbox's id or name
        sandbox: String,
    },
    /// Replace a sandbox's policy, for its open connections too
    Set {
        /// The sandbox's id or name
        sandbox: String,
        /// A policy, in TOML or JSON; `-` is stdin
        file: PathBuf,
    },
}

impl Action {
    pub async fn perform(self, host: &Host) -> Result<u8> {
        let toml = |policy: &PolicySpec| print::line(policy.to_toml().trim_end());
        match self {
            Self::Check { file } => {
                let subject = json!({ "policy": read(&file)? });
                let findings =
                    host.any().await?.post::<Page<Finding>>("/policy/check", &subject).await;
                let findings = findings.map_err(|error| error.during(file.display()))?;
                host.show(&findings, |findings| {
                    findings
                        .items
                        .iter()
                        .for_each(|finding| print::line(&printable(&finding.to_string())));
                    if findings.items.is_empty() {
                        print::line("no findings");
                    }
                })?;
                return Ok(findings
                    .items
                    .iter()
                    .any(|finding| finding.level == Level::Error)
                    .into());
            }
            Self::Explain { file, url, method, data, tainted } => {
                let (policy, is_tainted) = match of_sandbox(host, &file).await {
                    Some(found) => found,
                    None => (read(&file)?, false),
                };
                let tainted = tainted || is_tainted;
                let mut question =
                    json!({ "policy": policy, "url": url, "method": method, "tainted": tainted });
                if let Some(data) = data {
                    question["body"] = match data.strip_prefix('@').map(Path::new) {
                        Some(path) => {
                            std::fs::read_to_string(path).map_err(local::about(path))?.into()
                        }
                        None => data.into(),
                    };
                }
                let answer: Explanation =
                    host.any().await?.post("/policy/explain", &question).await?;
                host.show(&answer, explained)?;
                return Ok((answer.verdict == Verdict::Deny).into());
            }
            Self::Expand { file } => {
                let subject = json!({ "policy": read(&file)? });
                host.show(&host.any().await?.post("/policy/expand", &subject).await?, toml)?;
            }
            Self::Learn { sandbox: key } => {
                let client = host.any().await?;
                let learned =
                    client.get(&(ids::sandbox(&client, &key).await? + "/policy/learned")).await?;
                host.show(&learned, |learned: &Learned| print::line(learned.to_toml().trim_end()))?;
            }
            Self::Get { sandbox: key } => {
                let client = host.daemon()?;
                host.show(
                    &client.get(&(ids::sandbox(&client, &key).await? + "/policy")).await?,
                    toml,
                )?;
            }
            Self::Set { sandbox: key, file } => {
                let (client, policy) = (host.daemon()?, read(&file)?);
                client
                    .tell(Method::PUT, &(ids::sandbox(&client, &key).await? + "/policy"), &policy)
                    .await?;
            }
        }
        Ok(0)
    }
}

/// The policy of the sandbox that has this name, if no file has it, and whether that is tainted.
async fn of_sandbox(host: &Host, name: &Path) -> Option<(PolicySpec, bool)> {
    let key = name.to_str().filter(|key| *key != "-" && !name.exists())?;
    let client = host.daemon().ok()?;
    let route = ids::sandbox(&client, key).await.ok()?;
    let info: SandboxInfo = client.get(&route).await.ok()?;
    Some((client.get(&format!("{route}/policy")).await.ok()?, info.tainted))
}

fn explained(answer: &Explanation) {
    let rule = answer.rule.as_ref().map(|rule| format!(" by {rule}")).unwrap_or_default();
    let reason = answer.reason.map(|reason| format!(" ({})", reason.as_str())).unwrap_or_default();
    print::line(&printable(&format!(
        "{}{rule}{reason}: {}",
        print::word(&answer.verdict),
        answer.detail
    )));
}

/// A policy from a file, or from stdin for `-`.
pub(crate) fn read(path: &Path) -> Result<PolicySpec> {
    let source = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    let mut bytes = Vec::new();
    let file = std::fs::File::open(source).map_err(local::about(path))?;
    file.take(MAX_FILE).read_to_end(&mut bytes).map_err(local::about(path))?;
    PolicySpec::parse(&bytes, &path.to_string_lossy()).map_err(Error::policy)
}
