//! Signed HTTP requests to one bucket. A request is repeated if its failure may be temporary.

use super::account::{Account, Keys};
use crate::error::ClusterError;
use crate::threads::lock;
use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use rusty_s3::{Method, UrlStyle};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use ureq::http::{self, StatusCode};
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig};

const TRIES: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
/// As long as S3 lets the clocks of client and server differ.
const SIGNATURE_SECONDS: u64 = 15 * 60;
/// What servers say to temporary keys that have expired.
const EXPIRED_KEYS: [&str; 4] = ["ExpiredToken", "InvalidToken", "TokenRefreshRequired", "InvalidAccessKeyId"];
/// What they say with status 400 to an upload that was slow, or damaged on its way.
const FAILED_UPLOADS: [&str; 3] = ["RequestTimeout", "IncompleteBody", "BadDigest"];
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;

const RENEWAL: &str =
    "keys that expire are renewed from ~/.aws/credentials or a credential_process, not from variables";

pub(super) struct Request<'a> {
    pub method: Method,
    /// The object's key, which is empty for the bucket itself.
    pub key: &'a str,
    pub query: &'a [(&'a str, &'a str)],
    /// The part of the object to read, which must not be empty.
    pub range: Option<Range<u64>>,
    pub body: Option<&'a [u8]>,
}

impl<'a> Request<'a> {
    pub fn new(method: Method, key: &'a str) -> Self {
        Self { method, key, query: &[], range: None, body: None }
    }
}

pub(super) struct Response {
    pub etag: String,
    pub body: Vec<u8>,
}

enum Failure {
    Temporary(io::Error),
    /// It is temporary if the user has other keys by now.
    KeysRefused(io::Error),
    Permanent(io::Error),
}

pub(super) struct Client {
    agent: ureq::Agent,
    region: String,
    keys: Mutex<Keys>,
    bucket: rusty_s3::Bucket,
}

impl Client {
    pub fn new(account: &Account, bucket: &str) -> io::Result<Self> {
        let endpoint = account.endpoint.clone().unwrap_or(format!("https://s3.{}.amazonaws.com", account.region));
        // Amazon's certificate does not cover the host name of a bucket with dots in its name.
        let style =
            if account.endpoint.is_some() || bucket.contains('.') { UrlStyle::Path } else { UrlStyle::VirtualHost };
        let url = url::Url::parse(&endpoint).map_err(|_| ClusterError::BadEndpoint(endpoint))?;
        let roots = if url.scheme() == "https" { authorities(account) } else { Vec::new() };
        let bucket = rusty_s3::Bucket::new(url, style, bucket.to_owned(), account.region.clone());
        #[allow(deprecated, reason = "the provider with post-quantum key exchange takes minutes to build")]
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .root_certs(RootCerts::new_with_certs(&roots));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(64)
            .max_idle_connections_per_host(64)
            .timeout_connect(Some(CONNECT_LIMIT))
            .timeout_per_read(Some(SILENCE_LIMIT))
            .timeout_per_write(Some(SILENCE_LIMIT));
        Ok(Self {
            agent: config.build().new_agent(),
            region: account.region.clone(),
            keys: Mutex::new(account.keys.clone()),
            bucket: bucket.map_err(io::Error::other)?,
        })
    }

    pub fn send(&self, request: &Request<'_>) -> io::Result<Response> {
        let mut headers = BTreeMap::new();
        if let Some(range) = &request.range {
            headers.insert("range", format!("bytes={}-{}", range.start, range.end - 1));
        }
        // The signature covers this header and not the body, so this is what makes the server check each upload.
        if let Some(body) = request.body {
            headers.insert("content-md5", BASE64_STANDARD.encode(Md5::digest(body)));
        }
        let mut tries = 0;
        loop {
            tries += 1;
            let keys = lock(&self.keys).clone();
            let response = self.exchange(request, &headers, &keys).map_err(Failure::Temporary);
            match response.and_then(|response| self.interpret(request, response)) {
                Ok(response) => return Ok(response),
                Err(Failure::KeysRefused(_)) if tries < TRIES && self.renew(&keys) => {}
                Err(Failure::KeysRefused(error)) => return Err(io::Error::other(format!("{error}; {RENEWAL}"))),
                Err(Failure::Permanent(error)) => return Err(error),
                Err(Failure::Temporary(error)) if tries == TRIES => {
                    return Err(io::Error::other(format!("{error} (from {})", self.bucket.base_url().authority())));
                }
                Err(Failure::Temporary(error)) => {
                    tracing::debug!(method = %request.method, key = request.key, %error, "repeating an S3 request");
                    std::thread::sleep(FIRST_PAUSE * (1 << (tries - 1)));
                }
            }
        }
    }

    /// Looks for keys other than the `refused` ones, and says whether there are any. Another thread may have found them.
    fn renew(&self, refused: &Keys) -> bool {
        let mut keys = lock(&self.keys);
        if *keys == *refused {
            tracing::debug!("renewing the S3 keys");
            match Account::of_user() {
                Ok(account) => *keys = account.keys,
                Err(error) => tracing::debug!(%error, "cannot renew the S3 keys"),
            }
        }
        *keys != *refused
    }

