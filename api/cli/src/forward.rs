//! `caisson forward`.

use std::net::Ipv4Addr;

use caisson_client::sandbox;
use caisson_model::{Code, Error, Result, SandboxInfo};
use tokio::net::TcpListener;

use crate::host::Host;
use crate::print;

/// Forward a local port to a server in a sandbox
#[derive(clap::Args)]
#[command(after_help = "Example:\n  caisson forward job 8080:80")]
pub(crate) struct Forward {
    /// The sandbox's id or name
    sandbox: String,
    /// The port on this machine's loopback, and the guest's; 0 picks a free local one
    #[arg(value_name = "[LOCAL:]GUEST", value_parser = ports)]
    ports: (u16, u16),
}

impl Forward {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let (client, (local, guest)) = (host.daemon()?, self.ports);
        let info: SandboxInfo =
            client.get(&crate::ids::sandbox(&client, &self.sandbox).await?).await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await.map_err(|error| {
            Error::new(
                Code::Unavailable,
                format!("cannot listen on port {local}: {error}; choose another"),
            )
        })?;
        print::line(&format!("{} -> port {guest} of {}", listener.local_addr()?, info.id));
        loop {
            let (mut stream, _) = listener.accept().await?;
            let _ = stream.set_nodelay(true);
            let (client, route) =
                (client.clone(), format!("{}/tunnel?port={guest}", sandbox(&info.id)));
            tokio::spawn(async move {
                match client.upgrade(http::Request::builder(), &route, "tcp").await {
                    Ok(mut tunnel) => {
                        drop(tokio::io::copy_bidirectional(&mut stream, &mut tunnel).await)
                    }
                    Err(error) => print::error(&error),
                }
            });
        }
    }
}

fn ports(text: &str) -> Result<(u16, u16), String> {
    let (local, guest) = text.split_once(':').unwrap_or((text, text));
    local.parse().ok().zip(guest.parse().ok()).ok_or_else(|| "give ports, such as 8080:80".into())
}
