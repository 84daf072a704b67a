//! Whose rights a file call has. The kernel enforces them: the thread takes on the user's ids.

use std::path::{Path, PathBuf};

use caisson_agent_protocol::Failure;
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::fault::{Fault, Result};
use crate::users::User;

/// An id that no user or group has.
const NO_ID: u32 = u32::MAX - 1;
/// The group of what is made for an owner whom `/etc/passwd` does not list.
const NO_GROUP: u32 = 65534;

#[derive(Clone)]
pub struct Rights {
    /// Root has none.
    ids: Option<Ids>,
    /// The last link that narrowed them, and its owner.
    link: Option<(PathBuf, u32)>,
}

#[derive(Clone)]
struct Ids {
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
}

impl Rights {
    pub const ROOT: Self = Self { ids: None, link: None };

    pub fn of(user: &str) -> Result<Self> {
        let User { uid, gid, groups, .. } = User::find(Some(user))?;
        Ok(Self { ids: (uid != 0).then_some(Ids { uid, gid, groups }), link: None })
    }

    /// Whether these are root's.
    pub fn is_root(&self) -> bool {
        self.ids.is_none()
    }

    /// Whether they cover what only this owner, or root, may do.
    pub fn covers(&self, owner: u32) -> bool {
        self.ids.as_ref().is_none_or(|ids| ids.uid == owner)
    }

    /// What is left of them behind a link. Its owner chose where it leads, and must gain nothing.
    pub fn behind(self, link: &Path, owner: u32) -> Result<Self> {
        if owner == 0 || self.ids.as_ref().is_some_and(|ids| ids.uid == owner) {
            return Ok(self);
        }
        let ids = match User::listed(owner)? {
            Some(User { uid, gid, groups, .. }) => Ids { uid, gid, groups },
            None => Ids { uid: owner, gid: NO_GROUP, groups: Vec::new() },
        };
        Ok(self.shared_with(Self { ids: Some(ids), link: Some((link.into(), owner)) }))
    }

    /// What both have. Two users share the rights of their common groups, and of everyone.
    pub fn shared_with(self, other: Self) -> Self {
        let ids = match (self.ids, other.ids) {
            (Some(mut ours), Some(theirs)) if ours.uid != theirs.uid => {
                ours.groups.retain(|group| theirs.groups.contains(group));
                Some(Ids { uid: NO_ID, gid: NO_ID, ..ours })
            }
            (ours, theirs) => ours.or(theirs),
        };
        Self { ids, link: other.link.or(self.link) }
    }

    /// Runs `work`, which only reads, with these rights. Calls do not nest.
    pub fn read<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(ids) = &self.ids else { return work() };
        let _restore = BackToRoot;
        // The real and saved ids stay root's, so the user cannot signal or trace the thread.
        let groups: Vec<_> = ids.groups.iter().copied().map(Gid::from_raw).collect();
        set_thread_groups(&groups)?;
        set_thread_res_gid(None, Gid::from_raw(ids.gid), None)?;
        set_thread_res_uid(None, Uid::from_raw(ids.uid), None)?;
        work().map_err(|fault| self.explain(fault))
    }

    /// The same for work that changes files, which takes one user to own what is made.
    pub fn change<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.ids.as_ref().is_some_and(|ids| ids.uid == NO_ID) {
            return Err(self.explain(Fault::new(Failure::Forbidden, "it cannot be changed")));
        }
        self.read(work)
    }

    fn explain(&self, mut fault: Fault) -> Fault {
        if let (Failure::Forbidden, Some((link, owner))) = (fault.kind, &self.link) {
            fault.message += &format!(
                "; the link {} belongs to user {owner}, and gives no more than that user's \
                 rights; give the path that it leads to",
                link.display()
            );
        }
        fault
    }
}

struct BackToRoot;

impl Drop for BackToRoot {
    fn drop(&mut self) {
        let restored = set_thread_res_uid(None, Uid::ROOT, None)
            .and_then(|()| set_thread_res_gid(None, Gid::ROOT, None))
            .and_then(|()| set_thread_groups(&[]));
        // The thread must not serve another request.
        assert!(restored.is_ok(), "cannot become root again");
    }
}
