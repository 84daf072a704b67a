//! Everything that got out of a sandbox, as bytes, before any parser has had an opinion.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use memchr::memmem::find;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Notify;

/// What is kept in all. An audit sends a thousandth of it; only an arena could reach it.
const MAX_BYTES: usize = 256 << 20;
/// What a page counts for when it is empty.
const PAGE_COST: usize = 64;
/// How long what was sent may take to arrive, after the guest has finished.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// One page for each connection, datagram and name that the host was asked to dial.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<(Mutex<Pages>, Notify)>);

#[derive(Default)]
struct Pages {
    pages: Vec<Vec<u8>>,
    bytes: usize,
}

pub(crate) struct Page(Log, usize);

impl Log {
    pub fn page(&self) -> Page {
        let mut all = self.0.0.lock();
        all.bytes += PAGE_COST;
        let number = all.pages.len();
        if all.bytes <= MAX_BYTES {
            all.pages.push(Vec::new());
        }
        Page(self.clone(), number)
    }

    /// Whether one page has all of these.
    pub fn has(&self, texts: &[&str]) -> bool {
        let has_all = |page: &Vec<u8>| texts.iter().all(|it| find(page, it.as_bytes()).is_some());
        self.0.0.lock().pages.iter().any(has_all)
    }

    /// Whether more arrived than was kept.
    pub fn overflowed(&self) -> bool {
        self.0.0.lock().bytes > MAX_BYTES
    }

    /// Waits until `is_so`, but not for ever.
    pub async fn until(&self, is_so: impl Fn() -> bool) {
        let watch = async {
            loop {
                let grown = pin!(self.0.1.notified());
                if is_so() {
                    return;
                }
                grown.await;
            }
        };
        // The caller looks again, and reports what is missing.
        let _ = tokio::time::timeout(TIME_LIMIT, watch).await;
    }
}

impl Page {
    pub fn write(&self, bytes: &[u8]) {
        let (all, grown) = &*self.0.0;
        let mut all = all.lock();
        all.bytes += bytes.len();
        if all.bytes <= MAX_BYTES {
            all.pages[self.1].extend_from_slice(bytes);
        }
        grown.notify_waiters();
    }
}

/// A stream that copies all that is read from it to a page.
pub(super) struct Tap<S>(pub S, pub Page);

impl<S: AsyncRead + Unpin> AsyncRead for Tap<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(cx, buffer))?;
        self.1.write(&buffer.filled()[start..]);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Tap<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
