//! Lets a host that has drained answer the requests that it has begun, before it exits.

use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{self, Next};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

const LONGEST: Duration = Duration::from_secs(20);
/// For the bodies of the last answers.
const LAST_BYTES: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct UnderWay(TaskTracker);

impl UnderWay {
    pub fn count(&self, router: Router) -> Router {
        let tracker = self.0.clone();
        let count = move |request: Request, next: Next| tracker.track_future(next.run(request));
        router.layer(middleware::from_fn(count))
    }

    pub async fn wait(&self) {
        self.0.close();
        let _ = timeout(LONGEST, self.0.wait()).await;
        sleep(LAST_BYTES).await;
    }
}
