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

#[cfg(test)]
mod tests {
    use super::*;

    /// Only add to this text: each release must open it.
    const STORED: &str = r#"[
        {"name": "a", "hosts": ["a.test"], "source": {"value": "v"}},
        {"name": "b", "hosts": ["a.test"], "private": true, "sharing": {"keys": ["*"], "header": "X"},
         "source": {"oauth2": {"token_url": "u", "client_id": "i", "refresh_token": "first"}},
         "renewal": {"refresh_token": "last", "claimed_until": "2027-01-01T00:00:00Z",
            "token": {"value": "t", "renew_at": "2027-01-01T00:00:00Z", "expires_at": "2027-01-01T00:00:00Z"}}},
        {"name": "c", "hosts": [], "source": {"github_app": {"app_id": 1, "installation_id": "2", "private_key": "k"}}},
        {"name": "d", "hosts": [], "source": {"aws": {"access_key_id": "i", "secret_access_key": "k"}}},
        {"name": "e", "hosts": [], "source": {"command": {"argv": ["p"]}}}
    ]"#;

    #[test]
    fn each_kind_of_stored_secret_opens_and_its_refresh_token_is_lasting() {
        let records: Vec<SecretRecord> = serde_json::from_str(STORED).unwrap();
        assert!(records[0].sharing.keys.is_empty() && records[1].renewal.token.is_some());
        let kept = Renewal { refresh_token: Some("last".into()), ..Renewal::default() };
        assert!(records[1].clone().lasting().renewal == kept);
    }
}
