use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use caisson_model::{Code, Result};
use futures_util::TryStreamExt;
use tempfile::TempDir;

use super::allowance::Allowance;
use super::cursor::Cursor;
use super::excerpt::{Excerpt, TEXT};
use super::extent::HEADER;
use super::writer::Spool;
use crate::commands::StoredOutput;

fn letters(length: u64) -> Vec<u8> {
    (0..length).map(|offset| b'a' + u8::try_from(offset % 23).unwrap()).collect()
}

fn feed(spool: &Spool, bytes: &[u8], limit: u64) {
    let allowance = Allowance::new(limit);
    for piece in bytes.chunks(300_007) {
        spool.plan(piece.len() as u64, &allowance);
        spool.append(piece, &allowance).unwrap();
    }
}

struct Ended {
    _folder: TempDir,
    path: PathBuf,
    stored: StoredOutput,
}

impl Ended {
    fn new(bytes: &[u8], limit: u64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let spool = Spool::new(folder.path().join("out"));
        feed(&spool, bytes, limit);
        Self { path: spool.path.clone(), stored: spool.seal().unwrap(), _folder: folder }
    }

    fn open(&self) -> Arc<Spool> {
        Spool::open(self.path.clone(), Some(self.stored.clone())).unwrap()
    }

    fn file(&self) -> File {
        File::options().write(true).open(&self.path).unwrap()
    }
}

fn failure(spool: Result<Arc<Spool>>) -> Option<Code> {
    spool.and_then(|spool| spool.check(0)).err().map(|error| error.code())
}

#[test]
fn past_the_allowance_the_start_and_the_end_are_kept_at_their_offsets() {
    let all = letters(12 << 20);
    let ended = Ended::new(&all, 4 << 20);
    assert!(ended.file().metadata().unwrap().len() <= HEADER + (4 << 20));
    assert!(ended.stored.sums.len() <= 5);
    let (mut cursor, mut offset, mut kept) = (Cursor::new(ended.open()), 0, 0);
    while offset < 12 << 20 {
        let (start, bytes) = cursor.read(offset, 70_000).unwrap();
        assert!(all[usize::try_from(start).unwrap()..].starts_with(&bytes));
        (offset, kept) = (start + bytes.len() as u64, kept + bytes.len());
    }
    assert!((2 << 20..4 << 20).contains(&kept), "{kept}");
    let excerpt = Excerpt::of(ended.open()).unwrap();
    assert!(excerpt.cut);
    assert!(excerpt.text().as_bytes() == [&all[..TEXT / 2], &all[all.len() - TEXT / 2..]].concat());
}

#[tokio::test]
async fn text_is_cut_only_past_the_limit_and_is_the_same_in_pieces() {
    for (bytes, cut) in [
        (letters(TEXT as u64), false),
        ("€".repeat(300_000).into_bytes(), false),
        ("😀€".repeat(400_001).into_bytes(), true),
        (b"a\xff\xe2\x82".repeat(200_000), true),
    ] {
        let excerpt = Excerpt::of(Ended::new(&bytes, u64::MAX).open()).unwrap();
        let (text, whole) = (excerpt.text(), String::from_utf8_lossy(&bytes));
        assert_eq!(excerpt.cut, cut);
        if cut {
            let (head, tail) = text.split_at(whole.floor_char_boundary(TEXT / 2));
            assert!((TEXT - 8..=TEXT).contains(&text.len()));
            assert!(whole.starts_with(head) && whole.ends_with(tail));
        } else {
            assert!(text == whole);
        }
        assert!(excerpt.into_pieces().try_collect::<String>().await.unwrap() == text);
    }
}

#[test]
fn a_file_that_is_altered_cut_or_missing_is_an_error() {
    let ended = Ended::new(&letters(3 << 20), u64::MAX);
    assert_eq!(failure(Ok(ended.open())), None);
    ended.file().write_all_at(b"!", 2 << 20).unwrap();
    assert_eq!(failure(Ok(ended.open())), Some(Code::Corrupt));
    // The first release stored no checksums, but its header still shows a cut.
    assert_eq!(failure(Spool::open(ended.path.clone(), None)), None);
    for size in [1 << 20, 0] {
        ended.file().set_len(size).unwrap();
        assert_eq!(failure(Ok(ended.open())), Some(Code::Corrupt));
        assert_eq!(failure(Spool::open(ended.path.clone(), None)), Some(Code::Corrupt));
    }
    fs::remove_file(&ended.path).unwrap();
    assert_eq!(failure(Ok(ended.open())), Some(Code::Gone));
}

#[test]
fn a_short_stream_needs_no_file() {
    let ended = Ended::new(b"hello\n", u64::MAX);
    fs::remove_file(&ended.path).unwrap();
    assert_eq!(Excerpt::of(ended.open()).unwrap().text(), "hello\n");
}

#[test]
fn a_later_daemon_goes_on_from_what_reached_the_disk() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    let first = Spool::new(path.clone());
    feed(&first, b"synced ", u64::MAX);
    let stored = first.sync().unwrap();
    feed(&first, b"written cached", u64::MAX);
    let file = File::options().write(true).open(&path).unwrap();
    file.set_len(HEADER + 15).unwrap();

    let second = Spool::resume(path.clone(), Some(stored.clone())).unwrap();
    feed(&second, b"again", u64::MAX);
    assert_eq!(Excerpt::of(second.clone()).unwrap().text(), "synced written again");
    file.write_all_at(b"!", HEADER).unwrap();
    assert_eq!(failure(Ok(second)), Some(Code::Corrupt));
    file.set_len(HEADER + 3).unwrap();
    assert_eq!(failure(Spool::resume(path, Some(stored))), Some(Code::Corrupt));
}
