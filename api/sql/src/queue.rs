//! The work that waits for a database, and the threads that do it.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;

type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct Queue {
    state: Arc<Mutex<State>>,
    max_workers: usize,
    runtime: Handle,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    workers: usize,
}

impl Queue {
    pub fn new(max_workers: usize) -> Self {
        Self { state: Arc::default(), max_workers, runtime: Handle::current() }
    }

    pub fn push(&self, job: Job) {
        let mut state = self.state.lock();
        state.jobs.push_back(job);
        if state.workers < self.max_workers {
            state.workers += 1;
            drop(state);
            let worker = Worker(Some(self.state.clone()));
            self.runtime.spawn_blocking(|| worker.serve());
        }
    }
}

/// Serves the queue until it is empty. If the last one is dropped sooner, what waits fails.
struct Worker(Option<Arc<Mutex<State>>>);

impl Worker {
    fn serve(mut self) {
        while let Some(shared) = &self.0 {
            let mut state = shared.lock();
            match state.jobs.pop_front() {
                Some(job) => {
                    drop(state);
                    job();
                }
                None => {
                    state.workers -= 1;
                    drop(state);
                    self.0 = None;
                }
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let Some(shared) = &self.0 else { return };
        let mut state = shared.lock();
        state.workers -= 1;
        let abandoned = (state.workers == 0).then(|| std::mem::take(&mut state.jobs));
        // A job may queue another as it is dropped, so the lock goes first.
        drop(state);
        drop(abandoned);
    }
}
