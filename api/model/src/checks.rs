//! Limits on the fields that several requests have.

use std::collections::BTreeMap;

use crate::error::{Error, Result};

const MAX_NAME: usize = 128;
const MAX_LABELS: usize = 64;
const MAX_LABEL_BYTES: usize = 4096;
const MAX_ENV_BYTES: usize = 512 << 10;
/// Linux starts no program with a longer `NAME=VALUE`, or with too many of them.
const MAX_VARIABLE_BYTES: usize = (128 << 10) - 1;
const MAX_VARIABLES: usize = 10_000;
/// Ten years: any longer period is a mistake of units.
const MAX_SECONDS: u64 = 10 * 365 * 86_400;

/// Refuses a name that could not stand for an id in a route or on a command line.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let like_an_id = ["sbx_", "snp_", "key_"].iter().any(|prefix| name.starts_with(prefix));
    if plain && !like_an_id && (1..=MAX_NAME).contains(&name.len()) && !name.starts_with(['.', '-'])
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{name:?} cannot name {what}: use 1 to {MAX_NAME} letters, digits, `.`, `_` and `-`, \
         not starting with `.`, `-`, `sbx_`, `snp_` or `key_`"
    )))
}

/// Refuses too many labels, or one that no filter could name.
pub fn check_labels(labels: &BTreeMap<String, String>) -> Result<()> {
    if labels.len() > MAX_LABELS {
        return Err(Error::invalid(format!("at most {MAX_LABELS} labels are allowed")));
    }
    for (key, value) in labels {
        if key.is_empty() || key.contains('=') || key.len() + value.len() > MAX_LABEL_BYTES {
            return Err(Error::invalid(format!(
                "label {key:.64?} needs a key without `=`, and at most {MAX_LABEL_BYTES} bytes"
            )));
        }
    }
    Ok(())
}

/// Refuses variables with which no program could be started.
pub fn check_env(env: &BTreeMap<String, String>) -> Result<()> {
    check_stored_env(env)?;
    for (name, value) in env {
        if name.len() + 1 + value.len() > MAX_VARIABLE_BYTES {
            return Err(Error::invalid(format!(
                "variable {name:.64?} in `env` is over Linux's limit of {MAX_VARIABLE_BYTES} bytes \
                 for NAME=VALUE; put the value in a file"
            )));
        }
    }
    if env.len() > MAX_VARIABLES {
        return Err(Error::invalid(format!("`env` has over {MAX_VARIABLES} variables")));
    }
    Ok(())
}

/// Refuses variables that no snapshot can have.
pub fn check_stored_env(env: &BTreeMap<String, String>) -> Result<()> {
    for (name, value) in env {
        if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            return Err(Error::invalid(format!(
                "variable {name:.64?} in `env` needs a name without `=`, and no NUL"
            )));
        }
    }
    if env.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_ENV_BYTES {
        return Err(Error::invalid(format!("`env` is over {} KiB", MAX_ENV_BYTES >> 10)));
    }
    Ok(())
}

/// Refuses a period of nothing, or of over ten years.
pub fn check_seconds(field: &str, seconds: Option<u64>) -> Result<()> {
    match seconds {
        Some(seconds) if !(1..=MAX_SECONDS).contains(&seconds) => {
            Err(Error::invalid(format!("`{field}` must be 1 to {MAX_SECONDS}, not {seconds}")))
        }
        _ => Ok(()),
    }
}
