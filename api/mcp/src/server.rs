//! The protocol's side of the tools: the handshake, the list, progress, and errors.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use caisson_model::{Error, Result};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities,
    ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::time::timeout;

use crate::arguments;
use crate::outcome::{Image, Outcome};
use crate::stdio::Stdio;
use crate::tools::Tools;

/// How often a tool call that is under way says so, if the client asked for progress.
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Server {
    tools: Arc<Tools>,
    instructions: String,
}

impl Server {
    /// `policy` is the sandbox's, as JSON.
    pub fn new(tools: Arc<Tools>, policy: &str) -> Self {
        let instructions = format!(
            "These tools act on one Linux sandbox. What it can reach is fixed by this policy, which \
             only the user can change, and all else is denied: {policy}"
        );
        Self { tools, instructions }
    }

    /// Serves on stdin and stdout, until stdin closes.
    pub async fn on_stdio(self) -> Result<()> {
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
        Ok(ListToolsResult::with_all_items(arguments::catalogue(&self.tools.offer())))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let name = request.name;
        let is_offered = arguments::catalogue(&self.tools.offer()).iter().any(|it| it.name == name);
        let call = arguments::parse(&name, request.arguments.unwrap_or_default());
        let Some(call) = call.filter(|_| is_offered) else {
            return Err(ErrorData::invalid_params(format!("there is no tool {name:.64?}"), None));
        };
        let outcome = async { self.tools.call(call?, context.id.to_string(), &context.ct).await };
        // The model reads a failed result, and can correct itself; it never sees a protocol error.
        let result = match with_progress(&context, outcome).await {
            Ok(Outcome { value, images }) => {
                let mut result = CallToolResult::structured(value);
                let image = |Image { media_type, base64 }| ContentBlock::image(base64, media_type);
                result.content.extend(images.into_iter().map(image));
                result
            }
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
