//! The `key=value,...` part of an analysis request.

use crate::Error;

/// The options given to one analysis. Its parser asks for each option it knows; any other is then refused.
#[derive(Debug)]
pub struct Options {
    analysis: String,
    given: Vec<(String, String)>,
    asked: Vec<String>,
}

impl Options {
    pub(crate) fn parse(analysis: &str, text: &str) -> Result<Options, Error> {
        let mut options = Options { analysis: analysis.to_owned(), given: Vec::new(), asked: Vec::new() };
        for pair in text.split(',').map(str::trim).filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or_else(|| options.refuse(pair, "write it as key=value"))?;
            let key = key.trim().to_ascii_lowercase();
            if options.given.iter().any(|(earlier, _)| *earlier == key) {
                return Err(options.refuse(&key, "it is given twice"));
            }
            options.given.push((key, value.trim().to_owned()));
        }
        options.given.sort();
        Ok(options)
    }

    /// The error for an option whose value cannot be used.
    pub fn refuse(&self, option: &str, reason: impl ToString) -> Error {
        Error::BadOption { analysis: self.analysis.clone(), option: option.to_owned(), reason: reason.to_string() }
    }

    /// An option's value as it was written.
    pub fn text(&mut self, key: &str) -> Option<String> {
        self.asked.push(key.to_owned());
        self.given.iter().find(|(given, _)| given == key).map(|(_, value)| value.clone())
    }

    /// A count, such as `8`, `0x40`, `100k`, `10M` or `1G`, in powers of 1,000.
    pub fn count(&mut self, key: &str) -> Result<Option<u64>, Error> {
        self.number(key, 1000, "a whole number such as 8, 100k or 10M")
    }

    /// A size in bytes, such as `64`, `32K`, `32KiB` or `1.5M`, in powers of 1,024.
    pub fn size(&mut self, key: &str) -> Result<Option<u64>, Error> {
        self.number(key, 1024, "a size such as 64, 32K or 8MiB")
    }

    /// `on` or `off`, also written `true`, `yes`, `false` or `no`.
    pub fn switch(&mut self, key: &str) -> Result<Option<bool>, Error> {
        let words = [("on", true), ("off", false), ("true", true), ("false", false), ("yes", true), ("no", false)];
        self.choice(key, &words)
    }

    /// One of several words.
    pub fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, Error> {
        let Some(text) = self.text(key) else { return Ok(None) };
        match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&text)) {
            Some(&(_, value)) => Ok(Some(value)),
            None => {
                let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
                Err(self.refuse(key, format!("`{text}` is not one of {}", words.join(", "))))
            }
        }
    }

    fn number(&mut self, key: &str, base: u64, expected: &str) -> Result<Option<u64>, Error> {
        let Some(text) = self.text(key) else { return Ok(None) };
        scaled(&text, base).map(Some).ok_or_else(|| self.refuse(key, format!("`{text}` is not {expected}")))
    }

    /// Refuses options that nobody asked for, and returns the request with its options in a fixed order.
    pub(crate) fn finish(self) -> Result<String, Error> {
        if let Some((option, _)) = self.given.iter().find(|(key, _)| !self.asked.contains(key)) {
            let known = if self.asked.is_empty() { "none".to_owned() } else { self.asked.join(", ") };
            return Err(Error::UnknownOption { analysis: self.analysis, option: option.clone(), known });
        }
        let pairs: Vec<_> = self.given.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Ok(if pairs.is_empty() { self.analysis } else { format!("{}:{}", self.analysis, pairs.join(",")) })
    }
}

fn scaled(text: &str, base: u64) -> Option<u64> {
    let text = text.to_ascii_lowercase().replace('_', "");
    if let Some(hex) = text.strip_prefix("0x") {
        return u64::from_str_radix(hex, 16).ok();
    }
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let unit = if base == 1024 { unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit) } else { unit };
    let power = ["", "k", "m", "g", "t"].iter().zip(0..).find(|(name, _)| **name == unit)?.1;
    let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    let product = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(base.pow(power).into())?;
    (product % divisor == 0).then(|| (product / divisor).try_into().ok())?
}

#[cfg(test)]
mod tests {
    use super::scaled;

    #[test]
    fn numbers_take_units_and_exact_fractions() {
        assert_eq!(scaled("32K", 1024), Some(32 << 10));
        assert_eq!(scaled("1.25MiB", 1024), Some(1280 << 10));
        assert_eq!(scaled("10m", 1000), Some(10_000_000));
        assert_eq!(scaled("0x40", 1000), Some(64));
        for bad in ["", "K", "1.5", "-1", "3x", "99999999999T", "1é"] {
            assert_eq!(scaled(bad, 1024), None, "{bad}");
        }
    }
}
