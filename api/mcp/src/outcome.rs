//! What a tool gives. It has to fit in a model's context.

use serde_json::Value;

/// The most of a file, or of one output, that a result holds.
pub(crate) const MAX_TEXT: usize = 64 << 10;
/// The largest image, which models' APIs still take once it is in base64, and the most in a result.
pub(crate) const MAX_IMAGE: usize = 3_750_000;
pub(crate) const MAX_IMAGES: usize = 16;

pub(crate) struct Outcome {
    pub value: Value,
    pub images: Vec<Image>,
}

pub(crate) struct Image {
    pub media_type: &'static str,
    pub base64: String,
}

impl From<Value> for Outcome {
    fn from(value: Value) -> Self {
        Self { value, images: Vec::new() }
    }
}

/// The type of an image that models can look at, by its first bytes.
pub(crate) fn image_type(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

pub(crate) fn without_middle(text: &str) -> String {
    if text.len() <= MAX_TEXT {
        return text.into();
    }
    let head = text.floor_char_boundary(MAX_TEXT / 2);
    let tail = text.ceil_char_boundary(text.len() - MAX_TEXT / 2);
    format!("{}\n[… the middle is cut …]\n{}", &text[..head], &text[tail..])
}
