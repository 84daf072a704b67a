//! `caisson secret`. A value is never an argument, where other users could see it.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use caisson_client::escape;
use caisson_model::{Error, NewSecret, Page, Result, SecretInfo, text};
use http::Method;
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};

use crate::each::each;
use crate::host::Host;
use crate::print;

/// More than any secret, so that the daemon is the one to state the limit.
const MAX_INPUT: u64 = 64 << 10;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Store a secret, from stdin unless a flag says otherwise
    #[command(
        after_help = "Example:\n  caisson secret set example --host api.example.com --env EXAMPLE_API_KEY"
    )]
    Set {
        /// The name by which policies inject it
        name: String,
        /// A host to which it may be sent; `*.example.com` covers subdomains
        #[arg(long, alias = "hosts", required = true, value_delimiter = ',')]
        host: Vec<String>,
        /// Read it from this file on the daemon's host, now and whenever that changes
        #[arg(long, conflicts_with = "env")]
        file: Option<PathBuf>,
        /// Take it from this variable of this shell
        #[arg(long, value_name = "NAME")]
        env: Option<String>,
    },
    /// List the secrets' names and hosts
    Ls,
    /// Remove secrets
    Rm {
        /// Their names
        #[arg(required = true)]
        names: Vec<String>,
    },
}

impl Action {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let client = host.any().await?;
        let route = |name: &str| format!("/secrets/{}", escape(name));
        match self {
            Self::Set { name, host: hosts, file, env } => {
                let value = match (&file, env) {
                    (Some(_), _) => None,
                    (_, Some(name)) => Some(
                        std::env::var(&name)
                            .map_err(|_| Error::invalid(format!("{name} is not set")))?,
                    ),
                    _ => Some(ask()?),
                };
                let file = file.map(std::path::absolute).transpose()?;
                client
                    .tell(Method::PUT, &route(&name), &NewSecret { value, file, env: None, hosts })
                    .await
            }
            Self::Ls => host.show(&client.list("/secrets").await?, |page: &Page<SecretInfo>| {
                let row = |secret: &SecretInfo| {
                    [secret.name.clone(), secret.source.clone(), secret.hosts.join(",")]
                };
                print::table(["NAME", "SOURCE", "HOSTS"], page.items.iter().map(row));
            }),
            Self::Rm { names } => {
                each(&names, async |name| client.delete(&route(name)).await).await
            }
        }
    }
}

/// All of stdin, or one line typed unseen on a terminal.
fn ask() -> Result<String> {
    let stdin = io::stdin();
    if !stdin.is_terminal() {
        let mut bytes = Vec::new();
        stdin.take(MAX_INPUT).read_to_end(&mut bytes)?;
        return text::decode(&bytes);
    }
    print::aside("Type the secret, then Enter:");
    let before = tcgetattr(&stdin).map_err(io::Error::from)?;
    let mut quiet = before.clone();
    quiet.local_modes -= LocalModes::ECHO;
    tcsetattr(&stdin, OptionalActions::Now, &quiet).map_err(io::Error::from)?;
    let line = stdin.lock().take(MAX_INPUT);
    let line = io::BufRead::lines(line).next().transpose();
    tcsetattr(&stdin, OptionalActions::Now, &before).map_err(io::Error::from)?;
    Ok(line?.unwrap_or_default())
}
