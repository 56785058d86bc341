//! Sizes, times and ranges as people type them.

use std::time::Duration;

/// Longer than any recording, and short enough to add to the time of day.
const MAX_DURATION: Duration = Duration::from_secs(366 * 86400);

fn split(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim().to_lowercase()))
}

/// Bytes. Units are powers of 1024, and a bare number is MiB, as in QEMU.
pub fn size(text: &str) -> Result<u64, String> {
    let bytes = split(text).and_then(|(number, unit)| {
        let exponent = match unit.as_str() {
            "b" => 0,
            "k" | "kb" | "kib" => 1,
            "" | "m" | "mb" | "mib" => 2,
            "g" | "gb" | "gib" => 3,
            "t" | "tb" | "tib" => 4,
            _ => return None,
        };
        format!("{:.0}", number * 1024_f64.powi(exponent)).parse().ok()
    });
    bytes.ok_or_else(|| format!("{text:?} is not a size such as 512M or 2GiB"))
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let duration = split(text).and_then(|(number, unit)| {
        let seconds = match unit.as_str() {
            "us" | "µs" => 1e-6,
            "ms" => 1e-3,
            "" | "s" | "sec" => 1.0,
            "m" | "min" => 60.0,
            "h" => 3600.0,
            "d" => 86400.0,
            _ => return None,
        };
        Duration::try_from_secs_f64(number * seconds).ok().filter(|&time| !time.is_zero() && time <= MAX_DURATION)
    });
    duration.ok_or_else(|| format!("{text:?} is not a time such as 500ms, 1.5s or 10min, above zero and up to a year"))
}

/// Instructions. Units are powers of 1000.
pub fn count(text: &str) -> Result<u64, String> {
    let digits = text.replace(['_', ','], "");
    let scaled = split(&digits).and_then(|(number, unit)| {
        let exponent = ["k", "m", "g", "t"].into_iter().zip(1..).find(|(name, _)| *name == unit)?.1;
        format!("{:.0}", number * 1000_f64.powi(exponent)).parse().ok()
    });
    digits.trim().parse().ok().or(scaled).ok_or_else(|| format!("{text:?} is not a count such as 25000 or 10M"))
}

pub fn seconds(text: &str) -> Result<f64, String> {
    duration(text).map(|time| time.as_secs_f64())
}

/// `A..B` without B, `A..`, `..B`, or one number. Each number is a [`count`].
pub fn range(text: &str) -> Result<(u64, Option<u64>), String> {
    let wrong = || format!("{text:?} is not a range such as 3..7 (which leaves 7 out), 3.., ..7 or 3");
    let bound = |text: &str| (!text.trim().is_empty()).then(|| count(text).map_err(|_| wrong())).transpose();
    match text.split_once("..") {
        Some((from, to)) => match (bound(from)?.unwrap_or(0), bound(to)?) {
            (from, Some(to)) if to <= from => Err(format!("the range {text:?} is empty, since its end is left out")),
            bounds => Ok(bounds),
        },
        None => bound(text)?.and_then(|only| Some((only, Some(only.checked_add(1)?)))).ok_or_else(wrong),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_in_every_spelling() {
        for text in ["2G", "2GiB", "2g", "2 GB", "2048", "2048M", " 2097152k ", "2.0G"] {
            assert_eq!(size(text), Ok(2 << 30), "{text}");
        }
        for text in ["", "G", "-1G", "2X", "1,5G", "99999999999T"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_in_every_spelling() {
        for text in ["1.5s", "1500ms", "1.5", "0.025min", "1.5 S"] {
            assert_eq!(duration(text), Ok(Duration::from_millis(1500)), "{text}");
        }
        for text in ["", "0", "0ms", "-1s", "soon", "1e400", "99999999999h"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn ranges_leave_out_their_end() {
        assert_eq!(
            ["3..7", "3..", "..7", "3"].map(|text| range(text).unwrap()),
            [(3, Some(7)), (3, None), (0, Some(7)), (3, Some(4))]
        );
        assert_eq!(range("9M..10.5m"), Ok((9_000_000, Some(10_500_000))));
        for text in ["", "7..3", "3..3", "a..b", "1...3"] {
            assert!(range(text).is_err(), "{text}");
        }
    }
}
