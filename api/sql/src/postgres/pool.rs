//! The connections of one process, and whether the server is known to be away.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use caisson_model::{Code, Error};
use parking_lot::{Condvar, Mutex};

use super::connection::{ANSWER_TIMEOUT, Connection};
use super::failure::Failure;
use super::settings::Settings;

/// Probes overlap, so one that hangs does not put off the next.
const PROBE_INTERVAL: Duration = Duration::from_millis(400);

pub struct Pool {
    pub settings: Arc<Settings>,
    size: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    idle: Vec<Connection>,
    taken: usize,
    /// While this is set, only probes try the server.
    away: Option<Failure>,
    is_probing: bool,
}

/// The right to hold one connection.
pub struct Slot(pub Arc<Pool>);

impl Pool {
    /// Opens the first connection, and the others when they are needed.
    pub fn connect(settings: Settings, size: usize) -> caisson_model::Result<Arc<Self>> {
        let first = Connection::open(&settings).map_err(|failure| failure.explain(&settings))?;
        let state = Mutex::new(State { idle: vec![first], ..State::default() });
        Ok(Arc::new(Self { settings: settings.into(), size, state, changed: Condvar::new() }))
    }

    /// Waits for a slot, and gives an idle connection with it if there is one.
    pub fn take(self: &Arc<Self>) -> Result<(Slot, Option<Connection>), Failure> {
        let (mut state, deadline) = (self.state.lock(), Instant::now() + ANSWER_TIMEOUT);
        let is_full = |state: &mut State| state.away.is_none() && state.taken >= self.size;
        self.changed.wait_while_until(&mut state, is_full, deadline);
        if let Some(failure) = &state.away {
            return Err(failure.clone());
        }
        if is_full(&mut state) {
            let message = "every connection to the database is busy; try again";
            return Err(Failure::Unsent(Error::new(Code::Unavailable, message)));
        }
        state.taken += 1;
        Ok((Slot(self.clone()), state.idle.pop()))
    }

    pub fn put_back(&self, connection: Connection) {
        self.state.lock().idle.push(connection);
    }

    /// Learns from a connection that has ended, or that could not be made.
    pub fn note(self: &Arc<Self>, failure: &Failure) {
        let mut state = self.state.lock();
        // What ended one has most likely ended all.
        state.idle.clear();
        if let Failure::Silent(_) = failure {
            let pool = Arc::downgrade(self);
            state.is_probing = state.is_probing
                || thread::Builder::new().spawn(move || probe_until_back(&pool)).is_ok();
            state.away = state.is_probing.then(|| failure.clone());
            self.changed.notify_all();
        }
    }
}

fn probe_until_back(weak: &Weak<Pool>) {
    while let Some(pool) = weak.upgrade() {
        let mut state = pool.state.lock();
        state.is_probing = state.away.is_some();
        if !state.is_probing {
            return;
        }
        let (weak, settings) = (weak.clone(), pool.settings.clone());
        drop(state);
        drop(pool);
        drop(thread::Builder::new().spawn(move || probe(&weak, &settings)));
        thread::sleep(PROBE_INTERVAL);
    }
}

/// A refusal ends the silence too, since each call can then fail quickly by itself.
fn probe(pool: &Weak<Pool>, settings: &Settings) {
    if !matches!(Connection::open(settings), Err(Failure::Silent(_)))
        && let Some(pool) = pool.upgrade()
    {
        pool.state.lock().away = None;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.state.lock().taken -= 1;
        self.0.changed.notify_one();
    }
}
