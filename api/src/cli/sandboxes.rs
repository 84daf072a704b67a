//! The commands that make, list, stop and copy sandboxes.

use std::path::PathBuf;

use caisson_policy::{GrantSpec, PolicySpec, RuleSpec};
use serde_json::json;

use super::client::{escape, sandbox};
use super::{Host, policy, print, progress, snapshots};
use crate::error::{Error, Result};
use crate::model::{Fork, NewSandbox, Page, SandboxInfo};
use crate::text::printable;

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// Create a sandbox, and print its id
    #[command(
        after_help = "Example:\n  caisson create --name job --image base --grant pip --ttl 3600"
    )]
    Create {
        /// A name that stands for its id
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        shape: Shape,
        #[command(flatten)]
        life: Life,
    },
    /// List the sandboxes
    Ls {
        /// Only those with this label
        #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
        label: Vec<(String, String)>,
    },
    /// Describe a sandbox
    Inspect(One),
    /// Delete sandboxes. Their snapshots and traces stay
    Rm {
        /// Their ids or names
        #[arg(required_unless_present = "label")]
        sandboxes: Vec<String>,
        /// Delete all that have this label
        #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
        label: Vec<(String, String)>,
    },
    /// Stop a sandbox's processors
    Pause(One),
    /// Save a sandbox to disk and end its process
    Suspend(One),
    /// Let a paused or suspended sandbox run again
    Resume(One),
    /// Copy a sandbox, with its memory and processes, and print the copies' ids
    #[command(after_help = "Example:\n  caisson fork job --count 8 --label try=1")]
    Fork {
        /// The sandbox's id or name
        sandbox: String,
        /// How many copies
        #[arg(short = 'n', long, default_value_t = 1)]
        count: u32,
        #[command(flatten)]
        reach: Reach,
        #[command(flatten)]
        life: Life,
    },
    /// Take a sandbox back to a snapshot
    Rollback {
        /// The sandbox's id or name
        sandbox: String,
        /// The snapshot's id or name
        snapshot: String,
    },
    /// List the files that a sandbox has added, changed and removed
    Changes {
        /// The sandbox's id or name
        sandbox: String,
        /// Compare with this snapshot [default: its creation]
        #[arg(long, value_name = "SNAPSHOT")]
        since: Option<String>,
    },
    /// Mark a sandbox, for good, as exposed to hostile text
    Taint {
        /// The sandbox's id or name
        sandbox: String,
        /// What it was exposed to
        #[arg(long)]
        reason: Option<String>,
    },
}

#[derive(clap::Args)]
pub(super) struct One {
    /// The sandbox's id or name
    sandbox: String,
}

/// What a new sandbox is like.
#[derive(clap::Args)]
pub(super) struct Shape {
    /// The image to start from: a name, or an OCI reference to pull [default: busybox]
    #[arg(long, value_parser = super::images::anchored)]
    image: Option<String>,
    /// The snapshot to start from, in place of an image
    #[arg(long, conflicts_with = "image")]
    snapshot: Option<String>,
    /// Boot the snapshot's disk afresh, without its memory
    #[arg(long, requires = "snapshot")]
    disk_only: bool,
    /// Virtual processors [default: 1]
    #[arg(long, value_name = "N")]
    vcpus: Option<u32>,
    /// Memory [default: 512]
    #[arg(long, alias = "memory", value_name = "MIB")]
    memory_mib: Option<u32>,
    /// The disk's size [default: 2048]
    #[arg(long, alias = "disk", value_name = "MIB")]
    disk_mib: Option<u32>,
    #[command(flatten)]
    reach: Reach,
}

/// What a sandbox is given.
#[derive(clap::Args)]
pub(super) struct Reach {
    /// Allow a host; `*.example.com` covers subdomains
    #[arg(long, value_name = "HOST[:PORT]")]
    allow: Vec<RuleSpec>,
    /// Let a tool work: pip, npm, cargo, apt, TOOL=PACKAGE,PACKAGE or git=URL
    #[arg(long, value_name = "TOOL")]
    grant: Vec<GrantSpec>,
    /// A policy, in TOML or JSON, to which --allow and --grant add
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Set a variable; with no value, pass this shell's
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, String)>,
}

/// How a sandbox is found again, and how long it lives.
#[derive(clap::Args)]
pub(super) struct Life {
    /// Add a label
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// Delete it after this long
    #[arg(long, value_name = "SECONDS")]
    ttl: Option<u64>,
    /// Suspend it when it has idled this long
    #[arg(long, value_name = "SECONDS")]
    idle: Option<u64>,
}

impl Shape {
    pub fn request(self) -> Result<NewSandbox> {
        let Self { image, snapshot, disk_only, vcpus, memory_mib, disk_mib, reach } = self;
        let (policy, env) = (reach.policy()?, reach.env.into_iter().collect());
        Ok(NewSandbox {
            image,
            snapshot,
            disk_only,
            vcpus,
            memory_mib,
            disk_mib,
            policy,
            env,
            ..NewSandbox::default()
        })
    }
}

