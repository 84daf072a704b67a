//! Sets of 4 KiB pages, for memory and disk alike.

use std::ops::Range;

/// The bytes in a page.
pub const PAGE: usize = 4096;
const _: () = assert!(PAGE as u64 == caisson_layer::PAGE_SIZE && usize::BITS == 64);

/// An address, offset or count as an index. Nothing is lost: the host has 64 bits.
#[allow(clippy::cast_possible_truncation, reason = "asserted above")]
pub const fn index(value: u64) -> usize {
    value as usize
}

/// Whether a page holds only zeros.
pub fn is_zero(page: &[u8]) -> bool {
    // Most pages that hold anything differ early, and the comparison then ends at once.
    page == [0; PAGE]
}

/// A bitmap of pages. It is made when the first is added. Even then the parts that were never set cost
/// no memory if it is large, since they are never written.
#[derive(Debug)]
pub struct PageSet {
    words: Vec<u64>,
    room: usize,
}

impl PageSet {
    /// An empty set with room for `pages` pages.
    pub fn new(pages: usize) -> Self {
        Self { words: Vec::new(), room: pages }
    }

    fn words_mut(&mut self) -> &mut [u64] {
        if self.words.is_empty() {
            self.words = vec![0; self.room.div_ceil(64)];
        }
        &mut self.words
    }

    /// Whether `page` is in the set.
    pub fn contains(&self, page: usize) -> bool {
        self.words.get(page / 64).is_some_and(|word| word >> (page % 64) & 1 == 1)
    }

    /// How many pages are in the set.
    pub fn count(&self) -> usize {
        self.words.iter().filter(|word| **word != 0).map(|word| word.count_ones() as usize).sum()
    }

    /// Adds `pages` to the set, or removes them. They must be within its room.
    pub fn set(&mut self, pages: Range<usize>, member: bool) {
        let mut page = pages.start;
        while page < pages.end {
            let bits = (64 - page % 64).min(pages.end - page);
            let mask = (u64::MAX >> (64 - bits)) << (page % 64);
            let word = &mut self.words_mut()[page / 64];
            let changed = if member { *word | mask } else { *word & !mask };
            if changed != *word {
                *word = changed;
            }
            page += bits;
        }
    }

    /// Adds the pages of a bitmap that starts at `first_page`, a multiple of 64.
    pub fn add_words(&mut self, first_page: usize, words: &[u64]) {
        for (ours, theirs) in self.words_mut()[first_page / 64..].iter_mut().zip(words) {
            if *theirs != 0 {
                *ours |= theirs;
            }
        }
    }

    /// Adds every page of `other`.
    pub fn add(&mut self, other: &Self) {
        self.add_words(0, &other.words);
    }

    /// Empties the set, and gives what it held.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.room))
    }

    /// The pages, ascending.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.words.iter().enumerate().filter(|(_, word)| **word != 0).flat_map(|(place, &word)| {
            std::iter::successors(Some(word), |rest| Some(rest & (rest - 1)).filter(|r| *r != 0))
                .map(move |rest| place * 64 + rest.trailing_zeros() as usize)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_page_set_agrees_with_a_set_of_numbers(
            edits in prop::collection::vec((0..300usize, 0..200usize, any::<bool>()), 0..12),
        ) {
            let (mut set, mut model) = (PageSet::new(500), BTreeSet::new());
            for (start, length, member) in edits {
                set.set(start..start + length, member);
                for page in start..start + length {
                    if member { model.insert(page) } else { model.remove(&page) };
                }
            }
            prop_assert!(set.iter().eq(model.iter().copied()));
            prop_assert_eq!(set.count(), model.len());
            prop_assert!((0..600).all(|page| set.contains(page) == model.contains(&page)));
        }
    }
}
