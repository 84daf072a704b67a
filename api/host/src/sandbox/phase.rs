//! What exists of a sandbox, and what its task publishes.

use std::sync::Arc;

use caisson_catalog::records::SandboxRecord;
use caisson_model::{Code, Error, Result, SandboxState};
use caisson_policy::Policy;

use super::table::{Op, Refusal, Stage};
use crate::vm::Vm;

#[derive(Debug, Clone)]
pub enum Phase {
    Running(Arc<Vm>),
    Paused(Arc<Vm>),
    Suspended,
    Failed {
        why: String,
        disk: Disk,
    },
    /// Its record cannot be read, for this reason, and is never written.
    Unreadable(String),
    Deleted,
}

/// Where the files of a guest that has failed are.
#[derive(Debug, Clone)]
pub enum Disk {
    /// Still in its VMM.
    InMachine(Arc<Vm>),
    /// In the record's `head`.
    Saved,
    Lost,
}

#[derive(Clone)]
pub struct View {
    pub record: Arc<SandboxRecord>,
    pub phase: Phase,
    /// The record's policy with its commands' grants, by which the VMM's asks are judged.
    pub policy: Arc<Policy>,
    /// The job under way.
    pub job: Option<Op>,
    /// How many jobs have begun. Each may break the connections to the guest.
    pub jobs_begun: u64,
    /// It is no longer this host's.
    pub has_moved: bool,
}

impl Phase {
    pub fn vm(&self) -> Option<&Arc<Vm>> {
        match self {
            Self::Running(vm) | Self::Paused(vm) => Some(vm),
            Self::Failed { disk: Disk::InMachine(vm), .. } => Some(vm),
            _ => None,
        }
    }

    /// The machine of a guest that has not failed, as far as is known.
    pub fn guest(&self) -> Option<&Arc<Vm>> {
        self.vm().filter(|_| !matches!(self, Self::Failed { .. }))
    }

    /// Sets the fields of a record that say what its phase is. Nothing else sets them.
    pub fn write_into(&self, record: &mut SandboxRecord) {
        (record.info.state, record.info.error) = match self {
            Self::Running(_) => (SandboxState::Running, None),
            Self::Paused(_) => (SandboxState::Paused, None),
            Self::Suspended => (SandboxState::Suspended, None),
            Self::Failed { why, .. } | Self::Unreadable(why) => {
                (SandboxState::Failed, Some(why.clone()))
            }
            Self::Deleted => return,
        };
        record.machine = self.vm().map(|vm| vm.record());
        record.must_wake &= matches!(self, Self::Suspended);
        record.disk_saved = matches!(self, Self::Failed { disk: Disk::Saved, .. });
    }
}

impl View {
    pub fn new(mut record: SandboxRecord, phase: Phase) -> Result<Self> {
        let policy = Policy::compile(&record.effective_policy()).map_err(Error::policy)?.into();
        phase.write_into(&mut record);
        Ok(Self {
            record: record.into(),
            phase,
            policy,
            job: None,
            jobs_begun: 0,
            has_moved: false,
        })
    }

    pub fn stage(&self) -> Stage {
        match (&self.phase, self.job) {
            (Phase::Deleted, _) => Stage::Deleted,
            (Phase::Unreadable(_), _) => Stage::Unreadable,
            (_, Some(op)) if op.suspends() => Stage::Suspending,
            (_, Some(_)) => Stage::Busy,
            (Phase::Running(_), _) => Stage::Running,
            (Phase::Paused(_), _) => Stage::Paused,
            (Phase::Suspended, _) => Stage::Suspended,
            (Phase::Failed { disk: Disk::Saved, .. }, _) => Stage::FailedWithDisk,
            (Phase::Failed { .. }, _) => Stage::Failed,
        }
    }

    pub fn refuse(&self, refusal: Refusal) -> Error {
        match refusal {
            Refusal::Gone => Error::not_found("sandbox", &self.record.info.id),
            Refusal::HasFailed => {
                let remedy = match self.phase {
                    Phase::Unreadable(_) => "restore the data folder from a backup, or delete it",
                    Phase::Failed { disk: Disk::Saved, .. } => {
                        "read its files, take a snapshot of kind `disk`, resume it with \
                         `disk_only`, roll it back, or delete it"
                    }
                    Phase::Failed { disk: Disk::InMachine(_), .. } => {
                        "its disk is saved once the data folder has room; or roll it back, or \
                         delete it"
                    }
                    _ => "roll it back, to a snapshot or to its last saved state, or delete it",
                };
                let why = self.record.info.error.as_deref().unwrap_or_default();
                Error::new(Code::SandboxFailed, format!("{why}\n{remedy}"))
            }
            Refusal::NoMachine => Error::conflict(
                "the sandbox has no running machine; a failed one's `error` has its console",
            ),
            Refusal::HasMemory => Error::conflict(
                "`disk_only` boots a suspended sandbox, and this one still has its memory; resume \
                 it without, or suspend it first",
            ),
        }
    }
}