    fn exchange(
        &self,
        request: &Request<'_>,
        headers: &BTreeMap<&str, String>,
        keys: &Keys,
    ) -> io::Result<http::Response<ureq::Body>> {
        let sorted_query: BTreeMap<_, _> = request.query.iter().copied().collect();
        let url = rusty_s3::signing::sign(
            &jiff::Timestamp::now(),
            request.method,
            self.bucket.object_url(request.key),
            &keys.id,
            &keys.secret,
            keys.token.as_deref(),
            &self.region,
            SIGNATURE_SECONDS,
            sorted_query.iter().map(|(&name, &value)| (name, value)),
            headers.iter().map(|(&name, value)| (name, value.as_str())),
        );
        let mut builder = http::Request::builder().method(request.method.to_str()).uri(url.as_str());
        for (&name, value) in headers {
            builder = builder.header(name, value);
        }
        let sent = match request.body {
            Some(body) => builder.body(body).map(|request| self.agent.run(request)),
            None => builder.body(()).map(|request| self.agent.run(request)),
        };
        sent.map_err(io::Error::other)?.map_err(ureq::Error::into_io)
    }

    fn interpret(&self, request: &Request<'_>, mut response: http::Response<ureq::Body>) -> Result<Response, Failure> {
        let status = response.status();
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
        let etag = header("etag").unwrap_or_default();
        let other_region = header("x-amz-bucket-region").filter(|region| *region != self.region);
        let range = request.range.as_ref().filter(|_| status.is_success());
        if range.is_some_and(|range| range.start > 0) && status != StatusCode::PARTIAL_CONTENT {
            return Err(Failure::Permanent(io::Error::other("the server does not serve parts of objects")));
        }
        // Reading up to the end, not just to the last byte, lets the connection be used again.
        let limit = range.map_or(MAX_DOCUMENT_BYTES, |range| range.end - range.start);
        let mut body = Vec::new();
        response.body_mut().as_reader().take(limit + 1).read_to_end(&mut body).map_err(Failure::Temporary)?;
        body.truncate(crate::to_usize(limit));
        // A server that completes an upload says 200 before it knows the outcome.
        let may_have_failed = !status.is_success() || request.method == Method::Post;
        let code = if may_have_failed { xml_values(&body, "Code").pop() } else { None };
        let says = |codes: &[&str]| code.as_deref().is_some_and(|code| codes.contains(&code));
        let failed_late = request.method == Method::Post && code.is_some();
        let is_busy = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
        let may_pass = is_busy || failed_late || says(&FAILED_UPLOADS);
        match status {
            StatusCode::RANGE_NOT_SATISFIABLE => Ok(Response { etag, body: Vec::new() }),
            _ if says(&EXPIRED_KEYS) => Err(Failure::KeysRefused(refusal(status, &body, other_region))),
            _ if may_pass => Err(Failure::Temporary(refusal(status, &body, other_region))),
            _ if status.is_success() => Ok(Response { etag, body }),
            _ => Err(Failure::Permanent(refusal(status, &body, other_region))),
        }
    }
}

/// The server's complaint as an error, whose kind is `NotFound` only if an object is missing.
fn refusal(status: StatusCode, body: &[u8], other_region: Option<String>) -> io::Error {
    let code = xml_values(body, "Code").pop().unwrap_or_default();
    let message = xml_values(body, "Message").pop().unwrap_or_default();
    let hint = other_region.map(|region| format!("; set AWS_REGION={region:.40}")).unwrap_or_default();
    let missing = status == StatusCode::NOT_FOUND && code != "NoSuchBucket" && code != "NoSuchUpload";
    let text = format!("the server says {status}: {code:.100} {message:.400}{hint}").replace(char::is_control, " ");
    io::Error::new(if missing { ErrorKind::NotFound } else { ErrorKind::Other }, text)
}

/// The texts of all elements with this name.
pub(super) fn xml_values(xml: &[u8], name: &str) -> Vec<String> {
    let text = String::from_utf8_lossy(xml);
    let Ok(document) = roxmltree::Document::parse(text.trim_start()) else { return Vec::new() };
    let elements = document.descendants().filter(|node| node.tag_name().name() == name);
    elements.map(|node| node.text().unwrap_or_default().to_owned()).collect()
}

/// The certificate authorities that the account names, or else the system's.
fn authorities(account: &Account) -> Vec<Certificate<'static>> {
    let Some(pem) = &account.authorities else {
        let system = rustls_native_certs::load_native_certs().certs;
        return system.iter().map(|certificate| Certificate::from_der(certificate).to_owned()).collect();
    };
    let certificate = |item| if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None };
    ureq::tls::parse_pem(pem.as_bytes()).filter_map(certificate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    /// MinIO cannot be made to time an upload out, so this server gives Amazon's answer to one.
    #[test]
    fn an_upload_that_timed_out_is_repeated() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let keys = Keys { id: "id".into(), secret: "secret".into(), token: None };
        let endpoint = Some(format!("http://{}", server.local_addr().unwrap()));
        let client =
            Client::new(&Account { keys, region: "north".into(), endpoint, authorities: None }, "runs").unwrap();
        let answers = [("400 Bad Request", "<Error><Code>RequestTimeout</Code></Error>"), ("200 OK", "stored")];
        std::thread::spawn(move || {
            for (status, body) in answers {
                let (mut stream, _) = server.accept().unwrap();
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap() == "content").unwrap().unwrap();
                let length = body.len();
                write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
                    .unwrap();
            }
        });
        let upload = Request { body: Some(b"content\n"), ..Request::new(Method::Put, "key") };
        assert_eq!(client.send(&upload).unwrap().body, b"stored");
    }
}
