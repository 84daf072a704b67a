//! Asks the host's own pip, npm, Yarn, cargo and apt where they would fetch from.
//!
//! Each runs in `/`, never in the caller's folder: a checkout's `.npmrc` is not the operator's word,
//! and a registry's rules may reach private addresses. None of these commands uses the network.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio::process::Command;

/// The longest that a tool gets to answer.
const PATIENCE: Duration = Duration::from_secs(60);
/// Links of `replace-with` that are followed in cargo's configuration.
const MAX_REPLACEMENTS: usize = 8;

/// The tools that an environment's `PATH` leads to.
pub(crate) struct Tools(pub BTreeMap<OsString, OsString>);

impl Tools {
    /// The URLs of `tool`'s indexes, its main one first. They may hold credentials.
    pub async fn indexes(&self, tool: &str) -> Vec<String> {
        match tool {
            "pip" => self.pip().await,
            "npm" => self.npm().await.into_iter().collect(),
            "cargo" => self.cargo().await.into_iter().collect(),
            "apt" => self.apt().await,
            _ => Vec::new(),
        }
    }

    /// The download hosts that no index names. Yarn 1 has its own name for npm's default registry,
    /// and writes that into lock files. A host that uses a mirror does not get it.
    pub async fn downloads(&self, tool: &str, index: &str) -> Option<String> {
        if tool != "npm" {
            return None;
        }
        let home = tempfile::tempdir().ok()?;
        let mut bare = Self(self.0.clone());
        bare.0.retain(|name, _| {
            let name = name.to_string_lossy().to_lowercase();
            !["npm_config_", "yarn_", "corepack_"].iter().any(|start| name.starts_with(start))
        });
        let folders = ["COREPACK_HOME", "YARN_CACHE_FOLDER", "YARN_GLOBAL_FOLDER"];
        for name in folders.into_iter().chain(["npm_config_userconfig", "npm_config_globalconfig"])
        {
            bare.0.insert(name.into(), home.path().join(name).into());
        }
        let default = bare.output("npm config get registry").await?;
        if default.trim().trim_end_matches('/') != index.trim_end_matches('/') {
            return None;
        }
        bare.yarn_default().await
    }

    async fn yarn_default(&self) -> Option<String> {
        if let Some(url) = self.output("yarn --no-default-rc config get registry").await {
            return url_after(&url, "");
        }
        // Corepack comes with Node, and says where it would have fetched Yarn 1 from.
        let mut command = self.command("corepack yarn@1.22.22 --version")?;
        let output = tokio::time::timeout(PATIENCE, command.output()).await.ok()?.ok()?;
        let said = [output.stdout, output.stderr].concat();
        let url = url_after(&String::from_utf8_lossy(&said), "can't reach")?;
        url.split_once("yarn/-/").map(|(registry, _)| registry.to_owned())
    }

    async fn pip(&self) -> Vec<String> {
        let pip = async |arguments: &str| {
            for program in ["pip", "pip3", "python3 -m pip"] {
                if let Some(output) = self.output(&format!("{program} {arguments}")).await {
                    return output;
                }
            }
            String::new()
        };
        let (settings, help) = tokio::join!(pip("config list"), pip("install --help"));
        let setting = |name: &str| {
            ["install", "global"].iter().find_map(|section| {
                let start = format!("{section}.{name}=");
                let value = settings.lines().find_map(|line| line.strip_prefix(&start))?;
                // Printed as a Python string, in which a list has one URL on each line.
                Some(value.trim().trim_matches(['\'', '"']).replace("\\n", " "))
            })
        };
        let mut index = (self.variable("PIP_INDEX_URL").or_else(|| setting("index-url")))
            .or_else(|| self.variable("UV_DEFAULT_INDEX"))
            .or_else(|| self.variable("UV_INDEX_URL"))
            .or_else(|| url_after(&help, "--index-url <"));
        if index.is_none() {
            let help = self.output("uv pip install --help").await.unwrap_or_default();
            index = url_after(&help, "--default-index <");
        }
        let Some(index) = index else { return Vec::new() };
        let extra = self.variable("PIP_EXTRA_INDEX_URL").or_else(|| setting("extra-index-url"));
        let extra = extra.iter().flat_map(|urls| urls.split_whitespace()).map(str::to_owned);
        [index].into_iter().chain(extra).collect()
    }

    async fn npm(&self) -> Option<String> {
        let variable = self.variable("npm_config_registry");
        if let Some(url) = variable.or_else(|| self.variable("NPM_CONFIG_REGISTRY")) {
            return Some(url);
        } else if let Some(url) = self.output("npm config get registry").await {
            return Some(url.trim().to_owned());
        }
        // npm will not print a URL that holds a password, but it says where its files are.
        for file in ["userconfig", "globalconfig"] {
            let path = self.output(&format!("npm config get {file}")).await?;
            let text = read(Path::new(path.trim())).unwrap_or_default();
            let mut settings = text.lines().rev().filter_map(|line| line.split_once('='));
            if let Some((_, url)) = settings.find(|(key, _)| key.trim() == "registry") {
                return Some(url.trim().trim_matches(['\'', '"']).to_owned());
            }
        }
        None
    }

