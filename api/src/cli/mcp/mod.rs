//! `caisson mcp`: one sandbox, served to an agent over the Model Context Protocol.

mod arguments;
mod tools;

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::sync::watch;
use tools::Tools;

use super::attach::Signals;
use super::copy::Mounts;
use super::flags::Shape;
use super::{Host, print};
use crate::error::{Error, Result};
use crate::model::{self, NewCommand};

/// Serve one new sandbox to an agent, as MCP tools on stdin and stdout. Needs no daemon
#[derive(clap::Args)]
#[command(after_help = "\
The tools are run, read, write, snapshot and rollback. None of them can widen the policy.

Example:
  caisson mcp --image base --grant pip --mount .:/src -w /src")]
pub(super) struct Mcp {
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
        let Self { shape, mounts, user, cwd, timeout } = self;
        let new = shape.request()?;
        model::check_seconds("--timeout", Some(timeout))?;
        mounts.check()?;
        let mut signals = Signals::listen()?;
        let caisson = host.engine().await?;
        let policy = new.policy.clone().unwrap_or_default();
        let instructions = format!(
            "These tools act on one Linux sandbox. What it can reach is fixed by this policy, which \
             only the user can change, and all else is denied: {}",
            serde_json::to_string(&policy)?
        );
        let (announce, sandbox) = watch::channel(None);
        let defaults =
            NewCommand { user, cwd, timeout_seconds: Some(timeout), ..NewCommand::default() };
        let tools = Arc::new(Tools::new(sandbox, defaults));

        // A client gives up on a server that is slow to answer, and a first image takes minutes.
        let prepare = async {
            let made = async {
                let sandbox = caisson.create(new).await?;
                mounts.copy_into(&host.own().await?, sandbox.id()).await?;
                print::aside(&format!("sandbox {} is ready", sandbox.id()));
                Ok::<_, Error>(sandbox)
            };
            announce.send_replace(Some(made.await.inspect_err(print::error)));
            std::future::pending().await
        };
        let served = tokio::select! {
            served = Server { tools: tools.clone(), instructions }.until_closed() => served,
            never = prepare => never,
            _ = signals.next() => Ok(()),
        };
        tools.delete_snapshots(caisson).await;
        served
    }
}

struct Server {
    tools: Arc<Tools>,
    instructions: String,
}

impl Server {
    async fn until_closed(self) -> Result<()> {
        match self.serve((tokio::io::stdin(), tokio::io::stdout())).await {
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
        let result = match outcome.await {
            Ok(value) => CallToolResult::structured(value),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(error.to_string())]),
        };
        Ok(result.into())
    }
}
