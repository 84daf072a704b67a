//! Paths, and globs over them.
//!
//! A path goes upstream exactly as the guest wrote it, and servers disagree on what `%2f`, `\`,
//! `;` and `%252e` mean. So a path is read in each of the ways that they do. A glob allows it only
//! if every reading is inside the glob, and denies it if any is.

use std::collections::BTreeSet;

use percent_encoding::percent_decode;

use crate::PolicyError;
use crate::limits::MAX_PATH;
use crate::text::shown;

/// Layers of percent-encoding that are undone. A path with more is refused.
const MAX_DECODINGS: usize = 4;
/// Forms that servers could give one path. A path with more is refused.
const MAX_FORMS: usize = 32;
/// Stands for a glob's `*`, so that `%2A` can be a literal one. No path holds this byte.
const STAR: u8 = 0;

type Segment = Vec<u8>;

/// A path in each of its readings.
#[derive(Debug)]
pub(crate) struct Path {
    /// First as RFC 3986 has it, then each other. A final `/` gives an empty last segment.
    readings: Vec<Vec<Segment>>,
}

impl Path {
    /// Reads `raw`, or says why no glob can be trusted with it.
    pub fn read(raw: &str) -> Result<Self, &'static str> {
        if raw.contains('\0') {
            return Err("holds a NUL");
        }
        Self::read_bytes(raw.as_bytes())
    }

    fn read_bytes(raw: &[u8]) -> Result<Self, &'static str> {
        if raw.len() > MAX_PATH {
            return Err("is longer than 8192 bytes");
        }
        let rest = raw.strip_prefix(b"/").ok_or("does not start with `/`")?;
        let bare = fully_decoded(rest)?;
        if bare.split(is_separator).any(|segment| dots(segment) == 2) {
            return Err("has a `..` segment");
        }
        let mut readings = vec![segments(rest).map(decoded).collect()];
        for Form { bytes, is_decoded } in forms(rest)? {
            let plain = |segment| if is_decoded { Vec::from(segment) } else { decoded(segment) };
            let reading = merged(segments(&bytes).map(plain));
            if !readings.contains(&reading) {
                readings.push(reading);
            }
        }
        Ok(Self { readings })
    }

    /// Each reading as text, for a regular expression.
    pub fn texts(&self) -> impl Iterator<Item = String> {
        self.readings.iter().map(|segments| text(segments))
    }

    /// Each text that some server could take the path for: its readings, and each of them trimmed
    /// or [`folded`], with and without a final `/`.
    pub fn spellings(&self) -> BTreeSet<String> {
        let forms = self.readings.iter().flat_map(|it| [trimmed(it).collect(), folded(it)]);
        let texts = forms.map(|segments| text(&segments));
        texts
            .flat_map(|it| [format!("{}/", it.trim_end_matches('/')), it])
            .chain(self.texts())
            .collect()
    }
}

fn text(segments: &[Segment]) -> String {
    format!("/{}", String::from_utf8_lossy(&segments.join(&b'/')))
}

/// A path as it is when a server comes to split it.
#[derive(PartialEq)]
struct Form {
    bytes: Vec<u8>,
    is_decoded: bool,
}

/// What `raw` can become. Most servers decode before they split, those on Windows take `\` for `/`,
/// and servlet containers drop each segment's `;parameters`. A chain of proxies may do these in any
/// order, and more than once.
fn forms(raw: &[u8]) -> Result<Vec<Form>, &'static str> {
    let mut forms = vec![Form { bytes: raw.to_vec(), is_decoded: false }];
    let mut done = 0;
    while let Some(Form { bytes, is_decoded }) = forms.get(done) {
        let slashed = bytes.iter().map(|byte| if is_separator(byte) { b'/' } else { *byte });
        let bare: Vec<_> = segments(bytes).map(|segment| before(b";", segment)).collect();
        let steps = [
            Form { bytes: decoded(bytes), is_decoded: true },
            Form { bytes: slashed.collect(), is_decoded: *is_decoded },
            Form { bytes: bare.join(&b'/'), is_decoded: *is_decoded },
        ];
        for form in steps {
            if form.bytes != forms[done].bytes && !forms.contains(&form) {
                forms.push(form);
            }
        }
        if forms.len() > MAX_FORMS {
            return Err("can be read in too many ways");
        }
        done += 1;
    }
    Ok(forms)
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/')
}

