//! Asks the host's own pip, npm, cargo, apt and go which registries they are configured with.
//!
//! Each runs in `/`, never in the caller's folder: a checkout's `.npmrc` is not the operator's word,
//! and a registry's rules may reach private addresses. None of these commands uses the network.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio::process::Command;

/// The longest that a tool gets to answer.
const TOOL_TIMEOUT: Duration = Duration::from_secs(60);
/// Links of `replace-with` that are followed in cargo's configuration.
const MAX_REPLACEMENTS: usize = 8;

/// The tools that an environment's `PATH` leads to.
pub(crate) struct HostTools(pub BTreeMap<OsString, OsString>);

/// Why a command gave no answer.
#[derive(PartialEq)]
enum NoAnswer {
    NotInstalled,
    Failed,
}

impl HostTools {
    /// The URLs of `tool`'s indexes, its main one first. They may hold credentials.
    ///
    /// They are `default` only if the host is known to configure none: a tool that is broken may
    /// have a mirror, and then a guest must not be sent to the public registry.
    pub async fn indexes(&self, tool: &str, default: &[String]) -> Result<Vec<String>, String> {
        let (mut indexes, extra) = match tool {
            "pip" => self.pip().await.map(|(main, extra)| (Vec::from_iter(main), extra))?,
            "npm" => (Vec::from_iter(self.npm().await?), Vec::new()),
            "cargo" => (Vec::from_iter(self.cargo()?), Vec::new()),
            "apt" => (self.apt().await, Vec::new()),
            "go" => (Vec::from_iter(self.go().await?), Vec::new()),
            "huggingface" => (Vec::from_iter(self.variable("HF_ENDPOINT")), Vec::new()),
            _ => Default::default(),
        };
        if indexes.is_empty() {
            indexes.extend_from_slice(default);
        }
        indexes.extend(extra);
        Ok(indexes)
    }

