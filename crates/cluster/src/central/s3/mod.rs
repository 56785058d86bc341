//! A run under a prefix in an S3-compatible store.

mod account;
mod client;
mod signature;

pub(crate) use account::Account;

use super::shelf::{Listing, Shelf};
use crate::cannot;
use client::{Client, Request, values};
use std::io::{self, ErrorKind, Read};
use std::ops::Range;

/// A larger file goes in parts. An upload has at most 10,000, so they grow by this much after each thousand.
const PART_BYTES: u64 = 16 << 20;

pub(crate) struct Bucket {
    client: Client,
    name: String,
    prefix: String,
}

impl Bucket {
    pub fn new(account: &Account, name: &str, prefix: &str) -> io::Result<Self> {
        Ok(Self { client: Client::new(account, name)?, name: name.into(), prefix: format!("{prefix}/") })
    }

    fn with_key<T>(&self, action: &str, name: &str, work: impl FnOnce(&str) -> io::Result<T>) -> io::Result<T> {
        let key = format!("{}{name}", self.prefix);
        work(&key).map_err(cannot(format_args!("{action} s3://{}/{key}", self.name)))
    }

    /// Ends with the page that brings it to `enough`.
    fn list_keys(&self, prefix: &str, enough: usize) -> io::Result<Listing> {
        let (mut found, mut token) = (Listing::new(), None::<String>);
        loop {
            let mut query = vec![("list-type", "2"), ("prefix", prefix)];
            query.extend(token.as_deref().map(|token| ("continuation-token", token)));
            let page = self.client.send(&Request { method: "GET", query: &query, ..Request::default() })?.body;
            if values(&page, "ListBucketResult").is_empty() {
                return Err(io::Error::other("the answer is not that of an S3 server"));
            }
            for (key, size) in values(&page, "Key").iter().zip(values(&page, "Size")) {
                // Some tools make an empty object for each folder.
                if let Some(name) = key.strip_prefix(&self.prefix).filter(|_| !key.ends_with('/')) {
                    found.insert(name.to_owned(), size.parse().map_err(io::Error::other)?);
                }
            }
            let next = values(&page, "NextContinuationToken").pop().filter(|next| !next.is_empty());
            if next.is_none() || next == token || found.len() >= enough {
                return Ok(found);
            }
            token = next;
        }
    }

    fn put(&self, key: &str, content: &mut dyn Read) -> io::Result<()> {
        let first = read_part(content, 0)?;
        if (first.len() as u64) < PART_BYTES {
            return self
                .client
                .send(&Request { method: "PUT", key, body: Some(&first), ..Request::default() })
                .map(drop);
        }
        let start = Request { method: "POST", key, query: &[("uploads", "")], body: Some(&[]), range: None };
        let id = values(&self.client.send(&start)?.body, "UploadId").pop();
        let id = id.ok_or_else(|| io::Error::other("the server began no upload"))?;
        self.put_parts(key, &id, first, content).inspect_err(|_| {
            let abort = Request { method: "DELETE", key, query: &[("uploadId", &id)], ..Request::default() };
            let _the_first_error_tells_more = self.client.send(&abort);
        })
    }

    fn put_parts(&self, key: &str, id: &str, mut part: Vec<u8>, content: &mut dyn Read) -> io::Result<()> {
        let (mut parts, mut number) = (String::new(), 0);
        while !part.is_empty() {
            number += 1;
            let query = [("partNumber", &*number.to_string()), ("uploadId", id)];
            let put = Request { method: "PUT", key, query: &query, body: Some(&part), range: None };
            let etag = self.client.send(&put)?.etag.replace('&', "&amp;").replace('<', "&lt;");
            parts += &format!("<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>");
            part = read_part(content, number)?;
        }
        let all = format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>");
        let end = Request { method: "POST", key, query: &[("uploadId", id)], body: Some(all.as_bytes()), range: None };
        self.client.send(&end).map(drop)
    }
}

fn read_part(content: &mut dyn Read, parts_before: u64) -> io::Result<Vec<u8>> {
    let mut part = Vec::new();
    content.take(PART_BYTES * (1 + parts_before / 1000)).read_to_end(&mut part).map(|_| part)
}

impl Shelf for Bucket {
    fn list(&self, folder: &str) -> io::Result<Listing> {
        let folder = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        self.with_key("list", &folder, |prefix| self.list_keys(prefix, usize::MAX))
    }

    fn is_empty(&self) -> io::Result<bool> {
        Ok(self.with_key("list", "", |prefix| self.list_keys(prefix, 1))?.is_empty())
    }

    fn read(&self, name: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        self.with_key("read", name, |key| {
            Ok(self.client.send(&Request { method: "GET", key, range: Some(range), ..Request::default() })?.body)
        })
    }

    fn write(&self, name: &str, content: &mut dyn Read) -> io::Result<()> {
        self.with_key("write", name, |key| self.put(key, content))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.with_key("remove", name, |key| {
            match self.client.send(&Request { method: "DELETE", key, ..Request::default() }) {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
                _ => Ok(()),
            }
        })
    }
}
