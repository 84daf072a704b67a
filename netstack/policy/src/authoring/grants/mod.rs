//! Grants: what each tool needs of the network, kept as data and expanded to plain rules.

mod definition;
mod expand;
mod oci;
mod package;
mod service;
mod template;

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use definition::{Definition, Kind};
pub use expand::{Expansion, expand};

use crate::authoring::limits::MAX_LIST;
use crate::authoring::spelling::suggestion;
use crate::text::shown;
use crate::{Facts, GrantSpec, InjectSpec, PolicyError, Target};

const BUILT_IN: [(&str, &str); 12] = [
    ("anthropic", include_str!("../../../grants/anthropic.toml")),
    ("apt", include_str!("../../../grants/apt.toml")),
    ("cargo", include_str!("../../../grants/cargo.toml")),
    ("conda", include_str!("../../../grants/conda.toml")),
    ("git", include_str!("../../../grants/git.toml")),
    ("go", include_str!("../../../grants/go.toml")),
    ("huggingface", include_str!("../../../grants/huggingface.toml")),
    ("maven", include_str!("../../../grants/maven.toml")),
    ("npm", include_str!("../../../grants/npm.toml")),
    ("oci", include_str!("../../../grants/oci.toml")),
    ("openai", include_str!("../../../grants/openai.toml")),
    ("pip", include_str!("../../../grants/pip.toml")),
];

/// The tools that can be granted.
#[derive(Debug, Clone)]
pub struct Grants(BTreeMap<String, Arc<Definition>>);

impl Grants {
    /// Those in the folder `grants` of this crate.
    pub fn builtin() -> Self {
        // A test holds that each of them parses.
        static PARSED: LazyLock<Grants> = LazyLock::new(|| {
            let parse = |(name, text): (&str, &str)| {
                Some((name.to_owned(), Arc::new(Definition::parse(text.as_bytes(), name).ok()?)))
            };
            Grants(BUILT_IN.into_iter().filter_map(parse).collect())
        });
        PARSED.clone()
    }

    /// The built-in grants, and one for each `TOOL.toml` in `dir`, which may replace one of them.
    /// It then keeps that one's default registry, unless it names its own. A `dir` that does not
    /// exist adds none.
    pub fn load(dir: &Path) -> Result<Self, PolicyError> {
        let unreadable = |path: &Path, error| {
            PolicyError::new(format!("cannot be read: {error}")).at(path.display())
        };
        let mut grants = Self::builtin();
        let entries = match std::fs::read_dir(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(grants),
            entries => entries.map_err(|error| unreadable(dir, error))?,
        };
        for entry in entries {
            let path = entry.map_err(|error| unreadable(dir, error))?.path();
            let file_name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            // Editors and archivers leave hidden files beside the real ones.
            let Some(tool) = file_name.strip_suffix(".toml").filter(|it| !it.starts_with('.'))
            else {
                continue;
            };
            let grant: GrantSpec = tool.parse().map_err(|it: PolicyError| it.at(path.display()))?;
            let bytes = std::fs::read(&path).map_err(|error| unreadable(&path, error))?;
            let mut definition = Definition::parse(&bytes, &path.display().to_string())?;
            let replaced = || grants.0.get(&grant.tool)?.default_registry.clone();
            definition.default_registry = definition.default_registry.or_else(replaced);
            grants.0.insert(grant.tool, Arc::new(definition));
        }
        Ok(grants)
    }

    /// Every name that a grant may use, in order.
    pub fn names(&self) -> Vec<&str> {
        let aliases = self.0.values().flat_map(|definition| &definition.aliases);
        let mut names: Vec<_> = self.0.keys().chain(aliases).map(String::as_str).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The key in [`Registries`] that `grant` needs, if it does not bring its own URL.
    pub fn registry_of(&self, grant: &GrantSpec) -> Result<Option<&str>, PolicyError> {
        let (tool, definition) = self.get(&grant.tool)?;
        let has_registry = !matches!(definition.kind, Kind::Repository | Kind::Service);
        Ok((has_registry && grant.url.is_none()).then_some(tool))
    }

    /// Whether each of `tool`'s configured URLs is an index, as with apt. Otherwise the first is,
    /// and the rest are where it keeps its files.
    pub fn has_only_indexes(&self, tool: &str) -> bool {
        self.get(tool).is_ok_and(|(_, definition)| definition.kind == Kind::Archives)
    }

    /// The URLs of `tool`'s registry on a host that configures none, in the order of `[registries]`.
    pub fn default_registry(&self, tool: &str) -> &[String] {
        self.get(tool).ok().and_then(|(_, it)| it.default_registry.as_deref()).unwrap_or_default()
    }

    pub(super) fn takes_models(&self, tool: &str) -> bool {
        self.get(tool).is_ok_and(|(_, definition)| definition.kind == Kind::Service)
    }

    /// The package that a request under a grant of `tool` was about.
    pub(super) fn package_in(&self, tool: &str, request: &Facts) -> Option<String> {
        let (_, definition) = self.get(tool).ok()?;
        let name = definition.package.as_ref()?.found_in(request.path.as_ref()?)?;
        if definition.kind != Kind::Oci {
            return Some(name);
        }
        let target = Target { host: request.host.as_ref()?.parse().ok()?, port: request.port? };
        Some(oci::full_name(&target, &name))
    }

    /// `grant`, for no more than the packages `seen`. It never gains one.
    pub(super) fn narrowed(&self, grant: &GrantSpec, seen: BTreeSet<String>) -> GrantSpec {
        let names = self.get(&grant.tool).ok().and_then(|(_, definition)| match definition.kind {
            Kind::Oci => Some(oci::among(grant, &definition.public, seen)),
            _ => Some(definition.package.as_ref()?.among(grant.packages.as_deref(), seen)),
        });
        let names = names.filter(|names| (1..=MAX_LIST).contains(&names.len()));
        GrantSpec { packages: names.or_else(|| grant.packages.clone()), ..grant.clone() }
    }

    fn get(&self, tool: &str) -> Result<(&str, &Definition), PolicyError> {
        let by_alias =
            || self.0.iter().find(|(_, it)| it.aliases.iter().any(|alias| alias == tool));
        let (name, definition) = self.0.get_key_value(tool).or_else(by_alias).ok_or_else(|| {
            let names = self.names();
            let advice = suggestion(tool, &names);
            let all = format!(" The grants are {}", names.join(", "));
            let all = if advice.ends_with('?') { all.as_str() } else { "" };
            PolicyError::new(format!("unknown grant `{}`; {advice}{all}", shown(tool)))
        })?;
        Ok((name, definition))
    }
}

/// Where each tool's packages come from on this host, by the tool's name.
pub type Registries = BTreeMap<String, Registry>;

/// Where one tool's packages come from. The operator chose it, so its addresses may be private.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Registry {
    /// What the tool asks about packages. The first is its main one.
    pub indexes: Vec<Site>,
    /// Where those keep their files.
    pub downloads: Vec<Site>,
}

/// A URL, and all that is below it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Site {
    /// With no user or password.
    pub url: String,
    /// How to log in there.
    pub credential: Option<InjectSpec>,
    /// For apt, the whole line of `sources.list` that the URL came in.
    pub source: Option<String>,
}

impl Site {
    /// A site that needs no credential.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }
}
