//! `caisson ui`.

use caisson_client::Client;
use caisson_model::{Error, Result, SignInCode, Time};
use serde::Serialize;

use crate::host::Host;
use crate::print;

#[derive(Serialize)]
struct Link {
    url: String,
    expires_at: Time,
}

pub(crate) async fn perform(host: &Host) -> Result<()> {
    let client = host.daemon()?;
    let Client::Remote { base, .. } = &client else {
        return Err(Error::internal("the daemon has no URL"));
    };
    let SignInCode { code, expires_at } = client.post("/console/codes", &()).await?;
    // A daemon may listen on every address, and browsers refuse to open that one.
    let base = base.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:");
    // A browser sends no fragment to a server, so no proxy can log the code.
    let link = Link { url: format!("{base}/console#code={code}"), expires_at };
    host.show(&link, |link| print::line(&link.url))
}
