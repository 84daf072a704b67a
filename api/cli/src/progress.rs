//! Shows that long work goes on, and the library's warnings.

use std::io::IsTerminal;
use std::time::Duration;

use caisson_client::Client;
use caisson_model::text::printable;
use caisson_model::{ByteStream, ImageInfo, Page};
use futures_util::{StreamExt, TryStreamExt};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::{Instant, sleep};
use tracing::field::Field;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::print;

/// Work that ends sooner shows nothing.
const QUICK: Duration = Duration::from_millis(400);
const FRAME: Duration = Duration::from_millis(250);
/// Off a terminal, a long build says where it is this often.
const LOG_EVERY: Duration = Duration::from_secs(15);

/// A line on the terminal, until this is dropped.
struct Shown(ProgressBar);

impl Shown {
    fn new(template: &str, what: &str) -> Self {
        let style = ProgressStyle::with_template(template)
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        Self(
            print::BARS
                .add(ProgressBar::new_spinner().with_style(style).with_message(printable(what))),
        )
    }
}

impl Drop for Shown {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// Shows `what` until `work` ends.
pub(crate) async fn during<T>(what: &str, work: impl Future<Output = T>) -> T {
    showing(what, work, async || None).await
}

/// Like `during`, and shows how the build of any image is going.
pub(crate) async fn building<T>(client: &Client, what: &str, work: impl Future<Output = T>) -> T {
    let news = async || {
        let images: Page<ImageInfo> = client.get("/images").await.ok()?;
        images
            .items
            .into_iter()
            .find_map(|image| Some(format!("image {}: {}", image.name, image.progress?)))
    };
    showing(what, work, news).await
}

pub(crate) async fn showing<T>(
    what: &str,
    work: impl Future<Output = T>,
    news: impl AsyncFn() -> Option<String>,
) -> T {
    let show = async {
        sleep(QUICK).await;
        let shown = Shown::new("{spinner} {elapsed} {wide_msg}", what);
        let mut logged = Instant::now();
        loop {
            let news = news().await.map(|news| printable(&news));
            if let Some(news) = &news
                && !std::io::stderr().is_terminal()
                && logged.elapsed() > LOG_EVERY
            {
                print::aside(news);
                logged = Instant::now();
            }
            shown.0.set_message(news.unwrap_or_else(|| printable(what)));
            shown.0.tick();
            sleep(FRAME).await;
        }
    };
    tokio::select! {
        done = work => done,
        never = show => never,
    }
}

/// Counts `bytes` on the terminal as they pass.
pub(crate) fn counted(what: &str, bytes: ByteStream) -> ByteStream {
    let shown = Shown::new("{spinner} {msg}: {binary_bytes} ({binary_bytes_per_sec})", what);
    bytes.inspect_ok(move |piece| shown.0.inc(piece.len() as u64)).boxed()
}

/// Prints the library's warnings, one plain line each.
pub(crate) fn show_warnings() {
    let ours = Targets::new().with_target("caisson", LevelFilter::WARN);
    tracing_subscriber::registry().with(Warnings.with_filter(ours)).init();
}

struct Warnings;

impl<S: tracing::Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let (mut text, mut failed) = (String::from("caisson"), false);
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| match field.name() {
            "message" | "error" => text.push_str(&format!(": {value:?}")),
            name => failed |= name == "failed",
        });
        // The command that was using a failed sandbox reports that itself.
        if !failed {
            print::aside(&printable(&text));
        }
    }
}
