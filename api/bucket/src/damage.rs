//! Tells an object that is lost from one that only this host cannot read.

use std::error::Error as _;
use std::fmt;

use caisson_model::{Code, Error};

/// The cause of an error that no upgrade and no key can mend.
#[derive(Debug)]
struct Damage(String);

/// Whether a download failed because the object is damaged or missing. One that needs a newer
/// release or another key is [`Code::Corrupt`] too, but it is sound.
pub fn is_damage(error: &Error) -> bool {
    error.source().is_some_and(|cause| cause.is::<Damage>())
}

pub(crate) fn damaged(how: &str) -> Error {
    Error::new(Code::Corrupt, Damage(how.into()))
}

impl fmt::Display for Damage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Damage {}
