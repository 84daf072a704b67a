//! The flags that every command takes, and the way from them to a daemon or an engine.

use std::path::PathBuf;

use caisson_launch::Accel;
use serde::Serialize;
use tokio::sync::OnceCell;

use super::client::Client;
use super::print;
use crate::engine::Folder;
use crate::error::{Code, Error, Result};
use crate::{Caisson, Config};

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub(super) struct Host {
    /// Print data as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Where records, layers, secrets and the CA live [default: $CAISSON_DATA_DIR, or ~/.local/share/caisson]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A TOML file of upstreams, registries, pools and limits
    #[arg(long, global = true, value_name = "FILE", env = "CAISSON_CONFIG")]
    config: Option<PathBuf>,
    /// Where VMMs run: auto, kvm or emulated [default: auto]
    #[arg(long, global = true, value_name = "HOW", env = "CAISSON_ACCEL")]
    accel: Option<Accel>,
    #[arg(skip)]
    engine: OnceCell<Caisson>,
}

impl Host {
    pub fn config(&self) -> Result<Config> {
        let mut config =
            self.config.as_deref().map_or_else(|| Ok(Config::default()), Config::load)?;
        config.data_dir = self.data_dir.clone().or(config.data_dir);
        config.accel = self.accel.unwrap_or(config.accel);
        Ok(config)
    }

    /// An engine in this process, whose sandboxes end with it.
    pub async fn engine(&self) -> Result<&Caisson> {
        self.engine.get_or_try_init(async || Caisson::open(self.config()?).await).await
    }

    pub async fn own(&self) -> Result<Client> {
        Ok(Client::Own(self.engine().await?.clone()))
    }

    pub fn daemon(&self) -> Result<Client> {
        self.find_daemon()?.ok_or_else(|| {
            let message =
                "no daemon is running; start one with `caisson serve`, or set CAISSON_URL";
            Error::new(Code::Unavailable, message)
        })
    }

    /// The daemon if there is one, and else an engine in this process, for what only needs the
    /// data folder.
    pub async fn any(&self) -> Result<Client> {
        match self.find_daemon()? {
            Some(daemon) => Ok(daemon),
            None => self.own().await,
        }
    }

    fn find_daemon(&self) -> Result<Option<Client>> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let folder = || self.config()?.data_dir();
        let Some(url) = variable("CAISSON_URL")
            .map_or_else(|| folder().map(|f| Folder::daemon_url(&f)), |url| Ok(Some(url)))?
        else {
            return Ok(None);
        };
        let token = match variable("CAISSON_TOKEN") {
            Some(token) => token,
            None => std::fs::read_to_string(folder()?.join("token")).map_err(|error| {
                let message =
                    format!("cannot read the data folder's token ({error}); set CAISSON_TOKEN");
                Error::new(Code::Unauthorized, message)
            })?,
        };
        Client::remote(url.trim(), token.trim()).map(Some)
    }

    /// Prints `data` as JSON if that was asked for, and else calls `plainly`.
    pub fn show<T: Serialize>(&self, data: &T, plainly: impl FnOnce(&T)) -> Result<()> {
        if self.json {
            print::line(&serde_json::to_string_pretty(data)?);
        } else {
            plainly(data);
        }
        Ok(())
    }

    pub async fn close(&self) {
        if let Some(engine) = self.engine.get() {
            engine.clone().close().await;
        }
    }
}
