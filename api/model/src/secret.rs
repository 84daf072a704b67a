//! Secrets.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A secret to store. Give one of `value`, `file`, `env`, `oauth2`, `github_app` and `aws`.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewSecret {
    /// The secret itself.
    pub value: Option<String>,
    /// A file on the host that holds it, and is read again when it changes. Operator only.
    #[schema(value_type = Option<String>)]
    pub file: Option<PathBuf>,
    /// A variable of the daemon's environment that holds it. Operator only.
    pub env: Option<String>,
    /// An OAuth client, whose access tokens requests carry.
    #[serde(skip_serializing_if = "is_default")]
    pub oauth2: Option<OAuth2Client>,
    /// A GitHub App, whose installation tokens requests carry.
    #[serde(skip_serializing_if = "is_default")]
    pub github_app: Option<GitHubApp>,
    /// AWS keys, with which requests are signed.
    #[serde(skip_serializing_if = "is_default")]
    pub aws: Option<AwsKeys>,
    /// The only hosts to which it may be sent: names, or `*.example.com`.
    pub hosts: Vec<String>,
    /// Its token service may have an address that is not public. Operator only.
    #[serde(skip_serializing_if = "is_default")]
    pub private: bool,
    /// The ids or names of the keys that may inject it, or `["*"]` for all. Operator only.
    #[serde(skip_serializing_if = "is_default")]
    pub keys: Vec<String>,
    /// The one header in which those keys may inject it, as in a policy's `inject`.
    #[serde(skip_serializing_if = "is_default")]
    pub header: Option<String>,
    /// That header's one format, likewise.
    #[serde(skip_serializing_if = "is_default")]
    pub format: Option<String>,
    /// They may also inject it as this user's Basic password.
    #[serde(skip_serializing_if = "is_default")]
    pub basic_user: Option<String>,
    /// They may also inject it as a whole Basic login.
    #[serde(skip_serializing_if = "is_default")]
    pub basic: bool,
}

/// Which keys may inject one of the operator's secrets, and in what form.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SecretSharing {
    /// Their ids or names, or `["*"]` for all. With none, the secret is not shared.
    pub keys: Vec<String>,
    /// The one header in which they may inject it, as in a policy's `inject`.
    #[serde(skip_serializing_if = "is_default")]
    pub header: Option<String>,
    /// That header's one format, likewise.
    #[serde(skip_serializing_if = "is_default")]
    pub format: Option<String>,
    /// They may also inject it as this user's Basic password.
    #[serde(skip_serializing_if = "is_default")]
    pub basic_user: Option<String>,
    /// They may also inject it as a whole Basic login.
    #[serde(skip_serializing_if = "is_default")]
    pub basic: bool,
}

/// A client of an OAuth 2 server.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth2Client {
    /// The server's token endpoint, with `https`.
    pub token_url: String,
    /// The client's id.
    pub client_id: String,
    /// Its secret. A public client has none.
    pub client_secret: Option<String>,
    /// The scopes to ask for.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// A user's refresh token. Without one, the grant is `client_credentials`.
    pub refresh_token: Option<String>,
    /// Sends the id and the secret in the body (`client_secret_post`), and not as a Basic login.
    #[serde(default)]
    pub secret_in_body: bool,
    /// Further parameters of the request, such as `audience` or `resource`.
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
}

/// One installation of a GitHub App.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GitHubApp {
    /// The app's id, or its client id.
    pub app_id: GitHubId,
    /// Its RSA key, in PEM.
    pub private_key: String,
    /// The installation's id.
    pub installation_id: GitHubId,
    /// By default `https://api.github.com`.
    pub api_url: Option<String>,
    /// The names of the repositories that a token covers. By default, all of the installation's.
    pub repositories: Option<Vec<String>>,
    /// Such as `{"contents": "read"}`. By default, all of the installation's.
    pub permissions: Option<BTreeMap<String, String>>,
}

/// An id that GitHub gave.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "an id is a number or a string")]
pub enum GitHubId {
    /// As a number.
    Number(u64),
    /// As text.
    Text(String),
}

impl Default for GitHubId {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl fmt::Display for GitHubId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Text(text) => text.trim().fmt(out),
        }
    }
}

/// Keys of AWS, or of a service that takes its signatures.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AwsKeys {
    /// The key's id.
    pub access_key_id: String,
    /// The key.
    pub secret_access_key: String,
    /// What comes with a temporary key.
    pub session_token: Option<String>,
    /// A role to assume. Requests are then signed with its temporary keys.
    pub role_arn: Option<String>,
    /// What the role's trust policy asks for, if anything.
    pub external_id: Option<String>,
    /// Where the role is assumed. By default `https://sts.amazonaws.com`.
    pub sts_url: Option<String>,
    /// That endpoint's region. By default the one in its name, or `us-east-1`.
    pub sts_region: Option<String>,
}

/// A `[secrets.NAME]` of the configuration: a secret that a program of the host prints.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConfiguredSecret {
    /// The program.
    pub command: SecretCommand,
    /// As in [`NewSecret`].
    pub hosts: Vec<String>,
    /// As in [`NewSecret`].
    pub keys: Vec<String>,
    /// As in [`NewSecret`].
    pub header: Option<String>,
    /// As in [`NewSecret`].
    pub format: Option<String>,
    /// As in [`NewSecret`].
    pub basic_user: Option<String>,
    /// As in [`NewSecret`].
    pub basic: bool,
}

/// A program that prints a secret.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SecretCommand {
    /// The program and its arguments. No shell reads them.
    pub argv: Vec<String>,
    /// How long what it prints is good for. By default 300.
    pub ttl_seconds: Option<u64>,
}

/// A secret, without its value.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SecretInfo {
    /// Its name.
    pub name: String,
    /// The only hosts to which it may be sent.
    pub hosts: Vec<String>,
    /// `value`, `file`, `env`, `oauth2`, `github_app`, `aws` or `command`.
    pub source: String,
    /// How the operator shares it. A key sees no id here but its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sharing: Option<SecretSharing>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Shows one field, which is no secret.
macro_rules! debug_only {
    ($($type:ident.$field:ident),*) => {$(
        impl fmt::Debug for $type {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut out = out.debug_struct(stringify!($type));
                out.field(stringify!($field), &self.$field).finish_non_exhaustive()
            }
        }
    )*};
}

debug_only!(NewSecret.hosts, OAuth2Client.client_id, GitHubApp.app_id, AwsKeys.role_arn);
