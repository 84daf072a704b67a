//! The flags that several commands share.

use std::convert::Infallible;
use std::path::PathBuf;

use caisson_model::{Error, Fork, NewSandbox, Result, VolumeMount, image_source};
use caisson_policy::{GrantSpec, PolicyChange, PolicySpec, RuleSpec};

use crate::{policy, units};

/// What a new sandbox is like.
#[derive(clap::Args)]
pub(crate) struct Shape {
    /// The image to start from: a name, or an OCI reference to pull [default: busybox]
    #[arg(long, value_parser = anchored)]
    image: Option<String>,
    /// The snapshot to start from, in place of an image
    #[arg(long, conflicts_with = "image")]
    snapshot: Option<String>,
    /// Boot the snapshot's disk afresh, without its memory
    #[arg(long, requires = "snapshot")]
    disk_only: bool,
    /// Do not draw on the budget of the snapshot's sandbox; start at what the snapshot had spent
    #[arg(long, requires = "snapshot")]
    own_budget: bool,
    /// Virtual processors [default: 1]
    #[arg(long, value_name = "N")]
    vcpus: Option<u32>,
    /// Memory, in MiB or as 2G [default: 512]
    #[arg(long, alias = "memory", value_name = "SIZE", value_parser = units::mib)]
    memory_mib: Option<u32>,
    /// The disk's size [default: 2048]
    #[arg(long, alias = "disk", value_name = "SIZE", value_parser = units::mib)]
    disk_mib: Option<u32>,
    /// Mount a volume, as its one writer, or with :ro as one of many readers
    #[arg(short, long, value_name = "NAME:PATH[:ro]")]
    volume: Vec<VolumeMount>,
    /// Hold each request that no rule allows until it is approved; `run` asks on the terminal
    #[arg(long)]
    pub ask: bool,
    /// Set one field of the policy, such as budget.requests=200
    #[arg(long, value_name = "FIELD=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    reach: Reach,
}

/// What a sandbox is given.
#[derive(clap::Args)]
pub(crate) struct Reach {
    #[command(flatten)]
    network: Network,
    /// Set a variable; with no value, pass this shell's
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, String)>,
}

/// What a sandbox or a build may reach.
#[derive(clap::Args)]
pub(crate) struct Network {
    /// Allow a host; `*.example.com` covers subdomains. Takes a whole rule too, as `{host = …}`
    #[arg(long, value_name = "HOST[:PORT]", value_parser = PolicyChange::parse_rule)]
    allow: Vec<RuleSpec>,
    /// Let a tool work: pip, npm, cargo, go, maven, conda, huggingface, apt, oci, TOOL=PACKAGE,PACKAGE or git=URL
    #[arg(long, value_name = "TOOL")]
    grant: Vec<GrantSpec>,
    /// A policy, in TOML or JSON, to which --allow and --grant add
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

/// How a sandbox is found again, and how long it lives.
#[derive(clap::Args)]
pub(crate) struct Life {
    /// Add a label
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
    pub label: Vec<(String, String)>,
    /// Delete it after this long [default: never; a fork gets its parent's whole duration]
    #[arg(long, value_name = "TIME", value_parser = units::seconds)]
    pub ttl: Option<u64>,
    /// Suspend it when it has idled this long
    #[arg(long, value_name = "TIME", value_parser = units::seconds)]
    pub idle: Option<u64>,
}

impl Shape {
    pub fn request(self) -> Result<NewSandbox> {
        let Self {
            image,
            snapshot,
            disk_only,
            own_budget,
            vcpus,
            memory_mib,
            disk_mib,
            volume,
            ask,
            set,
            reach,
        } = self;
        let (mut policy, env) = (reach.network.policy()?, reach.env.into_iter().collect());
        if !set.is_empty() {
            let change = PolicyChange { set, ..PolicyChange::default() };
            policy = Some(change.applied_to(policy.unwrap_or_default()).map_err(Error::policy)?);
        }
        if ask {
            let rules = &mut policy.get_or_insert_default().allow;
            if !rules.last().is_some_and(RuleSpec::asks_about_everything) {
                rules.push(RuleSpec::asking());
            }
        }
        Ok(NewSandbox {
            image,
            snapshot,
            disk_only,
            own_budget,
            vcpus,
            memory_mib,
            disk_mib,
            volumes: volume,
            policy,
            env,
            ..NewSandbox::default()
        })
    }
}

impl Reach {
    /// The daemon adds the rules and grants, to the parent's policy unless a file replaces that.
    pub fn fork(self) -> Result<Fork> {
        let Network { allow, grant, policy } = self.network;
        let policy = policy.as_deref().map(policy::read).transpose()?;
        let env = self.env.into_iter().collect();
        Ok(Fork { policy, allow, grants: grant, env, ..Fork::default() })
    }
}

impl Network {
    pub fn policy(&self) -> Result<Option<PolicySpec>> {
        let policy = self.policy.as_deref().map(policy::read).transpose()?;
        if self.allow.is_empty() && self.grant.is_empty() {
            return Ok(policy);
        }
        let change =
            PolicyChange { allow: self.allow.clone(), grants: self.grant.clone(), set: Vec::new() };
        change.applied_to(policy.unwrap_or_default()).map(Some).map_err(Error::policy)
    }
}

/// An image's name or source, as a daemon in another folder will understand it.
pub(crate) fn anchored(text: &str) -> Result<String, Infallible> {
    Ok(image_source::anchor(text.trim()))
}

pub(crate) fn pair(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("give KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

pub(crate) fn variable(text: &str) -> Result<(String, String), String> {
    let passed = |_| {
        Ok((
            text.into(),
            std::env::var(text).map_err(|_| format!("{text} is not set here; give NAME=VALUE"))?,
        ))
    };
    pair(text).or_else(passed)
}
