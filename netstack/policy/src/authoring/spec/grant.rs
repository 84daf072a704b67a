//! One grant, as written.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::REGISTRY_SECRET_PREFIX;
use super::table::Table;
use crate::spec::is_default;
use crate::text::shown;
use crate::url::Url;
use crate::{BudgetSpec, Host, PolicyError, WhenTainted};

/// Leave for a tool to work. It expands to the narrowest rules that the tool needs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(remote = "Self")]
#[non_exhaustive]
pub struct GrantSpec {
    /// `pip`, `uv`, `npm`, `cargo`, `go`, `maven`, `conda`, `huggingface`, `apt`, `git`, `oci`, or a tool that the operator added.
    pub tool: String,
    /// The repository, for `git`. For other tools, a registry in place of the host's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// Where the registry at `url` keeps its files, if that is on another host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub downloads: Vec<String>,
    /// For `oci`, where the registry at `url` has its token service, if that is on another host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub token_service: Option<String>,
    /// Whether `url` and `downloads` may have addresses that are not public.
    #[serde(default, skip_serializing_if = "is_default")]
    pub private: bool,
    /// Only these packages. List their dependencies too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub packages: Option<Vec<String>>,
    /// A stored secret, sent to the registry or repository as the tool would send it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret: Option<String>,
    /// Sends the secret as this user's Basic password.
    #[serde(default, skip_serializing_if = "is_default")]
    pub basic_user: Option<String>,
    /// The refs that `git` may write. None may be deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub push: Vec<String>,
    /// For a model's API, only these models; `*` is any text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub models: Option<Vec<String>>,
    /// What that service may also do on its own side, such as `web_search`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub features: Vec<String>,
    /// More values that its beta header may have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub betas: Vec<String>,
    /// Whether a response taints the sandbox.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taints: bool,
    /// Whether the grant still applies in a tainted sandbox.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when_tainted: WhenTainted,
    /// The most that may be sent under this grant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Option<BudgetSpec>,
}

impl GrantSpec {
    /// The grant that says nothing but `tool`.
    pub fn new(tool: &str) -> Self {
        Self { tool: tool.trim().to_ascii_lowercase(), ..Self::default() }
    }

    fn urls(&self) -> impl Iterator<Item = Result<Url, PolicyError>> {
        let exact = self.url.iter().chain(&self.token_service).map(|url| Url::parse(url));
        exact.chain(self.downloads.iter().map(|url| Ok(Url::parse_wildcard(url)?.0)))
    }

    pub(super) fn needs_operator(&self) -> Option<&'static str> {
        let mut urls = self.urls().flatten();
        if self.private {
            Some("is `private`")
        } else if urls.any(|url| matches!(url.target.host, Host::Address(_))) {
            Some("names an address")
        } else if self.secret.as_ref().is_some_and(|it| it.starts_with(REGISTRY_SECRET_PREFIX)) {
            Some("injects a registry's credential")
        } else {
            None
        }
    }
}

impl FromStr for GrantSpec {
    type Err = PolicyError;

    /// Reads `TOOL`, `TOOL=URL` or `TOOL=PACKAGE,PACKAGE`.
    fn from_str(text: &str) -> Result<Self, PolicyError> {
        let (tool, rest) = text.split_once('=').map_or((text, None), |(a, b)| (a, Some(b)));
        let mut grant = Self { tool: tool.to_owned(), ..Self::default() };
        match rest {
            // Maven's names have a colon too.
            Some(url) if url.contains(':') && url.contains(['/', '@']) => {
                grant.url = Some(url.to_owned())
            }
            Some(names) => grant.packages = Some(names.split(',').map(str::to_owned).collect()),
            None => {}
        }
        grant.finish()
    }
}

impl Table for GrantSpec {
    const EXPECTED: &'static str = "a tool's name, or a grant such as { tool = \"pip\" }";

    fn from_short(text: &str) -> Option<Result<Self, PolicyError>> {
        Some(text.parse())
    }

    fn to_short(&self) -> Option<String> {
        (*self == Self { tool: self.tool.clone(), ..Self::default() }).then(|| self.tool.clone())
    }

    fn finish(mut self) -> Result<Self, PolicyError> {
        self.tool = self.tool.trim().to_ascii_lowercase();
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if self.tool.is_empty() || !self.tool.bytes().all(plain) {
            return Err(PolicyError::new(format!(
                "`{}` is not a tool's name; write TOOL, TOOL=PACKAGE,PACKAGE or TOOL=URL",
                shown(&self.tool)
            )));
        }
        let lists = self.packages.iter_mut().chain([&mut self.downloads, &mut self.push]).flatten();
        let single =
            [&mut self.url, &mut self.token_service, &mut self.secret, &mut self.basic_user];
        for text in lists.chain(single.into_iter().flatten()) {
            *text = text.trim().to_owned();
        }
        self.features.iter_mut().for_each(|name| name.make_ascii_lowercase());
        let names = self.models.iter_mut().chain([&mut self.features, &mut self.betas]);
        names.map(Vec::as_mut_slice).try_for_each(super::content::tidy_names)?;
        self.urls().try_for_each(|url| url.map(drop))?;
        Ok(self)
    }
}
