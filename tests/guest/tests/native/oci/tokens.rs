//! A registry of the kind that clouds run: it hands out tokens, and sends downloads elsewhere.

use std::fs;
use std::io::Write;
use std::sync::{Arc, Mutex};

use caisson_guest_tests::World;
use caisson_rig::{Scripted, basic, read_head};

/// A download gets only this much at a time, until `CUTS` times as much has been sent.
pub const CUT: usize = 100_000;
/// As many as one pull tries.
pub const CUTS: usize = 5;

/// Given a request's head and the port, it may answer with a status and fields of its own.
pub trait Quirk: Fn(&str, u16) -> Option<String> + Send + Sync + 'static {}

impl<F: Fn(&str, u16) -> Option<String> + Send + Sync + 'static> Quirk for F {}

pub struct Registry {
    server: Scripted,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Registry {
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    pub fn host(&self) -> String {
        format!("allowed.test:{}", self.port())
    }

    /// The head of each request so far.
    pub fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }
}

/// Serves the world's layout as `allowed.test`, with its tokens on `other.test` and its files on
/// `files.test`.
pub fn serve(world: &World, user: &str, password: &str, quirk: impl Quirk) -> Registry {
    let (blobs, login) = (world.path("layout/blobs/sha256"), basic(user, password));
    let heads = Arc::new(Mutex::new(Vec::new()));
    let seen = heads.clone();
    let server = Scripted::tls(&world.ca, move |stream| {
        let (head, port) = (read_head(stream)?, stream.sock.local_addr()?.port());
        seen.lock().unwrap().push(head.clone());
        let path = head.split(' ').nth(1).unwrap();
        let hex = path.rsplit(':').next().unwrap();
        let range = head.split_once("bytes=").and_then(|(_, rest)| rest.split_once('-'));
        let start = range.map(|(start, _)| start.parse().unwrap());
        let (status, body) = if let Some(status) = quirk(&head, port) {
            (status, Vec::new())
        } else if path.starts_with("/token?") && head.contains(&login) {
            ("200 OK".into(), br#"{"token": "sesame"}"#.into())
        } else if path.starts_with("/file:") {
            let status = if start.is_some() { "206 Partial Content" } else { "200 OK" };
            (status.into(), fs::read(blobs.join(hex))?.split_off(start.unwrap_or(0)))
        } else if !head.contains("Bearer sesame") {
            let realm = format!("https://other.test:{port}/token");
            (format!("401 Unauthorized\r\nWWW-Authenticate: Bearer realm=\"{realm}\""), Vec::new())
        } else if path.contains("/blobs/") {
            (format!("307 Elsewhere\r\nLocation: https://files.test:{port}/file:{hex}"), Vec::new())
        } else {
            ("200 OK".into(), fs::read(blobs.join(hex))?)
        };
        let length = body.len();
        write!(
            stream,
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n"
        )?;
        let is_cut = start.unwrap_or(0) < CUTS * CUT;
        stream.write_all(&body[..if is_cut { length.min(CUT) } else { length }])
    });
    Registry { server, heads }
}
