//! Durations as people write them: a whole number and one of `s`, `m`, `h` and `d`.

const UNITS: [(char, u64); 4] = [('d', 86_400_000), ('h', 3_600_000), ('m', 60_000), ('s', 1_000)];

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a duration is a whole number and one of s, m, h and d, such as \"90s\" or \"2h\"")]
pub struct DurationError;

/// Reads a duration, in milliseconds.
pub fn parse(text: &str) -> Result<u64, DurationError> {
    UNITS
        .iter()
        .find_map(|&(unit, unit_ms)| {
            let digits = text.strip_suffix(unit).filter(|digits| !digits.starts_with('+'))?;
            digits.parse::<u64>().ok()?.checked_mul(unit_ms)
        })
        .ok_or(DurationError)
}

/// Writes a duration in the largest unit that divides it.
pub fn format(ms: u64) -> String {
    match UNITS.iter().find(|(_, unit_ms)| ms >= *unit_ms && ms.is_multiple_of(*unit_ms)) {
        Some((unit, unit_ms)) => format!("{}{unit}", ms / unit_ms),
        None => format!("{ms}ms"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_and_written() {
        for (text, ms) in [("90s", 90_000), ("1m", 60_000), ("2h", 7_200_000), ("1d", 86_400_000)] {
            assert_eq!((parse(text), format(ms).as_str()), (Ok(ms), text));
        }
        assert_eq!([format(0), format(1_500)], ["0ms", "1500ms"]);
        for text in ["", "s", "1", "+1s", "-1s", "1.5h", "1 s", "5ms", "1H", "999999999999999d"] {
            assert_eq!(parse(text), Err(DurationError), "{text}");
        }
    }
}
