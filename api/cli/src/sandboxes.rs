//! The commands that make, list, stop and copy sandboxes.

use caisson_client::{Client, escape, labelled, sandbox};
use caisson_model::{Fork, NewSandbox, Page, Result, SandboxInfo};
use caisson_policy::{GrantSpec, PolicyChange, RuleSpec};
use http::Method;
use parking_lot::Mutex;
use serde_json::json;

use crate::each::each;
use crate::flags::{Life, Reach, Shape, pair};
use crate::host::Host;
use crate::owners::{self, Owners};
use crate::workspace::{self, Files};
use crate::{ids, print, progress, snapshots, units};

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Create a sandbox, and print its id
    #[command(
        after_help = "Example:\n  caisson create --name job --image base --grant pip --ttl 3600"
    )]
    Create {
        /// A name that stands for its id
        #[arg(long)]
        name: Option<String>,
        /// The same as --name
        #[arg(value_name = "NAME", conflicts_with = "name")]
        bare_name: Option<String>,
        #[command(flatten)]
        shape: Box<Shape>,
        #[command(flatten)]
        files: Files,
        /// The user of its commands, who owns what is copied in [default: the image's, or root]
        #[arg(short, long)]
        user: Option<String>,
        /// The working directory of its commands
        #[arg(short = 'w', long, value_name = "DIR")]
        cwd: Option<String>,
        #[command(flatten)]
        life: Life,
        /// Save it this often while it changes, and go back to that if its host is lost
        #[arg(long, value_name = "TIME", value_parser = units::seconds)]
        checkpoint: Option<u64>,
        /// Start it on this host of a fleet
        #[arg(long = "host", value_name = "NAME")]
        on_host: Option<String>,
    },
    /// List the sandboxes
    #[command(alias = "list")]
    Ls {
        /// Only those in this state. The deleted are listed while their trace is kept
        #[arg(long, value_parser = ["running", "paused", "suspended", "failed", "deleted"])]
        state: Option<String>,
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
        /// Delete all of your own that have this label, and print their ids
        #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
        label: Vec<(String, String)>,
        /// Leave their volumes at the last commit, and give up what was written since
        #[arg(long)]
        discard: bool,
        /// Delete their traces and records too, also of sandboxes that are deleted already
        #[arg(long)]
        purge: bool,
    },
    /// Give a sandbox another name
    Rename {
        /// The sandbox's id or name
        sandbox: String,
        /// Its new name
        name: String,
    },
    /// Add to a running sandbox's policy
    #[command(
        after_help = "Examples:\n  caisson allow job example.com\n  caisson allow job --grant pip=requests"
    )]
    Allow {
        /// The sandbox's id or name
        sandbox: String,
        /// A host, or a whole rule as `{host = …}`
        #[arg(value_name = "HOST[:PORT]", value_parser = PolicyChange::parse_rule, required_unless_present_any = ["grant", "set"])]
        rules: Vec<RuleSpec>,
        /// Let a tool work, or add packages to its grant
        #[arg(long, value_name = "TOOL")]
        grant: Vec<GrantSpec>,
        /// Set one field of the policy, such as budget.requests=200
        #[arg(long, value_name = "FIELD=VALUE")]
        set: Vec<String>,
    },
    /// Stop a sandbox's processors
    Pause(One),
    /// Save a sandbox to disk and end its process
    Suspend(One),
    /// Let a paused or suspended sandbox run again
    Resume {
        /// The sandbox's id or name
        sandbox: String,
        /// Boot its disk and give up its processes, as when this host cannot restore its memory
        #[arg(long)]
        disk_only: bool,
    },
    /// Copy a sandbox, with its memory and processes, and print the copies' ids
    #[command(after_help = "\
--allow and --grant add to the parent's policy. Only --policy replaces it.

