//! The crate's one error.

/// Why a grant has no registry.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum RegistryError {
    /// The policy names a tool that cannot be granted.
    #[error("grants[{index}]: {error}")]
    Grant {
        /// The grant's position.
        index: usize,
        /// What is wrong with it.
        error: caisson_policy::PolicyError,
    },
    /// A key of `[registries]` is no tool that has a registry.
    #[error("[registries] {key}: {why}")]
    Config {
        /// The key.
        key: String,
        /// What is wrong with it.
        why: String,
    },
    /// Neither the configuration, the host's tool nor the grant names a registry that a guest can use.
    #[error(
        "no registry for the {tool} grant: {why}; add the line {tool} = [\"https://HOST/PATH/\"] \
         under [registries] in the file given to --config"
    )]
    NotFound {
        /// The tool.
        tool: String,
        /// What was found instead.
        why: String,
    },
}