    /// Its main index, and the extra ones.
    async fn pip(&self) -> Result<(Option<String>, Vec<String>), &'static str> {
        let (mut settings, mut has_failed) = (String::new(), false);
        for program in ["pip", "pip3", "python3 -m pip"] {
            match self.output(&format!("{program} config list")).await {
                Ok(output) => {
                    (settings, has_failed) = (output, false);
                    break;
                }
                Err(why) => has_failed |= why == NoAnswer::Failed,
            }
        }
        let setting = |name: &str| {
            ["install", "global"].iter().find_map(|section| {
                let start = format!("{section}.{name}=");
                let value = settings.lines().find_map(|line| line.strip_prefix(&start))?;
                // Printed as a Python string, in which a list has one URL on each line.
                Some(value.trim().trim_matches(['\'', '"']).replace("\\n", " "))
            })
        };
        let index = (self.variable("PIP_INDEX_URL").or_else(|| setting("index-url")))
            .or_else(|| self.variable("UV_DEFAULT_INDEX"))
            .or_else(|| self.variable("UV_INDEX_URL"))
            .or_else(|| self.variable("PIP_PYPI_URL").or_else(|| setting("pypi-url")));
        if index.is_none() && has_failed {
            return Err("the host's `pip config list` failed");
        }
        let extra = self.variable("PIP_EXTRA_INDEX_URL").or_else(|| setting("extra-index-url"));
        let extra = extra.iter().flat_map(|urls| urls.split_whitespace()).map(str::to_owned);
        Ok((index, extra.collect()))
    }

    async fn npm(&self) -> Result<Option<String>, &'static str> {
        let variable = self.variable("npm_config_registry");
        if let Some(url) = variable.or_else(|| self.variable("NPM_CONFIG_REGISTRY")) {
            return Ok(Some(url));
        }
        match self.output("npm config get registry").await {
            Ok(url) => return Ok(Some(url.trim().to_owned())),
            Err(NoAnswer::NotInstalled) => return Ok(None),
            Err(NoAnswer::Failed) => {}
        }
        // npm will not print a URL that holds a password, but it says where its files are.
        for file in ["userconfig", "globalconfig"] {
            let Ok(path) = self.output(&format!("npm config get {file}")).await else { break };
            let text = read(Path::new(path.trim())).unwrap_or_default();
            let mut settings = text.lines().rev().filter_map(|line| line.split_once('='));
            if let Some((_, url)) = settings.find(|(key, _)| key.trim() == "registry") {
                return Ok(Some(url.trim().trim_matches(['\'', '"']).to_owned()));
            }
        }
        Err("the host's `npm config get registry` failed")
    }

    fn cargo(&self) -> Result<Option<String>, &'static str> {
        let home = self.variable("CARGO_HOME").map(PathBuf::from);
        let home = home.or_else(|| Some(Path::new(&self.variable("HOME")?).join(".cargo")));
        let home = home.ok_or("neither CARGO_HOME nor HOME is set")?;
        let text = read(&home.join("config")).or_else(|| read(&home.join("config.toml")));
        let config = text.unwrap_or_default().parse::<toml::Table>();
        let config = config.map_err(|_| "the configuration of the host's cargo is not TOML")?;
        let field = |table, name: &str, key| config.get(table)?.get(name)?.get(key)?.as_str();
        let Some(mut name) = field("source", "crates-io", "replace-with") else { return Ok(None) };
        for _ in 0..MAX_REPLACEMENTS {
            name = field("source", name, "replace-with").unwrap_or(name);
        }
        let variable = format!("CARGO_REGISTRIES_{}_INDEX", name.to_uppercase().replace('-', "_"));
        let url = (field("source", name, "registry").map(str::to_owned))
            .or_else(|| self.variable(&variable))
            .or_else(|| field("registries", name, "index").map(str::to_owned));
        // Any other kind of source is a git repository or a folder.
        let url = url.filter(|url| url.starts_with("sparse+"));
        url.map(Some).ok_or("the host's cargo uses a source that is not a sparse index")
    }

    /// Its first proxy. It tries a later one only for what that one lacks.
    async fn go(&self) -> Result<Option<String>, &'static str> {
        let proxies = match self.variable("GOPROXY") {
            Some(proxies) => proxies,
            None => match self.output("go env GOPROXY").await {
                Ok(proxies) => proxies,
                Err(NoAnswer::NotInstalled) => return Ok(None),
                Err(NoAnswer::Failed) => return Err("the host's `go env GOPROXY` failed"),
            },
        };
        match proxies.split([',', '|']).map(str::trim).find(|proxy| !proxy.is_empty()) {
            None | Some("direct" | "off") => Err("the host's GOPROXY names no proxy"),
            Some(url) if url.contains("://") => Ok(Some(url.to_owned())),
            Some(host) => Ok(Some(format!("https://{host}"))),
        }
    }

    async fn apt(&self) -> Vec<String> {
        let command = "apt-get indextargets --no-release-info --format $(REPO_URI)";
        let output = self.output(command).await.unwrap_or_default();
        let mut urls: Vec<_> = output.lines().filter_map(archive).collect();
        urls.sort();
        urls.dedup();
        urls
    }

    fn variable(&self, name: &str) -> Option<String> {
        let value = self.0.get(OsStr::new(name))?.to_str()?.trim();
        (!value.is_empty()).then(|| value.to_owned())
    }

    /// What `line` printed. It is split at spaces; no shell sees it.
    async fn output(&self, line: &str) -> Result<String, NoAnswer> {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).current_dir("/").stdin(Stdio::null()).kill_on_drop(true);
        command.env_clear().envs(&self.0).envs([
            ("COREPACK_ENABLE_NETWORK", "0"),
            ("GOTOOLCHAIN", "local"),
            ("NO_COLOR", "1"),
            ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
            ("npm_config_update_notifier", "false"),
        ]);
        match tokio::time::timeout(TOOL_TIMEOUT, command.output()).await {
            Ok(Ok(output)) if output.status.success() => {
                Ok(String::from_utf8_lossy(&output.stdout).into_owned())
            }
            Ok(Ok(output)) if output.stderr.ends_with(b"No module named pip\n") => {
                Err(NoAnswer::NotInstalled)
            }
            Ok(Err(error)) if error.kind() == ErrorKind::NotFound => Err(NoAnswer::NotInstalled),
            _ => Err(NoAnswer::Failed),
        }
    }
}

/// The archive that apt's `uri` stands for: itself, or the first of a local list of mirrors. As in
/// apt-transport-mirror(1), that is by priority. One that holds only some files comes last.
fn archive(uri: &str) -> Option<String> {
    let list = uri.strip_prefix("mirror+file:").or_else(|| uri.strip_prefix("mirror+copy:"));
    let Some(list) = list else { return Some(uri.to_owned()) };
    let list =
        read(Path::new(&*percent_decode_str(list.trim_end_matches('/')).decode_utf8_lossy()))?;
    let mirrors = list.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        let url = words.next().filter(|url| url.starts_with("http"))?;
        let is_partial = words.clone().any(|word| !word.starts_with("priority:"));
        let priority = words.find_map(|word| word.strip_prefix("priority:")?.parse().ok());
        Some(((is_partial, priority.unwrap_or(u64::MAX)), url))
    });
    mirrors.min_by_key(|(rank, _)| *rank).map(|(_, url)| url.to_owned())
}

fn read(path: &Path) -> Option<String> {
    let bytes = std::fs::read(path).ok()?;
    Some(caisson_policy::decode_text(&bytes).text.into_owned())
}