Example:
  caisson fork job --count 8 --label try=1")]
    Fork {
        /// The sandbox's id or name
        sandbox: String,
        /// How many copies
        #[arg(short = 'n', long, default_value_t = 1)]
        count: u32,
        /// A name for the copy. Several get it with -1, -2 and so on
        #[arg(long)]
        name: Option<String>,
        /// Do not draw on the parent's budget; each copy starts at what has been spent
        #[arg(long)]
        own_budget: bool,
        #[command(flatten)]
        reach: Reach,
        #[command(flatten)]
        life: Life,
    },
    /// Take a sandbox back to a saved state
    Rollback {
        /// The sandbox's id or name
        sandbox: String,
        /// The snapshot's id or name [default: its last suspend or checkpoint]
        snapshot: Option<String>,
    },
    /// List the files that a sandbox has added, changed and removed
    Changes {
        /// The sandbox's id or name
        sandbox: String,
        /// Only those in this folder
        #[arg(default_value = "/")]
        path: String,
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
pub(crate) struct One {
    /// The sandbox's id or name
    sandbox: String,
}

impl Action {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let client = host.daemon()?;
        let route = async |key: &str| ids::sandbox(&client, key).await;
        let change = async |key: &str, verb: &str, body| {
            let route = format!("{}/{verb}", route(key).await?);
            let info: SandboxInfo = progress::during(verb, client.post(&route, &body)).await?;
            host.show(&info, |_| {})
        };
        match self {
            Self::Create {
                name,
                bare_name,
                shape,
                files,
                user,
                cwd,
                life,
                checkpoint,
                on_host,
            } => {
                let mut new = NewSandbox {
                    name: name.or(bare_name),
                    user,
                    cwd,
                    labels: life.label.into_iter().collect(),
                    ttl_seconds: life.ttl,
                    idle_seconds: life.idle,
                    checkpoint_seconds: checkpoint,
                    host: on_host,
                    ..shape.request()?
                };
                let files = files.prepare(&mut new).await?;
                let created = client.post("/sandboxes", &new);
                let info: SandboxInfo = progress::building(&client, "creating", created).await?;
                if let Err(error) = files.copy_into(&client, &info, None).await {
                    let _ = client.delete(&(sandbox(&info.id) + "?discard=true")).await;
                    return Err(error);
                }
                host.show(&info, |info| print::line(&info.id))
            }
            Self::Ls { state, label } => {
                let state = escape(&state.unwrap_or_default());
                let route = format!("{}&state={state}", labelled("/sandboxes", &label));
                owners::show(host, &client, &client.list(&route).await?, table).await
            }
            Self::Inspect(one) => {
                host.show(&client.get(&route(&one.sandbox).await?).await?, print::fields)
            }
            Self::Rename { sandbox, name } => {
                client.tell(Method::PATCH, &route(&sandbox).await?, &json!({ "name": name })).await
            }
            Self::Allow { sandbox, rules, grant, set } => {
                let change = PolicyChange { allow: rules, grants: grant, set };
                client.tell(Method::PATCH, &(route(&sandbox).await? + "/policy"), &change).await
            }
            Self::Rm { sandboxes, label, discard, purge } => {
                let query = &format!("?discard={discard}&purge={purge}");
                let named = each(&sandboxes, async |key| delete(&client, key, query).await).await;
                if label.is_empty() {
                    return named;
                }
                match delete_labelled(host, &client, &label, query).await {
                    Ok(()) => named,
                    failed => {
                        named.err().iter().for_each(print::error);
                        failed
                    }
                }
            }
            Self::Pause(one) => change(&one.sandbox, "pause", json!({})).await,
            Self::Suspend(one) => change(&one.sandbox, "suspend", json!({})).await,
            Self::Resume { sandbox, disk_only } => {
                change(&sandbox, "resume", json!({ "disk_only": disk_only })).await
            }
            Self::Rollback { sandbox, snapshot } => {
                change(&sandbox, "rollback", json!({ "snapshot": snapshot })).await
            }
            Self::Taint { sandbox, reason } => {
                change(&sandbox, "taint", json!({ "reason": reason })).await
            }
            Self::Fork { sandbox: key, count, name, own_budget, reach, life } => {
                let fork = Fork {
                    count: Some(count),
                    name,
                    own_budget,
                    labels: life.label.into_iter().collect(),
                    ttl_seconds: life.ttl,
                    idle_seconds: life.idle,
                    ..reach.fork()?
                };
                let route = route(&key).await? + "/fork";
                let forks = progress::during("forking", client.post(&route, &fork)).await?;
                host.show(&forks, |forks: &Page<SandboxInfo>| {
                    forks.items.iter().for_each(|fork| print::line(&fork.id))
                })
            }
            Self::Changes { sandbox: key, path, since } => {
                snapshots::changes(host, &client, &route(&key).await?, since, &path).await
            }
        }
    }
}

async fn delete(client: &Client, key: &str, query: &str) -> Result<()> {
    let route = ids::sandbox(client, key).await?;
    let workspace = workspace::open_at(client, &route).await;
    client.delete(&(route + query)).await?;
    if let Ok(workspace) = workspace {
        workspace.forget().await;
    }
    Ok(())
}

/// Deletes the caller's own sandboxes that have these labels, and prints their ids.
async fn delete_labelled(
    host: &Host,
    client: &Client,
    labels: &[(String, String)],
    query: &str,
) -> Result<()> {
    let mut found = client.list::<SandboxInfo>(&labelled("/sandboxes", labels)).await?.items;
    // A key is shown only its own. The operator is shown every key's too.
    if Owners::of(client, &found).await?.has_others() {
        let kept = found.extract_if(.., |info| info.key.is_some()).count();
        print::aside(&format!(
            "kept {kept} of other keys; `caisson ls --label` lists them, and `rm` takes their ids"
        ));
    }
    let ids: Vec<_> = found.into_iter().map(|info| String::from(info.id)).collect();
    let deleted = Mutex::new(Vec::new());
    let outcome = each(&ids, async |id| {
        delete(client, id, query).await.map(|()| deleted.lock().push(id.to_owned()))
    })
    .await;
    host.show(&deleted.into_inner(), |ids| ids.iter().for_each(|id| print::line(id)))?;
    outcome
}

pub(crate) fn table(owners: &Owners, sandboxes: &[SandboxInfo]) {
    let row = |info: &SandboxInfo| {
        [
            info.id.to_string(),
            info.name.clone().unwrap_or_default(),
            info.end_reason.as_ref().map_or_else(|| print::word(&info.state), print::word)
                + if info.tainted { ", tainted" } else { "" },
            info.image.clone(),
            format!("{} vCPU, {} MiB", info.size.vcpus, info.size.memory_mib),
            print::age(info.created_at),
            print::labels(&info.labels),
        ]
    };
    owners.table(["ID", "NAME", "STATE", "IMAGE", "SIZE", "CREATED", "LABELS"], sandboxes, row);
}