    async fn cargo(&self) -> Option<String> {
        let home = self.variable("CARGO_HOME").map(PathBuf::from);
        let home = home.or_else(|| Some(Path::new(&self.variable("HOME")?).join(".cargo")))?;
        let text = read(&home.join("config")).or_else(|| read(&home.join("config.toml")));
        let config: toml::Table = text.unwrap_or_default().parse().ok()?;
        let field = |table, name: &str, key| config.get(table)?.get(name)?.get(key)?.as_str();
        let Some(mut name) = field("source", "crates-io", "replace-with") else {
            return self.cargo_default().await;
        };
        for _ in 0..MAX_REPLACEMENTS {
            name = field("source", name, "replace-with").unwrap_or(name);
        }
        let variable = format!("CARGO_REGISTRIES_{}_INDEX", name.to_uppercase().replace('-', "_"));
        let url = (field("source", name, "registry").map(str::to_owned))
            .or_else(|| self.variable(&variable))
            .or_else(|| field("registries", name, "index").map(str::to_owned))?;
        // Any other kind of index is a git repository.
        url.starts_with("sparse+").then_some(url)
    }

    /// No command prints cargo's default index. But it keeps each index in a folder called
    /// `HOST-HASH`, and its log names the one in which it looks for a crate.
    async fn cargo_default(&self) -> Option<String> {
        let home = tempfile::tempdir().ok()?;
        let mut command = self.command("cargo info --offline absent")?;
        command.env("CARGO_HOME", home.path()).env("CARGO_LOG", "cargo::sources::registry=debug");
        let output = tokio::time::timeout(PATIENCE, command.output()).await.ok()?.ok()?;
        let log = String::from_utf8_lossy(&output.stderr);
        let (_, folder) = log.split_once("/registry/index/")?;
        let (host, _) = folder.split('/').next()?.rsplit_once('-')?;
        Some(format!("https://{host}/"))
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

    /// `line` is split at spaces; no shell sees it.
    fn command(&self, line: &str) -> Option<Command> {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next()?);
        command.args(words).current_dir("/").stdin(Stdio::null()).kill_on_drop(true);
        command.env_clear().envs(&self.0).envs([
            // So that no URL is broken over two lines.
            ("COLUMNS", "1000"),
            ("COREPACK_ENABLE_NETWORK", "0"),
            ("NO_COLOR", "1"),
            ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
            ("RUSTUP_AUTO_INSTALL", "0"),
            ("npm_config_update_notifier", "false"),
        ]);
        Some(command)
    }

    /// What `line` printed, if it succeeded.
    async fn output(&self, line: &str) -> Option<String> {
        let output =
            tokio::time::timeout(PATIENCE, self.command(line)?.output()).await.ok()?.ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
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
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

/// The first URL in the `help` of `option`, which is its default.
fn url_after(help: &str, option: &str) -> Option<String> {
    let (_, rest) = help.split_once(option)?;
    let url = rest.split(|it: char| it.is_whitespace() || "<>()".contains(it));
    url.take(100).find(|word| word.starts_with("http") && word.contains("://")).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tested here, since a `Finder` would go on to ask the public registry for its download hosts.
    #[tokio::test]
    async fn with_no_configuration_each_tool_reports_its_own_default() {
        let home = tempfile::tempdir().unwrap();
        let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
        let (python, path) = (caisson_rig::python_tools(), std::env::var("PATH").unwrap());
        let variables = [
            ("PATH", format!("{}:{toolchain}:{path}", python.display())),
            ("HOME", home.path().display().to_string()),
            ("PIP_CONFIG_FILE", "/dev/null".to_owned()),
            ("npm_config_globalconfig", "/dev/null".to_owned()),
        ];
        let tools = Tools(variables.map(|(name, value)| (name.into(), value.into())).into());
        let uv = tools.output("uv pip install --help").await.unwrap();
        let pip = tools.indexes("pip").await;
        assert_eq!(url_after(&uv, "--default-index <").as_ref(), pip.first());
        for (urls, path) in [
            (pip, "/simple"),
            (tools.indexes("npm").await, "/"),
            (tools.indexes("cargo").await, "/"),
        ] {
            let url: url::Url = urls.concat().parse().unwrap();
            assert_eq!((url.scheme(), url.path()), ("https", path));
            assert!(url.domain().unwrap().contains('.'), "{url}");
        }
    }
}
