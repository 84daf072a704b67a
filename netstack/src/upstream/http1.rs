//! A connection to an upstream in HTTP/1.

use http::{Request, Response};
use hyper::body::Body;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;

use super::client::{Failure, Retry, Task};
use crate::body::Received;
use crate::http::Upload;
use crate::limits;
use crate::wire::Wire;

pub(super) struct Sender {
    pub requests: http1::SendRequest<Upload>,
    /// Drives the connection, and gives it back after an upgrade.
    task: Task<Option<http1::Parts<TokioIo<Wire>>>>,
}

impl Sender {
    pub async fn start(wire: Wire, will_upgrade: bool) -> hyper::Result<Self> {
        // A response is written anew, so the guest never sees what is put up with here.
        let (requests, connection) = http1::Builder::new()
            .title_case_headers(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .max_headers(limits::RESPONSE_HEADERS)
            .max_header_size(limits::HEAD_BYTES as usize)
            .max_buf_size(limits::HTTP1_BUFFER)
            .handshake(TokioIo::new(wire))
            .await?;
        let task = Task::spawn(async move {
            let parts = connection.without_shutdown().await;
            // A finished task holds its output, and a closed connection must not hold a socket.
            parts.ok().filter(|_| will_upgrade)
        });
        Ok(Self { requests, task })
    }

    pub async fn send(
        &mut self,
        request: Request<Upload>,
        is_reused: bool,
    ) -> Result<Response<Received>, Failure> {
        let (head, mut upload) = request.into_parts();
        upload.stop_keeping();
        let may_repeat = is_reused && upload.is_end_stream() && head.method.is_idempotent();
        let spare = may_repeat.then(|| head.clone());
        let sent = self.requests.try_send_request(Request::from_parts(head, upload)).await;
        sent.map(|response| response.map(Received::Http1)).map_err(|mut failure| {
            let unsent = failure.take_message().filter(|_| is_reused);
            let error = failure.into_error();
            let spare = spare.filter(|_| !error.is_parse());
            let request = unsent.or_else(|| Some(Request::from_parts(spare?, Upload::default())));
            let retry = request.map(|request| (Retry::OnNewConnection, Box::new(request)));
            Failure { error: error.into(), retry }
        })
    }

    /// The bare connection, after a 101.
    pub async fn into_wire(self) -> Option<Wire> {
        let Self { requests: _requests, task } = self;
        let parts = task.output().await??;
        let mut wire = parts.io.into_inner();
        wire.leave_http(&parts.read_buf);
        Some(wire)
    }
}
