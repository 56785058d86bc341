//! AWS Signature Version 4. It covers the body too, so the server checks every upload.

use super::Account;
use chrono::{DateTime, Datelike, Timelike};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::{digest, hmac};
use std::collections::BTreeMap;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

pub(super) fn encode_path(path: &str) -> String {
    utf8_percent_encode(path, RESERVED_IN_PATH).to_string()
}

pub(super) fn encode_query(query: &[(&str, &str)]) -> String {
    let sorted: BTreeMap<_, _> = query.iter().copied().collect();
    let pairs = sorted.iter().map(|(key, value)| format!("{key}={}", utf8_percent_encode(value, RESERVED)));
    pairs.collect::<Vec<_>>().join("&")
}

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(super) fn sha256(bytes: &[u8]) -> String {
    hex(digest::digest(&digest::SHA256, bytes))
}

/// A request whose path and query are encoded already.
pub(super) struct Unsigned<'a> {
    pub method: &'a str,
    pub host: &'a str,
    pub path: &'a str,
    pub query: &'a str,
    pub range: Option<String>,
    pub body_hash: &'a str,
}

impl Unsigned<'_> {
    /// All its headers, at this Unix time.
    pub fn sign(&self, account: &Account, seconds: i64) -> BTreeMap<&'static str, String> {
        let now = DateTime::from_timestamp(seconds, 0).unwrap_or_default();
        let date = format!("{:04}{:02}{:02}", now.year(), now.month(), now.day());
        let time = format!("{date}T{:02}{:02}{:02}Z", now.hour(), now.minute(), now.second());
        let mut headers = BTreeMap::from([
            ("host", self.host.to_owned()),
            ("x-amz-content-sha256", self.body_hash.to_owned()),
            ("x-amz-date", time.clone()),
        ]);
        headers.extend(self.range.clone().map(|range| ("range", range)));
        headers.extend(account.token.clone().map(|token| ("x-amz-security-token", token)));
        let names = headers.keys().copied().collect::<Vec<_>>().join(";");
        let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let canonical = [self.method, self.path, self.query, &lines, &names, self.body_hash].join("\n");
        let scope = [&date, &account.region, "s3", "aws4_request"];
        let text = ["AWS4-HMAC-SHA256", &time, &scope.join("/"), &sha256(canonical.as_bytes())].join("\n");
        let signature =
            scope.iter().chain([&text.as_str()]).fold(format!("AWS4{}", account.secret).into_bytes(), |key, part| {
                hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
            });
        let credential = format!("{}/{}", account.key_id, scope.join("/"));
        headers.insert(
            "authorization",
            format!("AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={names}, Signature={}", hex(signature)),
        );
        headers
    }
}
