//! Keeps a guest from fetching a secret in pieces too small to be recognised.
//!
//! The upstream is asked for a range that is wider on both sides by the longest secret. The
//! answer is masked, and then trimmed to what the guest asked for.

use http::header::{CONTENT_LENGTH, CONTENT_RANGE, RANGE};
use http::{HeaderMap, HeaderValue, Method, StatusCode, request, response};

/// The one range that a guest asked for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Wanted {
    Span { first: u64, last: Option<u64> },
    Last(u64),
}

/// The part of a masked body that goes to the guest.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Trim {
    pub skip: u64,
    pub keep: u64,
}

/// Widens the request's range by `margin`. A range that cannot be widened is removed, and the
/// upstream then sends the whole, as any server may.
pub(crate) fn widen(request: &mut request::Parts, margin: u64) -> Option<Wanted> {
    request.headers.remove("request-range");
    let asked = request.headers.remove(RANGE).filter(|_| request.method == Method::GET)?;
    let (wanted, wide) =
        match asked.to_str().ok()?.strip_prefix("bytes=")?.trim().split_once('-')? {
            ("", length) => {
                let length: u64 = length.parse().ok()?;
                (Wanted::Last(length), format!("bytes=-{}", length.checked_add(margin)?))
            }
            (first, "") => {
                let first: u64 = first.parse().ok()?;
                (
                    Wanted::Span { first, last: None },
                    format!("bytes={}-", first.saturating_sub(margin)),
                )
            }
            (first, last) => {
                let first: u64 = first.parse().ok()?;
                let last: u64 = last.parse().ok().filter(|last| *last >= first)?;
                let wide =
                    format!("bytes={}-{}", first.saturating_sub(margin), last.checked_add(margin)?);
                (Wanted::Span { first, last: Some(last) }, wide)
            }
        };
    request.headers.insert(RANGE, HeaderValue::try_from(wide).ok()?);
    Some(wanted)
}

/// Makes the head of a 206 describe what was `wanted`. `None` if it does not say what it holds,
/// or starts too late for a secret at its start to be recognised.
pub(crate) fn narrow(response: &mut response::Parts, wanted: Wanted, margin: u64) -> Option<Trim> {
    let (start, end, total) = content_range(&response.headers)?;
    let size = total.unwrap_or(u64::MAX);
    let (first, last) = match wanted {
        Wanted::Span { first, last } => (first, last.unwrap_or(u64::MAX)),
        Wanted::Last(length) => (total?.saturating_sub(length), u64::MAX),
    };
    let (range, trim) = if first >= size {
        response.status = StatusCode::RANGE_NOT_SATISFIABLE;
        (format!("bytes */{size}"), Trim { skip: 0, keep: 0 })
    } else {
        // A server may send less than was asked for. Its last bytes then lack their margin.
        let last =
            last.min(if end.saturating_add(1) >= size { end } else { end.checked_sub(margin)? });
        let keep = last.checked_sub(first)?.checked_add(1)?;
        let skip = first.checked_sub(start).filter(|skip| start == 0 || *skip >= margin)?;
        let total = total.map_or("*".to_owned(), |total| total.to_string());
        (format!("bytes {first}-{last}/{total}"), Trim { skip, keep })
    };
    response.headers.insert(CONTENT_RANGE, HeaderValue::try_from(range).ok()?);
    response.headers.insert(CONTENT_LENGTH, trim.keep.into());
    Some(trim)
}

fn content_range(headers: &HeaderMap) -> Option<(u64, u64, Option<u64>)> {
    let range = headers.get(CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?;
    let (span, total) = range.split_once('/')?;
    let (start, end) = span.split_once('-')?;
    Some((start.parse().ok()?, end.parse().ok()?, total.parse().ok()))
}
