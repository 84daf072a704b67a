//! The address on which a host of a fleet serves the others.

use axum::Router;
use caisson_model::{Code, Error, Result};
use caisson_service::{Caisson, FleetSettings};
use tokio::net::{TcpListener, TcpStream};

/// Claims the address, and writes the port that it got into the settings.
pub async fn listen(fleet: &mut FleetSettings) -> Result<TcpListener> {
    let address = fleet.address()?;
    let refuse = |why: &dyn std::fmt::Display| {
        let remedy = "give the HOST:PORT at which other hosts reach this one";
        Error::new(Code::Unavailable, format!("fleet.advertise is {address:?}: {why}; {remedy}"))
    };
    let listener = TcpListener::bind(&address).await.map_err(|error| refuse(&error))?;
    let bound = listener.local_addr()?;
    if bound.ip().is_unspecified() {
        return Err(refuse(&"that names no host"));
    }
    fleet.advertise = Some(bound.to_string());
    Ok(listener)
}

pub async fn serve(caisson: Caisson, stream: TcpStream, router: Router) {
    match caisson.accept_peer(stream).await {
        Ok(stream) => caisson_http::serve(stream, router).await,
        Err(error) => tracing::debug!(%error, "a peer was refused"),
    }
}