fn decoded(bytes: &[u8]) -> Vec<u8> {
    percent_decode(bytes).collect()
}

fn fully_decoded(raw: &[u8]) -> Result<Vec<u8>, &'static str> {
    let nuls = |bytes: &[u8]| bytes.iter().filter(|byte| **byte == 0).count();
    let mut bytes = raw.to_vec();
    for _ in 0..=MAX_DECODINGS {
        let next = decoded(&bytes);
        if next != bytes {
            bytes = next;
            continue;
        }
        return if nuls(&bytes) != nuls(raw) {
            Err("holds an encoded NUL")
        } else if (0..bytes.len()).any(|start| is_disguised(&bytes[start..])) {
            Err("holds an overlong or `%u` encoding")
        } else {
            Ok(bytes)
        };
    }
    Err("is percent-encoded too many times over")
}

/// Whether `bytes` start with a spelling of `.`, `/` or `\` that only lax decoders accept.
fn is_disguised(bytes: &[u8]) -> bool {
    matches!(
        bytes,
        [0xc0, 0xae | 0xaf, ..]
            | [0xc1, 0x9c, ..]
            | [0xe0, 0x80 | 0x81, ..]
            | [0xf0, 0x80, ..]
            | [b'%', b'u' | b'U', b'0', b'0', ..]
    )
}

fn is_separator(byte: &u8) -> bool {
    matches!(byte, b'/' | b'\\')
}

/// 1 if some server takes `segment` for `.`, 2 for `..`, else 0. URL parsers drop tabs and line
/// ends, and Windows drops spaces.
fn dots(segment: &[u8]) -> usize {
    let kept = before(b";?#", segment).iter().filter(|byte| !byte.is_ascii_whitespace());
    match kept.take(3).collect::<Vec<_>>()[..] {
        [b'.'] => 1,
        [b'.', b'.'] => 2,
        _ => 0,
    }
}

fn before<'a>(stops: &[u8], segment: &'a [u8]) -> &'a [u8] {
    segment.split(|byte| stops.contains(byte)).next().unwrap_or(segment)
}

/// `segments` with `//` and `/./` read as `/`.
fn merged(segments: impl Iterator<Item = Segment>) -> Vec<Segment> {
    let mut kept: Vec<Segment> = Vec::new();
    for segment in segments {
        kept.pop_if(|last| last.is_empty());
        kept.push(if dots(&segment) == 1 { Vec::new() } else { segment });
    }
    kept
}

/// A set of paths: `*` is any text within a segment, and `**` any number of segments.
#[derive(Debug)]
pub(crate) struct Glob(Path);

impl Glob {
    pub fn new(text: &str) -> Result<Self, PolicyError> {
        let flaw = if text.contains("://") && !text.starts_with('/') {
            "is a URL; write only what follows the host, as in `/v1/**`"
        } else if text.contains(['?', '#', '\0']) {
            "holds `?` or `#`; a path has no query (see `query`), and only `*` and `**` are special"
        } else if text.split('/').any(|segment| segment.contains("**") && segment != "**") {
            "has `**` inside a segment; write it alone between slashes, as in `/v1/**/*.json`"
        } else {
            let marked: Vec<u8> =
                text.bytes().map(|it| if it == b'*' { STAR } else { it }).collect();
            match Path::read_bytes(&marked) {
                Ok(path) => return Ok(Self(path)),
                Err(flaw) => flaw,
            }
        };
        Err(PolicyError::new(format!("the path `{}` {flaw}", shown(text))))
    }

