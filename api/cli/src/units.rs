//! Times and sizes, as people type them.

/// `90`, `90s`, `5m`, `2h` or `7d`, in seconds.
pub(crate) fn seconds(text: &str) -> Result<u64, String> {
    let units: [(&[&str], _); 4] =
        [(&["", "s"], 1), (&["m", "min"], 60), (&["h"], 3600), (&["d"], 86_400)];
    scaled(text, &units)
        .ok_or("give seconds, or a whole number with s, m, h or d, such as 5m".into())
}

/// `512`, `512M` or `2G`, in MiB.
pub(crate) fn mib(text: &str) -> Result<u32, String> {
    let units: [(&[&str], _); 2] = [(&["", "m", "mb", "mib"], 1), (&["g", "gb", "gib"], 1024)];
    let mib = scaled(text, &units).and_then(|mib| mib.try_into().ok());
    mib.ok_or("give MiB, or a whole number with M or G, such as 2G".into())
}

fn scaled(text: &str, units: &[(&[&str], u64)]) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let (_, factor) = units.iter().find(|(names, _)| names.contains(&&text[number.len()..]))?;
    number.trim().parse::<u64>().ok()?.checked_mul(*factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_scales_its_number() {
        assert_eq!(["90", "5m", " 2 H", "1d"].map(seconds), [90, 300, 7200, 86_400].map(Ok));
        assert_eq!(["512", "512m", "1G", "2GiB"].map(mib), [512, 512, 1024, 2048].map(Ok));
        for text in ["", "m", "-1", "1.5h", "5ms", "99999999999999999999d"] {
            assert!(seconds(text).is_err() && mib(text).is_err(), "{text}");
        }
    }
}
