//! `caisson mcp`: one sandbox, served to an agent over the Model Context Protocol.

mod arguments;
mod envelope;
mod lease;
mod stdio;
mod tools;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use caisson_client::{self as client, Client};
use caisson_model::{self as model, Error, NewCommand, Result, SandboxInfo};
use futures_util::FutureExt;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities,
    ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use stdio::Stdio;
use tokio::sync::watch;
use tokio::time::timeout;
use tools::Tools;

use crate::attach::Signals;
use crate::copy::Mounts;
use crate::flags::Shape;
use crate::host::Host;
use crate::print;

/// How often a tool call that is under way says so, if the client asked for progress.
const PROGRESS_EVERY: Duration = Duration::from_secs(1);
/// How long the end waits for a daemon's sandbox that is still starting, so as to delete it.
const LAST_WAIT: Duration = Duration::from_secs(10);

/// Serve one new sandbox to an agent, as MCP tools on stdin and stdout. Needs no daemon
#[derive(clap::Args)]
#[command(after_help = "\
The tools are run, read, write, snapshot and rollback. None of them can widen the policy.
With CAISSON_URL or CAISSON_TOKEN set, the sandbox is made by that daemon, with that token.

Example:
  caisson mcp --image base --grant pip --mount .:/src -w /src")]
pub(crate) struct Mcp {
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    mounts: Mounts,
    /// Run commands, and write files, as this user [default: the image's, or root]
    #[arg(short, long)]
    user: Option<String>,
    /// The working directory of a command that gives none
    #[arg(short = 'w', long, value_name = "DIR")]
    cwd: Option<String>,
    /// End a command that gives no timeout after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u64,
}

impl Mcp {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let Self { shape, mounts, user, cwd, timeout: seconds } = self;
        let (must_ask, new) = (shape.ask, shape.request()?);
        model::check_seconds("--timeout", Some(seconds))?;
        mounts.check()?;
        let mut signals = Signals::listen()?;
        let is_set = |name| std::env::var(name).is_ok_and(|value| !value.trim().is_empty());
        let client = match is_set("CAISSON_URL") || is_set("CAISSON_TOKEN") {
            true => host.any().await?,
            false => host.own().await?,
        };
        let remote = !matches!(client, Client::Own(_));
        if must_ask && !remote {
            return Err(Error::invalid(
                "--ask needs a daemon to take the answers; set CAISSON_URL",
            ));
        }
        let new = if remote { lease::applied_to(new) } else { new };
        let policy = new.policy.clone().unwrap_or_default();
        let instructions = format!(
            "These tools act on one Linux sandbox. What it can reach is fixed by this policy, which \
             only the user can change, and all else is denied: {}",
            serde_json::to_string(&policy)?
        );
        let (announce, sandbox) = watch::channel(None);
        let defaults =
            NewCommand { user, cwd, timeout_seconds: Some(seconds), ..NewCommand::default() };
        let tools = Arc::new(Tools::new(client.clone(), sandbox, defaults));

        // A client gives up on a server that is slow to answer, and a first image takes minutes.
        let created =
            client.post::<SandboxInfo>("/sandboxes", &new).map(|info| info.map(|it| it.id));
        let created = created.shared();
        let prepare = async {
            let made = async {
                let id = created.clone().await?;
                if remote {
                    lease::renew(&client, &client::sandbox(&id)).await?;
                }
                mounts.copy_into(&client, &id).await?;
                print::aside(&format!("sandbox {id} is ready"));
                Ok::<_, Error>(id)
            };
            let made = made.await.inspect_err(print::error);
            announce.send_replace(Some(made.clone().map(String::from)));
            match made {
                Ok(id) if remote => lease::keep(&client, &client::sandbox(&id)).await,
                _ => std::future::pending().await,
            }
        };
        let served = tokio::select! {
            served = Server { tools: tools.clone(), instructions }.until_closed() => served,
            never = prepare => never,
            _ = signals.next() => Ok(()),
        };
        // Without a daemon, the sandboxes are deleted at the close.
        let delete = async {
            if remote && let Ok(Ok(id)) = timeout(LAST_WAIT, created).await {
                let deleted = client.delete(&client::sandbox(&id)).await;
                deleted.unwrap_or_else(|error| print::error(&error));
            }
        };
        tokio::join!(delete, tools.delete_snapshots());
        served
    }
}

struct Server {
    tools: Arc<Tools>,
    instructions: String,
}

impl Server {
    async fn until_closed(self) -> Result<()> {
        match self.serve(Stdio::new()).await {
            Ok(service) => Ok(service.waiting().await.map(drop)?),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(Error::invalid(error).during("stdin is not an MCP client")),
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("caisson", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(arguments::catalogue()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let name = request.name;
        let Some(call) = arguments::parse(&name, request.arguments.unwrap_or_default()) else {
            return Err(ErrorData::invalid_params(format!("there is no tool {name:.64?}"), None));
        };
        let outcome = async { self.tools.call(call?, context.id.to_string(), &context.ct).await };
        // The model reads a failed result, and can correct itself; it never sees a protocol error.
        let result = match with_progress(&context, outcome).await {
            Ok(value) => CallToolResult::structured(value),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(error.to_string())]),
        };
        Ok(result.into())
    }
}

/// A client gives up on a call of which it hears nothing. The progress is a count with no total.
async fn with_progress<T>(
    context: &RequestContext<RoleServer>,
    work: impl Future<Output = T>,
) -> T {
    let Some(token) = context.meta.get_progress_token() else { return work.await };
    let (mut work, mut count) = (pin!(work), 0.0);
    loop {
        if let Ok(done) = timeout(PROGRESS_EVERY, &mut work).await {
            return done;
        }
        count += 1.0;
        // Waiting for it keeps it ahead of the result, after which its token means nothing.
        let progress = ProgressNotificationParam::new(token.clone(), count);
        let _ = context.peer.notify_progress(progress).await;
    }
}
