//! A secret, and the token that it last bought. None of these has `Debug`.

use std::path::PathBuf;

use caisson_model::{AwsKeys, GitHubApp, OAuth2Client, SecretCommand, SecretSharing, Time};
use caisson_policy::HostPattern;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SecretRecord {
    pub name: String,
    pub hosts: Vec<HostPattern>,
    pub source: Source,
    /// Its token service may have an address that is not public.
    #[serde(default)]
    pub private: bool,
    /// Its keys are ids, so that a new key does not inherit by its name.
    #[serde(default)]
    pub sharing: SecretSharing,
    #[serde(default)]
    pub renewal: Renewal,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Value(String),
    File(PathBuf),
    Env(String),
    Oauth2(OAuth2Client),
    GithubApp(GitHubApp),
    Aws(AwsKeys),
    /// It only says whose output the row holds. What is run comes from the configuration.
    Command(SecretCommand),
}

/// What all processes and hosts know of a secret's short-lived tokens.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Renewal {
    pub token: Option<Token>,
    /// What the server gave in place of the source's.
    pub refresh_token: Option<String>,
    /// The last attempt's.
    pub failure: Option<Failure>,
    /// Until then one process is asking for a token, and no other may.
    pub claimed_until: Option<Time>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub value: String,
    /// For an AWS role, the id and the key that go with that session token.
    pub key: Option<(String, String)>,
    pub renew_at: Time,
    pub expires_at: Time,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// A guest reads this.
    pub message: String,
    /// How many attempts in a row have failed.
    pub count: u32,
    pub retry_at: Time,
}

impl SecretRecord {
    pub fn new(name: &str, hosts: Vec<HostPattern>, source: Source) -> Self {
        let (private, sharing, renewal) = Default::default();
        Self { name: name.into(), hosts, source, private, sharing, renewal }
    }

    /// Without what can be had again by asking.
    pub fn lasting(self) -> Self {
        let renewal = Renewal { refresh_token: self.renewal.refresh_token, ..Renewal::default() };
        Self { renewal, ..self }
    }
}
