//! The user's choice of where VMMs run.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::LaunchError;

/// Where VMMs run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", try_from = "String")]
pub enum Accel {
    /// On this host's KVM if it works, else emulated.
    #[default]
    Auto,
    /// On this host's KVM, or not at all.
    Kvm,
    /// Inside a machine that QEMU emulates. This is slow, and is for trying and testing.
    Emulated,
}

impl fmt::Display for Accel {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(match self {
            Self::Auto => "auto",
            Self::Kvm => "kvm",
            Self::Emulated => "emulated",
        })
    }
}

impl FromStr for Accel {
    type Err = LaunchError;

    fn from_str(text: &str) -> Result<Self, LaunchError> {
        let is_named = |accel: &Self| accel.to_string().eq_ignore_ascii_case(text.trim());
        let found = [Self::Auto, Self::Kvm, Self::Emulated].into_iter().find(is_named);
        found.ok_or_else(|| LaunchError::UnknownAccel(text.into()))
    }
}

impl TryFrom<String> for Accel {
    type Error = LaunchError;

    fn try_from(text: String) -> Result<Self, LaunchError> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_in_any_case_and_a_wrong_one_lists_the_choices() {
        assert_eq!(" KVM\r\n".parse::<Accel>().unwrap(), Accel::Kvm);
        assert_eq!(serde_json::from_str::<Accel>("\"Emulated\"").unwrap(), Accel::Emulated);
        assert!("tcg".parse::<Accel>().unwrap_err().to_string().contains("auto, kvm or emulated"));
    }
}
