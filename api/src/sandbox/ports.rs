//! Connections from a caller to a server in the guest.

use caisson_agent_protocol::Request;
use tokio::io::{AsyncRead, AsyncWrite};

use super::Sandbox;
use crate::error::{Code, Error, Result};

impl Sandbox {
    /// Connects to a TCP port on the guest's loopback. The trace records it.
    pub async fn connect(
        &self,
        port: u16,
    ) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        let (mut session, using) = self.session().await?;
        self.cell()?.note("port_opened", Some(format!("a caller connected to port {port}")));
        session.call(&Request::Connect { port }).await.map_err(|error| match error.code() {
            Code::Conflict => Error::new(
                Code::UpstreamFailed,
                format!("nothing in the guest listens on port {port}"),
            ),
            _ => error,
        })?;
        let (reader, writer) = tokio::io::split(session.into_stream());
        // The closure owns `using`, so an open connection keeps the sandbox from idling.
        let reader = tokio_util::io::InspectReader::new(reader, move |_| _ = &using);
        Ok(tokio::io::join(reader, writer))
    }
}
