//! Counts guards, and tells when the last one has gone.

use caisson_model::Time;
use tokio::sync::watch;

/// How many guards there are, and when that last changed.
#[derive(Clone)]
pub struct Counter(watch::Sender<(usize, Time)>);

pub struct Counted(Counter);

impl Counter {
    pub fn new() -> Self {
        Self(watch::Sender::new((0, Time::now())))
    }

    pub fn count(&self) -> Counted {
        self.0.send_modify(|(count, _)| *count += 1);
        Counted(self.clone())
    }

    /// Since when there has been no guard.
    pub fn zero_since(&self) -> Option<Time> {
        let (count, since) = *self.0.borrow();
        (count == 0).then_some(since)
    }

    pub async fn zero(&self) {
        let _ = self.subscribe().wait_for(|(count, _)| *count == 0).await;
    }

    pub fn subscribe(&self) -> watch::Receiver<(usize, Time)> {
        self.0.subscribe()
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| *state = (state.0 - 1, Time::now()));
    }
}
