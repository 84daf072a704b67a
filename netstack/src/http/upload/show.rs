//! Reads the start of a body ahead, so that an approval is for the very bytes that then leave.

use std::future::poll_fn;

use caisson_policy::ShownRequest;
use http::request::Parts;
use hyper::body::Frame;

use super::{Rest, Upload};
use crate::fault::Fault;
use crate::limits;

impl Upload {
    /// The request that has this body and `head`.
    pub async fn show(&mut self, head: &Parts) -> Result<ShownRequest, Fault> {
        let (mut start, mut body_truncated) = (Vec::new(), false);
        if let Some(rest) = &mut self.0 {
            // A client that streams may send no more until it has a response.
            let is_stream = rest.length.is_none();
            tokio::select! {
                read = rest.take_start(&mut start) => read?,
                () = tokio::time::sleep(limits::BODY_START), if is_stream => {}
            }
            body_truncated = !rest.is_over();
            if !start.is_empty() {
                rest.checked.push_front(Frame::data(start.clone().into()));
            }
        }
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let headers =
            head.headers.iter().map(|(name, it)| format!("{name}: {}", text(it.as_ref())));
        let (method, uri) = (head.method.to_string(), head.uri.to_string());
        Ok(ShownRequest {
            method,
            uri,
            headers: headers.collect(),
            body: text(&start),
            body_truncated,
        })
    }
}

impl Rest {
    /// It copies, since each of many small pieces could keep a large buffer.
    async fn take_start(&mut self, start: &mut Vec<u8>) -> Result<(), Fault> {
        while let room @ 1.. = ShownRequest::BODY_BYTES - start.len() {
            match self.checked.front_mut().and_then(Frame::data_mut) {
                Some(data) if data.len() > room => start.extend(data.split_to(room)),
                Some(data) => {
                    start.extend_from_slice(data);
                    self.checked.pop_front();
                }
                None if self.source.is_none() => break,
                None => poll_fn(|cx| self.poll_check(cx)).await?,
            }
        }
        Ok(())
    }
}