impl Reach {
    fn policy(&self) -> Result<Option<PolicySpec>> {
        let mut policy = self.policy.as_deref().map(policy::read).transpose()?;
        if !self.allow.is_empty() || !self.grant.is_empty() {
            let policy = policy.get_or_insert_default();
            policy.allow.extend(self.allow.iter().cloned());
            policy.grants.extend(self.grant.iter().cloned());
        }
        Ok(policy)
    }
}

impl Action {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let client = host.daemon()?;
        let change = async |key: &str, verb: &str, body| {
            let route = format!("{}/{verb}", sandbox(key));
            let info: SandboxInfo = progress::during(verb, client.post(&route, &body)).await?;
            host.show(&info, |_| {})
        };
        match self {
            Self::Create { name, shape, life: Life { label, ttl, idle } } => {
                let labels = label.into_iter().collect();
                let new = NewSandbox {
                    name,
                    labels,
                    ttl_seconds: ttl,
                    idle_seconds: idle,
                    ..shape.request()?
                };
                let info = progress::building(&client, "creating", client.post("/sandboxes", &new))
                    .await?;
                host.show(&info, |info: &SandboxInfo| print::line(&info.id))
            }
            Self::Ls { label } => {
                host.show(&client.list(&labelled("/sandboxes", &label)).await?, table)
            }
            Self::Inspect(one) => host.show(&client.get(&sandbox(&one.sandbox)).await?, fields),
            Self::Rm { mut sandboxes, label } => {
                if !label.is_empty() {
                    let found: Page<SandboxInfo> =
                        client.list(&labelled("/sandboxes", &label)).await?;
                    sandboxes.extend(found.items.into_iter().map(|info| info.id));
                }
                each(&sandboxes, async |key| client.delete(&sandbox(key)).await).await
            }
            Self::Pause(one) => change(&one.sandbox, "pause", json!({})).await,
            Self::Suspend(one) => change(&one.sandbox, "suspend", json!({})).await,
            Self::Resume(one) => change(&one.sandbox, "resume", json!({})).await,
            Self::Rollback { sandbox, snapshot } => {
                change(&sandbox, "rollback", json!({ "snapshot": snapshot })).await
            }
            Self::Taint { sandbox, reason } => {
                change(&sandbox, "taint", json!({ "reason": reason })).await
            }
            Self::Fork { sandbox: key, count, reach, life } => {
                let fork = Fork {
                    count: Some(count),
                    policy: reach.policy()?,
                    env: reach.env.into_iter().collect(),
                    labels: life.label.into_iter().collect(),
                    ttl_seconds: life.ttl,
                    idle_seconds: life.idle,
                };
                let route = format!("{}/fork", sandbox(&key));
                let forks = progress::during("forking", client.post(&route, &fork)).await?;
                host.show(&forks, |forks: &Page<SandboxInfo>| {
                    forks.items.iter().for_each(|fork| print::line(&fork.id))
                })
            }
            Self::Changes { sandbox: key, since } => {
                snapshots::changes(host, &client, &sandbox(&key), since).await
            }
        }
    }
}

/// Does `work` for every key, even if it fails for some.
pub(super) async fn each(keys: &[String], work: impl AsyncFn(&str) -> Result<()>) -> Result<()> {
    let mut last: Option<Error> = None;
    for key in keys {
        if let Err(error) = work(key).await {
            last.replace(error).iter().for_each(print::error);
        }
    }
    last.map_or(Ok(()), Err)
}

/// The route of a list, narrowed to these labels.
pub(super) fn labelled(route: &str, labels: &[(String, String)]) -> String {
    let each =
        labels.iter().map(|(key, value)| format!("label={}", escape(&format!("{key}={value}"))));
    format!("{route}?{}", each.collect::<Vec<_>>().join("&"))
}

fn table(page: &Page<SandboxInfo>) {
    let row = |info: &SandboxInfo| {
        [
            info.id.clone(),
            info.name.clone().unwrap_or_default(),
            print::word(&info.state) + if info.tainted { ", tainted" } else { "" },
            info.image.clone(),
            format!("{} vCPU, {} MiB", info.size.vcpus, info.size.memory_mib),
            print::age(info.created_at),
            print::labels(&info.labels),
        ]
    };
    print::table(
        ["ID", "NAME", "STATE", "IMAGE", "SIZE", "CREATED", "LABELS"],
        page.items.iter().map(row),
    );
}

/// Prints each field that has a value.
pub(super) fn fields(object: &serde_json::Value) {
    for (name, value) in
        object.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
    {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let lines: Vec<_> = text.lines().map(printable).collect();
        print::line(&format!("{name:14}{}", lines.join("\n              ")));
    }
}

pub(super) fn pair(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("give KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

pub(super) fn variable(text: &str) -> Result<(String, String), String> {
    let passed = |_| {
        Ok((
            text.into(),
            std::env::var(text).map_err(|_| format!("{text} is not set here; give NAME=VALUE"))?,
        ))
    };
    pair(text).or_else(passed)
}
