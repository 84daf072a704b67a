//! `caisson key`.

use caisson_client::escape;
use caisson_model::{Ceiling, IssuedKey, KeyInfo, NewKey, Page, Quota, Result};
use caisson_policy::{HostPattern, Mode};
use serde::de::IntoDeserializer;

use crate::each::each;
use crate::host::Host;
use crate::print;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Create a key, and print its token, which cannot be had again
    #[command(after_help = "\
Any of --allow, --ask, --mode, --grant and --offline sets a ceiling, above which no policy of the key goes.

Example:
  caisson key create --name ci --sandboxes 8 --allow '*.example.com' --grant pip")]
    Create(Create),
    /// List the keys
    #[command(alias = "list")]
    Ls,
    /// Revoke keys. Their secrets, images and volumes go; their sandboxes and snapshots stay
    Rm {
        /// Their ids or names
        #[arg(required = true)]
        keys: Vec<String>,
    },
}

#[derive(clap::Args)]
pub(crate) struct Create {
    /// A name that stands for its id
    #[arg(long)]
    name: Option<String>,
    /// The most sandboxes that it may have, in any state
    #[arg(long, value_name = "N")]
    sandboxes: Option<u64>,
    /// The most memory that they may have together
    #[arg(long, alias = "memory", value_name = "MIB")]
    memory_mib: Option<u64>,
    /// The most snapshots that it may have
    #[arg(long, value_name = "N")]
    snapshots: Option<u64>,
    /// The most that its volumes' sizes may add up to
    #[arg(long, value_name = "MIB")]
    volume_mib: Option<u64>,
    /// A host that its policies may name; `*.example.com` covers subdomains
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    allow: Vec<HostPattern>,
    /// A host that its policies may name only with `ask`, so that each request needs an approval
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    ask: Vec<HostPattern>,
    /// A mode that its rules may have: http, tls or tcp [default under a ceiling: http]
    #[arg(long, value_delimiter = ',', value_parser = mode)]
    mode: Vec<Mode>,
    /// A tool that it may grant
    #[arg(long, value_name = "TOOL", value_delimiter = ',')]
    grant: Vec<String>,
    /// Let it make URLs, which a ceiling forbids by default
    #[arg(long)]
    urls: bool,
    /// Let its policies allow nothing
    #[arg(long, conflicts_with_all = ["allow", "ask", "mode", "grant"])]
    offline: bool,
    /// A key whose sandboxes' approvals it may answer; `*` is every sandbox but its own
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    approves: Vec<String>,
}

impl Action {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let client = host.any().await?;
        match self {
            Self::Create(create) => {
                host.show(&client.post("/keys", &create.request()).await?, |key: &IssuedKey| {
                    print::aside(&format!("created {}; its token is shown only now", key.info.id));
                    print::line(&key.token);
                })
            }
            Self::Ls => host.show(&client.list("/keys").await?, |page: &Page<KeyInfo>| {
                let headings = [
                    "ID",
                    "NAME",
                    "SANDBOXES",
                    "MEMORY_MIB",
                    "SNAPSHOTS",
                    "VOLUME_MIB",
                    "CEILING",
                    "APPROVES",
                    "CREATED",
                ];
                print::table(headings, page.items.iter().map(row));
            }),
            Self::Rm { keys } => {
                each(&keys, async |key| client.delete(&format!("/keys/{}", escape(key))).await)
                    .await
            }
        }
    }
}

impl Create {
    fn request(self) -> NewKey {
        let Self {
            name,
            sandboxes,
            memory_mib,
            snapshots,
            volume_mib,
            allow,
            mode,
            grant,
            offline,
            ask,
            approves,
            urls,
        } = self;
        let bounded =
            offline || !(allow.is_empty() && ask.is_empty() && mode.is_empty() && grant.is_empty());
        let modes = if mode.is_empty() { Ceiling::default().modes } else { mode };
        let ceiling = bounded.then_some(Ceiling { hosts: allow, ask, modes, grants: grant, urls });
        NewKey {
            name,
            quota: Quota { sandboxes, memory_mib, snapshots, volume_mib },
            ceiling,
            approves,
        }
    }
}

fn row(key: &KeyInfo) -> [String; 9] {
    let limit = |limit: Option<u64>| limit.map(|limit| limit.to_string()).unwrap_or_default();
    let ceiling = |Ceiling { hosts, ask, modes, grants, urls }: &Ceiling| {
        let urls = if *urls { " urls" } else { "" };
        let ask: String = ask.iter().map(|host| format!(" ask={host}")).collect();
        let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        let modes: Vec<_> = modes.iter().map(ToString::to_string).collect();
        format!(
            "hosts={} modes={} grants={}{ask}{urls}",
            hosts.join(","),
            modes.join(","),
            grants.join(",")
        )
    };
    [
        key.id.to_string(),
        key.name.clone().unwrap_or_default(),
        limit(key.quota.sandboxes),
        limit(key.quota.memory_mib),
        limit(key.quota.snapshots),
        limit(key.quota.volume_mib),
        key.ceiling.as_ref().map(ceiling).unwrap_or_default(),
        key.approves.join(","),
        print::age(key.created_at),
    ]
}

fn mode(text: &str) -> Result<Mode, serde::de::value::Error> {
    serde::Deserialize::deserialize(text.into_deserializer())
}
