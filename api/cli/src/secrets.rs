//! `caisson secret`. A value is never an argument, where other users could see it.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use caisson_client::escape;
use caisson_model::{AwsKeys, Error, NewSecret, Page, Result, SecretInfo, SecretSharing, text};
use http::Method;
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde_json::{Value, json};

use crate::each::each;
use crate::host::Host;
use crate::print;

/// More than any secret, so that the daemon is the one to state the limit.
const MAX_INPUT: u64 = 64 << 10;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Store a secret, from stdin unless a flag says otherwise
    #[command(after_help = "Examples:
  caisson secret set example --host api.example.com --env EXAMPLE_API_KEY
  caisson secret set crm --host crm.example.com --oauth2 client.json
  caisson secret set data --host s3.us-east-1.amazonaws.com --aws-env")]
    Set {
        /// The name by which policies inject it
        name: String,
        /// A host to which it may be sent; `*.example.com` covers subdomains
        #[arg(long, alias = "hosts", required_unless_present = "value", value_delimiter = ',')]
        host: Vec<String>,
        /// Caught here, as the parser's own error would repeat it
        #[arg(hide = true, num_args = 1..)]
        value: Vec<String>,
        #[command(flatten)]
        source: Box<Source>,
        /// The GitHub App's key, as GitHub gave it
        #[arg(long, value_name = "PEM", requires = "github_app")]
        private_key: Option<PathBuf>,
        /// Let its token service have an address that is not public
        #[arg(long)]
        private: bool,
        #[command(flatten)]
        sharing: Box<Sharing>,
    },
    /// Choose which keys may inject a secret, in place of those that could
    #[command(
        after_help = "Example:\n  caisson secret share model --key ann,bob --header x-api-key"
    )]
    #[command(mut_arg("keys", |keys| keys.required(true)))]
    Share {
        /// Its name
        name: String,
        #[command(flatten)]
        sharing: Sharing,
    },
    /// Take a secret from the keys that it is shared with, and from their running sandboxes
    Unshare {
        /// Its name
        name: String,
    },
    /// List the secrets' names and hosts
    #[command(alias = "list")]
    Ls,
    /// Remove secrets
    Rm {
        /// Their names
        #[arg(required = true)]
        names: Vec<String>,
    },
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub(crate) struct Source {
    /// Read it from this file on the daemon's host, now and whenever that changes
    #[arg(long)]
    file: Option<PathBuf>,
    /// Take it from this variable of this shell
    #[arg(long, value_name = "NAME")]
    env: Option<String>,
    /// An OAuth client, from a JSON file or `-`: token_url, client_id, client_secret, scopes, refresh_token
    #[arg(long, value_name = "JSON")]
    oauth2: Option<PathBuf>,
    /// A GitHub App, likewise: app_id, installation_id, private_key, api_url, repositories, permissions
    #[arg(long, value_name = "JSON")]
    github_app: Option<PathBuf>,
    /// AWS keys, likewise: access_key_id, secret_access_key, session_token, role_arn
    #[arg(long, value_name = "JSON")]
    aws: Option<PathBuf>,
    /// AWS keys, from this shell's AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN
    #[arg(long)]
    aws_env: bool,
}

#[derive(clap::Args)]
pub(crate) struct Sharing {
    /// A key that may inject it, by id or name, or `*` for all
    #[arg(long = "key", alias = "keys", value_name = "KEY", value_delimiter = ',')]
    keys: Vec<String>,
    /// The one header in which they may inject it [default: Authorization]
    #[arg(long, requires = "keys")]
    header: Option<String>,
    /// That header's one format [default: `Bearer {}`, or `{}` with --header]
    #[arg(long, requires = "keys")]
    format: Option<String>,
    /// They may also inject it as this user's Basic password
    #[arg(long, value_name = "USER", requires = "keys")]
    basic_user: Option<String>,
    /// They may also inject it as a whole Basic login
    #[arg(long, requires = "keys")]
    basic: bool,
}

