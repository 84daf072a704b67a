//! Tells a secret that could stand in any download, such as `password`, from one that cannot.
//!
//! Masking the first kind everywhere would spoil files, and hide nothing: whoever knows the file
//! sees which word is gone.

/// Anything shorter turns up by chance in a large file.
pub(super) const SHORTEST_TOKEN: usize = 8;
const LONGEST_TEXT: usize = 19;
/// As in `authentication`. Generated passwords of letters alone are longer.
const LONGEST_WORD: usize = 14;
/// As in `1234567890`.
const LONGEST_NUMBER: usize = 10;
/// As in `Summer2024`.
const FINAL_DIGITS: usize = 4;
/// As in `strength`.
const CONSONANTS_IN_A_ROW: usize = 4;

/// Whether `secret` is very short, a short number, or a few words that may end in a number.
pub(super) fn is_ordinary(secret: &str) -> bool {
    if secret.len() < SHORTEST_TOKEN {
        return true;
    } else if secret.len() > LONGEST_TEXT {
        return false;
    }
    let text = secret.trim_end_matches('!');
    let words = text.trim_end_matches(|it: char| it.is_ascii_digit());
    match (words, text.len() - words.len()) {
        ("", digits) => digits <= LONGEST_NUMBER,
        (_, digits) => digits <= FINAL_DIGITS && words.split([' ', '-', '_', '.']).all(is_word),
    }
}

/// Whether it can be pronounced, and has capitals only where people put them.
fn is_word(word: &str) -> bool {
    let is_vowel = |it: char| "aeiouy@0".contains(it.to_ascii_lowercase());
    let capitals = word.chars().skip(1).filter(char::is_ascii_uppercase).count();
    word.len() <= LONGEST_WORD
        && word.chars().all(|it| it.is_ascii_alphabetic() || is_vowel(it))
        && (capitals <= 1 || !word.contains(|it: char| it.is_ascii_lowercase()))
        && word.matches(is_vowel).count() * 5 >= word.len()
        && word.split(is_vowel).all(|consonants| consonants.len() <= CONSONANTS_IN_A_ROW)
}

#[cfg(test)]
mod tests {
    use super::is_ordinary;

    #[test]
    fn words_and_short_numbers_are_ordinary_and_generated_secrets_are_not() {
        let ordinary = "password PASSWORD changeMe admin x7#k hunter2 Summer2024! P@ssw0rd \
            12345678 administrator my-secret-token password_123";
        let generated = "sk-4f9a/Zq81x 9f86d081 kTqWzRnb xkcdqwrtzp qhzuvkemoapwilxe Tr0ub4dor&3 \
            483920174652 correct-horse-battery-staple AKIAIOSFODNN7EXAMPLE aBeKoTiMuZ";
        ordinary.split(' ').for_each(|secret| assert!(is_ordinary(secret), "{secret}"));
        generated.split(' ').for_each(|secret| assert!(!is_ordinary(secret), "{secret}"));
    }
}
