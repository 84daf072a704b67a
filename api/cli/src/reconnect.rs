//! Rides out a restart of the daemon, which a sandbox and its commands outlive.

use std::time::{Duration, Instant};

use caisson_client::Client;
use caisson_model::{Code, Result};
use parking_lot::Mutex;

use crate::host::Host;

/// How long a daemon may be away.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Reconnecting<'a> {
    host: &'a Host,
    client: Mutex<Client>,
}

impl<'a> Reconnecting<'a> {
    pub fn new(host: &'a Host, client: &Client) -> Self {
        Self { host, client: client.clone().into() }
    }

    pub fn client(&self) -> Client {
        self.client.lock().clone()
    }

    /// Repeats `call`, which must be safe to repeat, until a daemon answers it.
    pub async fn call<T>(&self, mut call: impl AsyncFnMut(&Client) -> Result<T>) -> Result<T> {
        let mut away_since = None;
        loop {
            let (client, began) = (self.client(), Instant::now());
            let error = match call(&client).await {
                Err(error)
                    if error.code() == Code::Unavailable && !matches!(client, Client::Own(_)) =>
                {
                    error
                }
                done => return done,
            };
            // A call that lasted had its daemon, and this is a new loss.
            away_since.take_if(|_| began.elapsed() > PATIENCE / 10);
            // The token goes only to a daemon that the data folder names now: the old port is anyone's.
            loop {
                if away_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                    return Err(error);
                }
                tokio::time::sleep(PAUSE).await;
                if let Ok(found) = self.host.daemon() {
                    *self.client.lock() = found;
                    break;
                }
            }
        }
    }
}
