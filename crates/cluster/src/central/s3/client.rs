//! Signed requests to one bucket, repeated while the trouble may pass.

use super::Account;
use super::signature::{Unsigned, encode_path, encode_query, sha256};
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use ureq::http::{self, StatusCode, Uri};
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig};

const TRIES: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Request<'a> {
    pub method: &'a str,
    /// Empty for the bucket itself.
    pub key: &'a str,
    pub query: &'a [(&'a str, &'a str)],
    /// Not empty.
    pub range: Option<Range<u64>>,
    pub body: Option<&'a [u8]>,
}

pub(super) struct Response {
    pub etag: String,
    pub body: Vec<u8>,
}

pub(super) struct Client {
    agent: ureq::Agent,
    account: Account,
    scheme: String,
    host: String,
    /// The bucket's path on that host.
    root: String,
}

impl Client {
    pub fn new(account: &Account, bucket: &str) -> io::Result<Self> {
        let amazon = format!("s3.{}.amazonaws.com", account.region);
        let url = match &account.endpoint {
            Some(endpoint) => format!("{}/{bucket}", endpoint.trim_end_matches('/')),
            // Amazon's certificate does not cover a name with more dots.
            None if bucket.contains('.') => format!("https://{amazon}/{bucket}"),
            None => format!("https://{bucket}.{amazon}"),
        };
        let uri: Uri = url.parse().map_err(|_| io::Error::other(format!("{url:?} is not a URL")))?;
        let scheme = uri.scheme_str().unwrap_or_default().to_owned();
        #[allow(deprecated, reason = "the provider with post-quantum key exchange takes minutes to build")]
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .root_certs(RootCerts::new_with_certs(&if scheme == "https" { authorities(account) } else { Vec::new() }));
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
            account: account.clone(),
            scheme,
            host: uri.authority().map(ToString::to_string).unwrap_or_default(),
            root: uri.path().trim_end_matches('/').to_owned(),
        })
    }

    pub fn send(&self, request: &Request<'_>) -> io::Result<Response> {
        let (body_hash, mut tries) = (sha256(request.body.unwrap_or_default()), 0);
        loop {
            tries += 1;
            match self.try_once(request, &body_hash) {
                Ok(answer) => return answer,
                Err(error) if tries == TRIES => return Err(io::Error::other(format!("{error} (from {})", self.host))),
                Err(_) => std::thread::sleep(FIRST_PAUSE * (1 << (tries - 1))),
            }
        }
    }

    /// The outer error may pass.
    fn try_once(&self, request: &Request<'_>, body_hash: &str) -> io::Result<io::Result<Response>> {
        let (path, query) = (format!("{}/{}", self.root, encode_path(request.key)), encode_query(request.query));
        let range = request.range.as_ref().map(|range| format!("bytes={}-{}", range.start, range.end - 1));
        let unsigned =
            Unsigned { method: request.method, host: &self.host, path: &path, query: &query, range, body_hash };
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs().cast_signed());
        let url = format!("{}://{}{path}{}{query}", self.scheme, self.host, if query.is_empty() { "" } else { "?" });
        let headers = unsigned.sign(&self.account, now).into_iter();
        let start = http::Request::builder().method(request.method).uri(url);
        let built = headers.fold(start, |built, (name, value)| built.header(name, value));
        let sent = match request.body {
            Some(body) => built.body(body).map(|request| self.agent.run(request)),
            None => built.body(()).map(|request| self.agent.run(request)),
        };
        let mut response = sent.map_err(io::Error::other)?.map_err(ureq::Error::into_io)?;

        let status = response.status();
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
        let (etag, region) = (header("etag").unwrap_or_default(), header("x-amz-bucket-region"));
        let wanted = request.range.as_ref().filter(|_| status.is_success());
        if wanted.is_some_and(|range| range.start > 0) && status != StatusCode::PARTIAL_CONTENT {
            return Ok(Err(io::Error::other("the server does not serve parts of objects")));
        }
        // Reading up to the end, not just to the last byte, lets the connection be used again.
        let (limit, mut body) = (wanted.map_or(MAX_DOCUMENT_BYTES, |range| range.end - range.start), Vec::new());
        response.body_mut().as_reader().take(limit + 1).read_to_end(&mut body)?;
        body.truncate(crate::in_memory(limit));
        // A server that completes an upload says 200 before it knows the outcome.
        let failed_late = request.method == "POST" && !values(&body, "Code").is_empty();
        match status {
            StatusCode::RANGE_NOT_SATISFIABLE => Ok(Ok(Response { etag, body: Vec::new() })),
            _ if status.is_success() && !failed_late => Ok(Ok(Response { etag, body })),
            _ => {
                let error = refusal(status, &body, region.filter(|region| *region != self.account.region));
                if status.is_server_error() || failed_late || matches!(status.as_u16(), 408 | 429) {
                    Err(error)
                } else {
                    Ok(Err(error))
                }
            }
        }
    }
}

fn refusal(status: StatusCode, body: &[u8], other_region: Option<String>) -> io::Error {
    let [code, message] = ["Code", "Message"].map(|name| values(body, name).pop().unwrap_or_default());
    let hint = other_region.map(|region| format!("; set AWS_REGION={region:.40}")).unwrap_or_default();
    let missing = status == StatusCode::NOT_FOUND && code != "NoSuchBucket" && code != "NoSuchUpload";
    let text = format!("the server says {status}: {code:.100} {message:.400}{hint}").replace(char::is_control, " ");
    io::Error::new(if missing { ErrorKind::NotFound } else { ErrorKind::Other }, text)
}

/// The texts of all elements with this name.
pub(super) fn values(xml: &[u8], name: &str) -> Vec<String> {
    let text = String::from_utf8_lossy(xml);
    let Ok(document) = roxmltree::Document::parse(text.trim_start()) else { return Vec::new() };
    let elements = document.descendants().filter(|node| node.tag_name().name() == name);
    elements.map(|node| node.text().unwrap_or_default().to_owned()).collect()
}

fn authorities(account: &Account) -> Vec<Certificate<'static>> {
    let Some(pem) = &account.authorities else {
        let system = rustls_native_certs::load_native_certs().certs;
        return system.iter().map(|certificate| Certificate::from_der(certificate).to_owned()).collect();
    };
    let certificate = |item| if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None };
    ureq::tls::parse_pem(pem.as_bytes()).filter_map(certificate).collect()
}
