//! A sandbox's deadlines. They are worked out anew from its record after each request, so a renewal
//! and an expiry cannot cross.

use std::collections::HashMap;
use std::time::Duration;

use caisson_model::Time;

use super::phase::{Disk, Phase, View};

/// How often the usage of a busy sandbox is stored.
const USAGE_PERIOD: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Timer {
    /// Its TTL, or E2B's time-out that kills.
    Expire,
    /// The end of a command's grants, on the host's clock, whatever the guest says.
    CloseGrant,
    /// Its record has changed, and could not be stored.
    Store,
    /// E2B's time-out that pauses.
    Pause,
    Idle,
    /// It has failed, and its disk could not be saved yet.
    SaveDisk,
    Checkpoint,
    /// It has been used since its usage was last stored.
    Usage,
}

/// The deadline for which each timer last fired, and when it may fire for the same one again.
#[derive(Default)]
pub struct Timers(HashMap<Timer, (Time, Time)>);

impl Timers {
    /// The timer that is due first. Those that start a job do not run during one.
    pub fn next(
        &self,
        view: &View,
        idle_since: Option<Time>,
        is_stored: bool,
    ) -> Option<(Timer, Time, Time)> {
        let (record, is_free, at_once) = (&view.record, view.job.is_none(), Time::from_unix_ms(0));
        let idle = record.info.idle_seconds.zip(idle_since);
        let idle = idle.map(|(seconds, since)| since.plus(Duration::from_secs(seconds)));
        let in_machine = matches!(view.phase, Phase::Failed { disk: Disk::InMachine(_), .. });
        let saved_at = record.restore_points.last().map_or(record.info.created_at, |last| last.at);
        let period = record.info.checkpoint_seconds.filter(|_| view.phase.guest().is_some());
        let measured_at = self.0.get(&Timer::Usage).map_or(record.info.created_at, |last| last.1);
        let was_used = view.phase.guest().is_some() && idle_since.is_none_or(|it| it > measured_at);
        let deadlines = [
            (Timer::CloseGrant, record.command_grants.iter().map(|grant| grant.until).min()),
            (Timer::Expire, record.info.expires_at.filter(|_| is_free || !record.is_writer())),
            (Timer::Store, (!is_stored).then_some(at_once)),
            (Timer::Pause, record.e2b.pause_at.filter(|_| is_free)),
            (Timer::Idle, idle.filter(|_| is_free && view.phase.guest().is_some())),
            (Timer::SaveDisk, (is_free && in_machine).then_some(at_once)),
            (Timer::Checkpoint, period.map(|seconds| saved_at.plus(Duration::from_secs(seconds)))),
            (Timer::Usage, was_used.then(|| measured_at.plus(USAGE_PERIOD))),
        ];
        let due = |(timer, deadline): (Timer, Option<Time>)| match self.0.get(&timer) {
            Some(&(fired_for, retry)) if Some(fired_for) == deadline => {
                Some((timer, fired_for, retry))
            }
            _ => deadline.map(|deadline| (timer, deadline, deadline)),
        };
        deadlines.into_iter().filter_map(due).min_by_key(|(.., due)| *due)
    }

    /// If what the timer does fails, it is tried again after a pause.
    pub fn fired(&mut self, view: &View, timer: Timer, deadline: Time) {
        let seconds = match timer {
            Timer::CloseGrant | Timer::Usage => 0,
            Timer::Expire if view.record.is_writer() => 30,
            Timer::Expire | Timer::Store => 1,
            Timer::Pause | Timer::Idle | Timer::SaveDisk => 30,
            Timer::Checkpoint => view.record.info.checkpoint_seconds.unwrap_or(1),
        };
        self.0.insert(timer, (deadline, Time::after_seconds(seconds)));
    }
}
