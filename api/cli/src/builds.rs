//! `caisson build`, and following a build to its end.

use caisson_client::{Client, escape};
use caisson_model::text::printable;
use caisson_model::{BuildInfo, Code, Error, LogPiece, Result};
use futures_util::TryStreamExt;

use crate::each::each;
use crate::host::Host;
use crate::owners::{self, Owners};
use crate::print;

#[derive(clap::Subcommand)]
#[command(after_help = "`caisson image build` starts a build.")]
pub(crate) enum Action {
    /// List the builds. `caisson trace SANDBOX` shows what one reached
    #[command(alias = "list")]
    Ls,
    /// Print a build's log, until the build has ended
    Logs {
        /// The build's id
        id: String,
    },
    /// Cancel builds. An older image keeps its name
    Cancel {
        /// Their ids
        #[arg(required = true)]
        ids: Vec<String>,
    },
    /// Forget your cached steps and cache mounts. Images keep what they need
    Prune,
}

impl Action {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let client = host.any().await?;
        match self {
            Self::Ls => owners::show(host, &client, &client.list("/builds").await?, table).await,
            Self::Logs { id } => follow(&client, &id, print::line).await.map(drop),
            Self::Cancel { ids } => each(&ids, async |id| cancel(&client, id).await).await,
            Self::Prune => client.delete("/builds/cache").await,
        }
    }
}

/// Shows each line of a build's log, and says how the build ended.
pub(crate) async fn follow(client: &Client, id: &str, show: fn(&str)) -> Result<BuildInfo> {
    let mut events = client.events(&format!("/builds/{}/log", escape(id))).await?;
    while let Some(event) = events.try_next().await? {
        if event.name == "end" {
            return Ok(serde_json::from_str(&event.data)?);
        }
        let piece: LogPiece = serde_json::from_str(&event.data)?;
        piece.text.lines().for_each(|line| show(&printable(line)));
    }
    let message =
        format!("the log broke off; `caisson build logs {}` follows it again", printable(id));
    Err(Error::new(Code::Unavailable, message))
}

pub(crate) async fn cancel(client: &Client, id: &str) -> Result<()> {
    let route = format!("/builds/{}/cancel", escape(id));
    client.post::<BuildInfo>(&route, &serde_json::json!({})).await.map(drop)
}

fn table(owners: &Owners, builds: &[BuildInfo]) {
    let row = |build: &BuildInfo| {
        let sandbox = build.sandbox.clone().unwrap_or_default().into();
        let (state, age) = (print::word(&build.state), print::age(build.started_at));
        [build.id.to_string(), build.name.clone(), state, age, sandbox]
    };
    owners.table(["ID", "IMAGE", "STATE", "STARTED", "SANDBOX"], builds, row);
}
