//! Words a denial, with what the user can type to allow just that.

use caisson_model::Event;
use caisson_model::text::command_line;
use caisson_model::wire::Remedy;

/// Where a sandbox's policy can be changed.
#[derive(Clone)]
pub enum Adviser {
    /// By the flags of the next run, as this sandbox ends with its process.
    Flags,
    /// By `caisson allow`, under this id or name.
    Daemon(String),
}

impl Adviser {
    /// The route, under the sandbox's own, that has the [`Remedy`] for a denial.
    pub fn route(denial: &Event) -> String {
        format!("/policy/remedy?seq={}", denial.seq)
    }

    pub fn line(&self, denial: &Event, remedy: Option<Remedy>) -> String {
        let Some(change) = remedy.and_then(|remedy| remedy.change) else { return denial.denial() };
        let (mut words, flags) = (Vec::new(), change.flags());
        if let Self::Daemon(sandbox) = self {
            words.extend(["caisson", "allow", sandbox]);
        }
        for (flag, value) in &flags {
            let is_bare = matches!(self, Self::Daemon(_)) && *flag == "--allow";
            words.extend([*flag].into_iter().filter(|_| !is_bare).chain([&**value]));
        }
        denial.denial_with(&format!("allow it with {}", command_line(&words)))
    }
}
