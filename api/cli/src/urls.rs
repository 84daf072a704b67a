//! `caisson url`.

use caisson_model::{NewUrl, Page, Result, UrlId, UrlInfo};

use crate::host::Host;
use crate::{ids, print, units};

/// Give a server in a sandbox a URL of its own, or list and revoke URLs
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    after_help = "Example:\n  caisson url job 5173 --ttl 1h"
)]
pub(crate) struct Url {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    new: New,
}

#[derive(clap::Args)]
struct New {
    /// The sandbox's id or name
    #[arg(required = true)]
    sandbox: Option<String>,
    /// The guest's port, on which a server speaks plain HTTP
    #[arg(required = true)]
    port: Option<u16>,
    /// Let in anyone who knows its host name
    #[arg(long)]
    public: bool,
    /// End it after this long [default: with its sandbox]
    #[arg(long, value_name = "TIME", value_parser = units::seconds)]
    ttl: Option<u64>,
    /// Let its pages load from, and send to, any site
    #[arg(long)]
    no_content_security_policy: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a URL, and print it
    Create(New),
    /// List a sandbox's URLs
    #[command(alias = "list")]
    Ls {
        /// The sandbox's id or name
        sandbox: String,
    },
    /// Revoke a URL, and close its connections
    Rm {
        /// The sandbox's id or name
        sandbox: String,
        /// The URL's id
        id: String,
    },
}

impl Url {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let client = &host.daemon()?;
        let urls = async |key: &str| ids::sandbox(client, key).await.map(|route| route + "/urls");
        match self.action.unwrap_or(Action::Create(self.new)) {
            Action::Create(New { sandbox, port, public, ttl, no_content_security_policy }) => {
                let new = NewUrl {
                    port: port.unwrap_or_default(),
                    public,
                    ttl_seconds: ttl,
                    content_security_policy: Some(!no_content_security_policy),
                    keep_host: None,
                };
                let made = client.post(&urls(&sandbox.unwrap_or_default()).await?, &new).await?;
                host.show(&made, |made: &UrlInfo| print::line(&made.url))
            }
            Action::Ls { sandbox } => host.show(&client.list(&urls(&sandbox).await?).await?, table),
            Action::Rm { sandbox, id } => {
                client
                    .delete(&ids::route(client, &urls(&sandbox).await?, UrlId::PREFIX, &id).await?)
                    .await
            }
        }
    }
}

fn table(page: &Page<UrlInfo>) {
    let row = |info: &UrlInfo| {
        let ends = info.expires_at.map(|time| time.to_string()).unwrap_or_default();
        [info.id.to_string(), info.port.to_string(), ends, info.url.clone()]
    };
    print::table(["ID", "PORT", "ENDS", "URL"], page.items.iter().map(row));
}
