//! The latest word from each build that is under way.

use std::collections::HashMap;

use caisson_model::Owner;
use parking_lot::Mutex;

/// By owner and name.
pub type Builds = Mutex<HashMap<(Owner, String), String>>;

/// Lists an image as being built, for as long as this lives.
pub struct Progress<'a> {
    pub builds: &'a Builds,
    pub key: (Owner, String),
}

impl Progress<'_> {
    pub fn say(&self, text: impl Into<String>) {
        self.builds.lock().insert(self.key.clone(), text.into());
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.builds.lock().remove(&self.key);
    }
}
