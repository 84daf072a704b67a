//! The tools for files: `read`, `write` and `edit`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use caisson_model::{Code, Error, Result};
use futures_util::TryStreamExt;
use http::Method;
use serde_json::{Value, json};

use crate::arguments::{Edit, Encoding, Read, Write};
use crate::outcome::{Image, MAX_IMAGE, MAX_TEXT, Outcome, image_type};
use crate::target::Target;

/// An edit holds the whole file.
const MAX_EDITED: usize = 16 << 20;

/// The bytes from `offset`, until there are more than `limit` says for how they start.
async fn fetch(
    target: &Target<'_>,
    route: &str,
    offset: usize,
    limit: impl Fn(&[u8]) -> usize,
) -> Result<Vec<u8>> {
    let (mut pieces, mut skip, mut bytes) =
        (target.client.download(route).await?, offset, Vec::new());
    while bytes.len() <= limit(&bytes)
        && let Some(piece) = pieces.try_next().await?
    {
        bytes.extend_from_slice(piece.get(skip..).unwrap_or_default());
        skip = skip.saturating_sub(piece.len());
    }
    Ok(bytes)
}

pub(crate) async fn read(target: &Target<'_>, Read { path, offset }: Read) -> Result<Outcome> {
    let route = target.file(&target.absolute(&path).await?).await?;
    let as_image = |start: &[u8]| image_type(start).filter(|_| offset.is_none());
    let limit = |start: &[u8]| as_image(start).map_or(MAX_TEXT, |_| MAX_IMAGE);
    let mut bytes = fetch(target, &route, offset.unwrap_or(0), limit).await?;
    let image = as_image(&bytes).filter(|_| bytes.len() <= MAX_IMAGE);
    let image =
        image.map(|media_type| Image { media_type, base64: BASE64_STANDARD.encode(&bytes) });
    if let Some(image) = image {
        let value = json!({ "media_type": image.media_type, "bytes": bytes.len() });
        return Ok(Outcome { value, images: vec![image] });
    }
    let more = bytes.len() > MAX_TEXT;
    bytes.truncate(MAX_TEXT);
    if let Err(error) = str::from_utf8(&bytes)
        && more
        && error.error_len().is_none()
    {
        // The cut fell inside a character, which goes with the next part.
        bytes.truncate(error.valid_up_to());
    }
    let next_offset = more.then(|| offset.unwrap_or(0) + bytes.len());
    let (content, encoding) = match String::from_utf8(bytes) {
        Ok(text) => (text, Encoding::Text),
        Err(error) => (BASE64_STANDARD.encode(error.as_bytes()), Encoding::Base64),
    };
    Ok(json!({ "content": content, "encoding": encoding, "next_offset": next_offset }).into())
}

pub(crate) async fn write(
    target: &Target<'_>,
    Write { path, content, encoding }: Write,
) -> Result<Value> {
    let bytes = match encoding {
        Encoding::Text => content.into_bytes(),
        Encoding::Base64 => BASE64_STANDARD
            .decode(content.split_whitespace().collect::<String>())
            .map_err(|error| Error::invalid(error).during("`content` is not base64"))?,
    };
    let path = target.absolute(&path).await?;
    let written = json!({ "path": path, "bytes": bytes.len() });
    target.client.send(Method::PUT, &target.file(&path).await?, bytes).await.map(|_| written)
}

pub(crate) async fn edit(target: &Target<'_>, edit: Edit) -> Result<Value> {
    // Agents send several edits of one file at once, and none may undo another.
    static TURNS: std::sync::LazyLock<caisson_model::KeyedLock> =
        std::sync::LazyLock::new(Default::default);
    let path = target.absolute(&edit.path).await?;
    let (route, _turn) = (target.file(&path).await?, TURNS.lock(target.id.clone()).await);
    let before = fetch(target, &route, 0, |_| MAX_EDITED).await?;
    let (after, count) = replaced(&before, &edit)?;
    let edited = json!({ "path": path, "replacements": count });
    target.client.send(Method::PUT, &route, after).await.map(|_| edited)
}

fn replaced(
    file: &[u8],
    Edit { old_text, new_text, replace_all, .. }: &Edit,
) -> Result<(Vec<u8>, usize)> {
    if old_text.is_empty() {
        return Err(Error::invalid("`old_text` is empty; to make a file, use `write`"));
    }
    let find = |text: &str| memchr::memmem::find_iter(file, text).collect::<Vec<_>>();
    let (mut old, mut new) = (old_text.clone(), new_text.clone());
    // A model sees no difference between the two ends of a line, and writes the short one.
    let mut ends = memchr::memchr_iter(b'\n', file).peekable();
    if ends.peek().is_some() && ends.all(|at| file[..at].ends_with(b"\r")) {
        [old, new] = [old, new].map(|text| text.replace("\r\n", "\n").replace('\n', "\r\n"));
    }
    let places = find(&old);
    if file.len().max(places.len().saturating_mul(new.len())) > MAX_EDITED {
        let message = format!("`edit` takes files of up to {} MiB; use `run`", MAX_EDITED >> 20);
        return Err(Error::new(Code::TooLarge, message));
    }
    match places.len() {
        0 => {
            return Err(Error::invalid(
                "`old_text` is not in the file; `read` it, and copy the text exactly",
            ));
        }
        count @ 2.. if !replace_all => {
            let advice = "give more of the text around it, or `replace_all`";
            return Err(Error::invalid(format!(
                "`old_text` is in the file {count} times; {advice}"
            )));
        }
        _ => {}
    }
    let starts = [0].into_iter().chain(places.iter().map(|at| at + old.len()));
    let kept = starts
        .zip(places.iter().copied().chain([file.len()]))
        .map(|(start, end)| &file[start..end]);
    Ok((kept.collect::<Vec<_>>().join(new.as_bytes()), places.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_replaces_one_place_or_all_and_keeps_every_other_byte() {
        for (file, old, new, replace_all, wanted) in [
            (&b"\xef\xbb\xbfa\xff b"[..], "b", "c", false, Ok(&b"\xef\xbb\xbfa\xff c"[..])),
            (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", false, Ok(b"x\r\ny\r\nz\r\nc\r\n")),
            (b"a\r\nb\n", "b", "c\nd", false, Ok(b"a\r\nc\nd\n")),
            (b"aaa-a", "a", "", true, Ok(b"-")),
            (b"a a", "a", "b", false, Err("2 times")),
            (b"a", "b", "c", true, Err("not in the file")),
            (b"a", "", "c", true, Err("is empty")),
        ] {
            let edit = Edit {
                path: String::new(),
                old_text: old.into(),
                new_text: new.into(),
                replace_all,
            };
            match (replaced(file, &edit), wanted) {
                (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
                (edited, wanted) => {
                    assert_eq!(edited.ok().map(|it| it.0), wanted.ok().map(Vec::from))
                }
            }
        }
    }
}
