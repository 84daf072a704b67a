//! The cgroup that holds all commands, and the lives of the cgroups below it.
//!
//! Making a memory cgroup is slow, and a removed one lingers for as long as a page that it cached.
//! So a few that commands left empty and unaltered are kept for the next ones.

use std::collections::BTreeMap;
use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::event::Timespec;
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::fs::CWD;
use rustix::fs::inotify::{self, WatchFlags};

use super::cgroup::{self, Cgroup, PARENT, ROOT};
use super::limits::Limits;
use super::tag::Tags;
use crate::fault::{About, Result, log_failure};
use crate::files::Walk;
use crate::lock::Lock;

const MAX_SPARES: usize = 4;
const CHANGED: EventFlags = EventFlags::PRI.union(EventFlags::ET);
/// Stands for the inotify descriptor among cgroups' ids, which are never zero.
const ALTERATIONS: u64 = 0;

pub struct Hierarchy {
    parent: OwnedFd,
    processes_per_command: u64,
    tags: Option<Tags>,
    epoll: OwnedFd,
    /// Tells when anyone writes to a cgroup's files, or makes a cgroup below it.
    alterations: OwnedFd,
    members: Lock<Members>,
}

#[derive(Default)]
struct Members {
    by_id: BTreeMap<u64, Member>,
    spares: Vec<u64>,
    made: u64,
}

struct Member {
    cgroup: Arc<Cgroup>,
    /// Its inotify watch, for as long as it is as the agent made it.
    unaltered: Option<i32>,
    /// It is removed once it is empty.
    retired: bool,
}

impl Hierarchy {
    pub fn new(limits: Limits) -> Result<Self> {
        // With `cpu`, all commands together weigh as much as one of the agent's threads.
        cgroup::write(&cgroup::open(CWD, ROOT)?, "cgroup.subtree_control", "+cpu +memory +pids")?;
        fs::create_dir(PARENT).about(PARENT)?;
        let parent = cgroup::open(CWD, PARENT)?;
        cgroup::write(&parent, "cgroup.subtree_control", "+memory +pids")?;
        cgroup::write(&parent, "memory.max", &limits.memory.to_string())?;
        cgroup::write(&parent, "pids.max", &limits.processes.to_string())?;

        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let alterations =
            inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
        epoll::add(&epoll, &alterations, EventData::new_u64(ALTERATIONS), EventFlags::IN)?;
        let hierarchy = Self {
            parent,
            processes_per_command: limits.processes_per_command,
            tags: log_failure(Tags::attach().about("frames will not name their commands")),
            epoll,
            alterations,
            members: Lock::default(),
        };
        hierarchy.release(&*hierarchy.acquire(0)?, true);
        Ok(hierarchy)
    }

    /// An empty cgroup whose sockets' frames carry `tag`.
    pub fn acquire(&self, tag: u64) -> Result<Arc<Cgroup>> {
        let mut members = self.members.lock();
        let spare = members.spares.pop().and_then(|id| members.by_id.get(&id));
        let cgroup = match spare {
            Some(spare) => spare.cgroup.clone(),
            None => self.create(&mut members).about("cannot make a cgroup")?,
        };
        cgroup.reset_usage();
        if let Some(tags) = &self.tags {
            tags.set(cgroup.id, tag);
        }
        Ok(cgroup)
    }

    /// Takes back a cgroup whose command has ended. It is `unmarked` if its counters are zero.
    pub fn release(&self, cgroup: &Cgroup, unmarked: bool) {
        let mut members = self.members.lock();
        let unaltered = members.by_id.get(&cgroup.id).is_some_and(|it| it.unaltered.is_some());
        let wanted = unmarked && unaltered && members.spares.len() < MAX_SPARES;
        if wanted && !cgroup.was_killed() && !cgroup.is_populated() {
            members.spares.push(cgroup.id);
        } else {
            self.retire(&mut members, cgroup.id);
        }
    }

    /// Makes [`Self::event_fd`] readable when the cgroup becomes empty.
    pub fn await_emptiness(&self, cgroup: &Cgroup) {
        let _ = epoll::add(&self.epoll, &cgroup.events, EventData::new_u64(cgroup.id), CHANGED);
    }

    /// Readable when there is work for [`Self::handle_events`].
    pub fn event_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    /// Removes retired cgroups that have emptied, and kills those that were refused a process:
    /// a fork bomb outlives the command that lit it, and would leave no room for the next.
    pub fn handle_events(&self) {
        let mut events = [Event { flags: CHANGED, data: EventData::new_u64(0) }; 32];
        let count = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default())).unwrap_or(0);
        let mut members = self.members.lock();
        for id in events[..count].iter().map(|event| event.data.u64()) {
            if id == ALTERATIONS {
                self.note_alterations(&mut members);
            } else if let Some(Member { cgroup, retired, .. }) = members.by_id.get(&id) {
                if cgroup.ran_out_of_processes() && !cgroup.was_killed() {
                    log_failure(cgroup.kill());
                }
                if *retired {
                    self.remove_if_empty(&mut members, id);
                }
            }
        }
    }

    fn create(&self, members: &mut Members) -> Result<Arc<Cgroup>> {
        members.made += 1;
        let name = members.made.to_string();
        let cgroup = Arc::new(Cgroup::create(&self.parent, name, self.processes_per_command)?);
        epoll::add(&self.epoll, &cgroup.pids_events, EventData::new_u64(cgroup.id), CHANGED)?;
        let (path, changes) =
            (Path::new(PARENT).join(&cgroup.name), WatchFlags::CLOSE_WRITE | WatchFlags::CREATE);
        let unaltered = inotify::add_watch(&self.alterations, path, changes).ok();
        members
            .by_id
            .insert(cgroup.id, Member { cgroup: cgroup.clone(), unaltered, retired: false });
        Ok(cgroup)
    }

    fn note_alterations(&self, members: &mut Members) {
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut reader = inotify::Reader::new(&self.alterations, &mut buffer);
        while let Ok(event) = reader.next() {
            let mut all = members.by_id.values_mut();
            let Some(member) = all.find(|it| it.unaltered == Some(event.wd())) else { continue };
            self.stop_watching(member);
            let id = member.cgroup.id;
            if members.spares.contains(&id) {
                members.spares.retain(|spare| *spare != id);
                self.retire(members, id);
            }
        }
    }

    fn stop_watching(&self, member: &mut Member) {
        if let Some(watch) = member.unaltered.take() {
            let _ = inotify::remove_watch(&self.alterations, watch);
        }
    }

    fn retire(&self, members: &mut Members, id: u64) {
        let Some(member) = members.by_id.get_mut(&id) else { return };
        member.retired = true;
        self.stop_watching(member);
        self.await_emptiness(&member.cgroup);
        self.remove_if_empty(members, id);
    }

    fn remove_if_empty(&self, members: &mut Members, id: u64) {
        let Some(member) = members.by_id.get(&id) else { return };
        if member.cgroup.is_populated() {
            return;
        }
        let path = Path::new(PARENT).join(&member.cgroup.name);
        if fs::remove_dir(&path).is_err() {
            // The command made cgroups of its own.
            let below = Walk::new(&path).into_iter().flatten().map_while(|found| found.ok());
            let folders: Vec<_> = below.filter(|found| found.metadata.is_dir()).collect();
            for folder in folders.iter().rev().map(|found| &found.path).chain([&path]) {
                let _ = fs::remove_dir(folder);
            }
        }
        if let Some(tags) = &self.tags {
            tags.remove(id);
        }
        members.by_id.remove(&id);
    }
}