impl Action {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let client = host.any().await?;
        let route = |name: &str| format!("/secrets/{}", escape(name));
        let share = async |name: &str, sharing: SecretSharing| {
            client.tell(Method::PUT, &format!("{}/sharing", route(name)), &sharing).await
        };
        match self {
            Self::Set { name, host: hosts, value, source, private_key, private, sharing } => {
                if !value.is_empty() || name.contains('=') {
                    return Err(Error::invalid(
                        "other users can see an argument, so give the value on stdin, or with --env or --file: caisson secret set NAME --host HOST < FILE",
                    ));
                }
                let Sharing { keys, header, format, basic_user, basic } = *sharing;
                let rest = NewSecret { hosts, private, keys, ..NewSecret::default() };
                let mut new = json!(NewSecret { header, format, basic_user, basic, ..rest });
                let (kind, given) = source.read()?;
                new[kind] = given;
                if let Some(path) = private_key {
                    new[kind]["private_key"] = read(&path)?.into();
                }
                client.tell(Method::PUT, &route(&name), &new).await
            }
            Self::Share { name, sharing: Sharing { keys, header, format, basic_user, basic } } => {
                share(&name, SecretSharing { keys, header, format, basic_user, basic }).await
            }
            Self::Unshare { name } => share(&name, SecretSharing::default()).await,
            Self::Ls => host.show(&client.list("/secrets").await?, |page: &Page<SecretInfo>| {
                let row = |SecretInfo { name, source, hosts, sharing }: &SecretInfo| {
                    let keys = sharing.as_ref().map(|it| it.keys.join(",")).unwrap_or_default();
                    [name.clone(), source.clone(), hosts.join(","), keys]
                };
                print::table(["NAME", "SOURCE", "HOSTS", "KEYS"], page.items.iter().map(row));
            }),
            Self::Rm { names } => {
                each(&names, async |name| client.delete(&route(name)).await).await
            }
        }
    }
}

impl Source {
    /// The field of the request, and its value. The daemon checks that, and quotes none of it.
    fn read(self) -> Result<(&'static str, Value)> {
        let variable = |name: &str| {
            std::env::var(name).map_err(|_| Error::invalid(format!("{name} is not set")))
        };
        let tables = [("oauth2", self.oauth2), ("github_app", self.github_app), ("aws", self.aws)];
        if let Some((kind, path)) = tables.into_iter().find_map(|(kind, it)| Some((kind, it?))) {
            let invalid = |why: String| Error::invalid(why).during(path.display());
            return match serde_json::from_str(&read(&path)?) {
                Ok(table @ Value::Object(_)) => Ok((kind, table)),
                Ok(_) => Err(invalid("it must hold a JSON object".into())),
                Err(error) => Err(invalid(format!("it is not JSON: {error}"))),
            };
        } else if self.aws_env {
            let keys = AwsKeys {
                access_key_id: variable("AWS_ACCESS_KEY_ID")?,
                secret_access_key: variable("AWS_SECRET_ACCESS_KEY")?,
                session_token: variable("AWS_SESSION_TOKEN").ok().filter(|it| !it.is_empty()),
                ..AwsKeys::default()
            };
            return Ok(("aws", json!(keys)));
        }
        Ok(match (self.file, self.env) {
            (Some(path), _) => ("file", serde_json::to_value(std::path::absolute(path)?)?),
            (_, Some(name)) => ("value", variable(&name)?.into()),
            _ => ("value", ask()?.into()),
        })
    }
}

/// The text of a file, or of stdin for `-`.
fn read(path: &std::path::Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = match path.to_str() {
        Some("-") => io::stdin().take(MAX_INPUT).read_to_end(&mut bytes),
        _ => std::fs::File::open(path).and_then(|it| it.take(MAX_INPUT).read_to_end(&mut bytes)),
    };
    read.map_err(|error| Error::invalid(error).during(path.display()))?;
    text::decode(&bytes)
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