    /// Whether `path` is in the set, however it is read.
    pub fn holds(&self, path: &Path) -> bool {
        self.has_each_reading(path, segments_match)
    }

    /// Whether `path` is in the set for some server, even one that ignores case, a final `/`, and
    /// dots and spaces at the end of a segment.
    pub fn touches(&self, path: &Path) -> bool {
        path.readings.iter().any(|path| {
            self.0.readings.iter().any(|glob| {
                segments_match(glob, path) || segments_match(&folded(glob), &folded(path))
            })
        })
    }

    /// Whether every path of `other` is in the set. It may miss a case, but never invents one.
    /// Each comparison asks `may_step`, and fails if that says no.
    #[cfg(feature = "authoring")]
    pub fn covers(&self, other: &Self, may_step: impl Fn() -> bool) -> bool {
        self.has_each_reading(&other.0, |own, other| {
            wildcard_match(own, other, is_any_depth, |own, other| {
                may_step()
                    && !is_any_depth(other)
                    && own.is_empty() == other.is_empty()
                    && wildcard_match(own, other, |byte| *byte == STAR, |a, b| may_step() && a == b)
            })
        })
    }

    /// A server that reads `/a%2Fb` in a path as `/a/b` would read it so in the glob too.
    fn has_each_reading(
        &self,
        path: &Path,
        matches: impl Fn(&[Segment], &[Segment]) -> bool,
    ) -> bool {
        let globs = &self.0.readings;
        matches(&globs[0], &path.readings[0])
            && path.readings[1..].iter().all(|path| globs.iter().any(|glob| matches(glob, path)))
    }
}

/// `segments` without the dots and spaces at their ends, and without those that are then empty.
fn trimmed(segments: &[Segment]) -> impl Iterator<Item = Segment> {
    segments.iter().filter_map(|segment| {
        let end = segment.iter().rposition(|byte| !b". ".contains(byte))?;
        Some(segment[..=end].to_vec())
    })
}

/// The same in lower case, by way of upper case: a server that compares so takes `ı` for `i`.
fn folded(segments: &[Segment]) -> Vec<Segment> {
    let fold = |segment: Segment| match str::from_utf8(&segment) {
        Ok(text) if !text.is_ascii() => {
            let letters = text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
            letters.collect::<String>().into_bytes()
        }
        _ => segment.to_ascii_lowercase(),
    };
    trimmed(segments).map(fold).collect()
}

fn is_any_depth(segment: &Segment) -> bool {
    *segment == [STAR, STAR]
}

fn segments_match(glob: &[Segment], path: &[Segment]) -> bool {
    wildcard_match(glob, path, is_any_depth, |glob, segment| segment_matches(glob, segment))
}

fn segment_matches(glob: &[u8], segment: &[u8]) -> bool {
    // `/users/*` is each user, and not the list of them at `/users/`.
    glob.is_empty() == segment.is_empty()
        && wildcard_match(glob, segment, |byte| *byte == STAR, |a, b| a == b)
}

/// Matches `items` against `pattern`, in which a star is any run of items. Only the latest star is
/// ever retried, so the time is at most the product of the two lengths.
pub(super) fn wildcard_match<T>(
    pattern: &[T],
    items: &[T],
    is_star: impl Fn(&T) -> bool,
    same: impl Fn(&T, &T) -> bool,
) -> bool {
    let (mut expected, mut item) = (0, 0);
    let mut retry = None;
    while item < items.len() {
        match (pattern.get(expected), retry) {
            (Some(star), _) if is_star(star) => {
                expected += 1;
                retry = Some((expected, item));
            }
            (Some(one), _) if same(one, &items[item]) => {
                (expected, item) = (expected + 1, item + 1)
            }
            (_, Some((after_star, tried))) => {
                (expected, item) = (after_star, tried + 1);
                retry = Some((expected, item));
            }
            (_, None) => return false,
        }
    }
    pattern[expected..].iter().all(is_star)
}
