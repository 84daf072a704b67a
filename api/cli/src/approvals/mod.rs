//! `caisson approval`, and the prompts of `caisson run --ask`.

mod prompt;
mod prompter;
mod text;

use caisson_client::{Client, escape};
use caisson_model::{
    Approval, ApprovalAnswer, ApprovalScope, Decision, Page, Result, SandboxInfo, Time,
};
use futures_util::TryStreamExt;
use http::Method;
pub(crate) use prompter::Prompter;

use crate::each::each;
use crate::host::Host;
use crate::print;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// List the requests that wait
    #[command(alias = "list")]
    Ls(Which),
    /// Ask about each request on this terminal as it comes; with --json, only print each
    #[command(
        after_help = "Example:\n  caisson create --name job --ask && caisson approval watch job"
    )]
    Watch(Which),
    /// Let requests go on
    Allow(Answer),
    /// Deny requests
    Deny(Answer),
}

#[derive(clap::Args)]
pub(crate) struct Which {
    /// Only this sandbox's, by its id or name
    sandbox: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Answer {
    /// Their ids
    #[arg(required = true)]
    approvals: Vec<String>,
    /// Also answer the sandbox's later requests to the same host and port
    #[arg(long)]
    host: bool,
}

impl Action {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let client = host.daemon()?;
        match self {
            Self::Ls(which) => {
                let page = client.list(&which.route(&client).await?).await?;
                host.show(&page, |page: &Page<Approval>| {
                    print::table(
                        ["ID", "SANDBOX", "LEFT", "REQUEST", "BODY"],
                        page.items.iter().map(row),
                    );
                })
            }
            Self::Watch(which) if host.json => {
                let mut events = client.events(&which.route(&client).await?).await?;
                while let Some(sent) = events.try_next().await? {
                    sent.name.is_empty().then(|| print::line(&sent.data));
                }
                Ok(())
            }
            Self::Watch(which) => Prompter::watch(&client, &which.route(&client).await?).await,
            Self::Allow(answer) => answer.give(&client, Decision::Allow).await,
            Self::Deny(answer) => answer.give(&client, Decision::Deny).await,
        }
    }
}

impl Which {
    async fn route(&self, client: &Client) -> Result<String> {
        let id = match self.sandbox.as_deref() {
            None => String::new(),
            // A key that approves for another does not see that one's sandboxes.
            Some(id) if id.starts_with(caisson_model::SandboxId::PREFIX) => id.into(),
            Some(name) => client
                .get::<SandboxInfo>(&crate::ids::sandbox(client, name).await?)
                .await?
                .id
                .into(),
        };
        Ok(format!("/approvals?sandbox_id={}", escape(&id)))
    }
}

impl Answer {
    async fn give(&self, client: &Client, decision: Decision) -> Result<()> {
        let scope = if self.host { ApprovalScope::Host } else { ApprovalScope::Once };
        let answer = ApprovalAnswer { decision, scope };
        let give = async |id: &str| {
            client.tell(Method::POST, &format!("/approvals/{}", escape(id)), &answer).await
        };
        each(&self.approvals, give).await
    }
}

fn row(approval: &Approval) -> [String; 5] {
    [
        approval.id.to_string(),
        approval.sandbox_id.to_string(),
        format!("{} s", approval.expires_at.seconds_since(Time::now())),
        text::cut(&approval.attempt(), 120),
        text::cut(approval.body.as_deref().unwrap_or_default(), 40),
    ]
}
