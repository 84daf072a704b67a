//! What the audit's web server answers. It is as careless with a credential as a server can be.

use std::io::{self, Write};

use axum::body::Body;
use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;

pub(super) async fn answer(request: Request<Incoming>) -> io::Result<Response<Body>> {
    let (head, mut body) = request.into_parts();
    while let Some(Ok(_)) = body.frame().await {}
    let value = |name| head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let (credential, response) = (value(header::AUTHORIZATION), Response::builder());
    let response = match head.uri.path() {
        "/header" => response.header("X-Echo", credential).body(Body::empty()),
        "/login" => {
            let session = format!("id={}", head.uri.query().unwrap_or_default());
            response.header(header::SET_COOKIE, session).body(Body::empty())
        }
        "/pieces" => {
            let pieces = credential.as_bytes().chunks(3).map(Bytes::copy_from_slice);
            let pieces: Vec<io::Result<_>> = pieces.map(Ok).collect();
            response.body(Body::from_stream(futures_util::stream::iter(pieces)))
        }
        "/gzip" => {
            let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
            packer.write_all(credential.repeat(8).as_bytes())?;
            response.header(header::CONTENT_ENCODING, "gzip").body(packer.finish()?.into())
        }
        "/range" => match part(credential, value(header::RANGE)) {
            Some((range, part)) => {
                response.status(206).header(header::CONTENT_RANGE, range).body(part.into())
            }
            None => response.body(credential.to_owned().into()),
        },
        // The URL comes backwards, so that asking for the redirect does not itself bring a mark.
        "/redirect" => {
            let url: String = head.uri.query().unwrap_or_default().chars().rev().collect();
            response.status(302).header(header::LOCATION, url).body(Body::empty())
        }
        _ => {
            let lines = head.headers.iter().flat_map(|(name, value)| {
                [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\n"].concat()
            });
            response.body(lines.collect::<Vec<_>>().into())
        }
    };
    response.map_err(io::Error::other)
}

/// The `Content-Range` and the part of `whole` that `range` asks for.
fn part(whole: &str, range: &str) -> Option<(String, String)> {
    let (first, last) = range.strip_prefix("bytes=")?.split_once('-')?;
    let (first, end) = (first.parse().ok()?, whole.len().checked_sub(1)?);
    let last = last.parse().map_or(end, |last: usize| last.min(end));
    Some((format!("bytes {first}-{last}/{}", whole.len()), whole.get(first..=last)?.to_owned()))
}
