//! A run under a prefix in an S3-compatible store.

mod account;
mod client;

pub(crate) use account::Account;

use super::object_store::{Listing, ObjectStore};
use crate::error::cannot;
use client::{Client, Request, xml_values};
use rusty_s3::Method;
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

    /// Calls `work` with the key of a file, and names the `action` and the file in its error.
    fn with_key<T>(&self, action: &str, name: &str, work: impl FnOnce(&str) -> io::Result<T>) -> io::Result<T> {
        let key = format!("{}{name}", self.prefix);
        work(&key).map_err(cannot(format_args!("{action} s3://{}/{key}", self.name)))
    }

    /// Lists page after page, until there are no more or `enough` files have been found.
    fn list_keys(&self, prefix: &str, enough: usize) -> io::Result<Listing> {
        let mut found = Listing::new();
        let mut token = None::<String>;
        loop {
            let mut query = vec![("list-type", "2"), ("prefix", prefix)];
            query.extend(token.as_deref().map(|token| ("continuation-token", token)));
            let page = self.client.send(&Request { query: &query, ..Request::new(Method::Get, "") })?.body;
            if xml_values(&page, "ListBucketResult").is_empty() {
                return Err(io::Error::other("the answer is not that of an S3 server"));
            }
            for (key, size) in xml_values(&page, "Key").iter().zip(xml_values(&page, "Size")) {
                // Some tools make an empty object for each folder.
                if let Some(name) = key.strip_prefix(&self.prefix).filter(|_| !key.ends_with('/')) {
                    found.insert(name.to_owned(), size.parse().map_err(io::Error::other)?);
                }
            }
            let next = xml_values(&page, "NextContinuationToken").pop().filter(|next| !next.is_empty());
            if next.is_none() || next == token || found.len() >= enough {
                return Ok(found);
            }
            token = next;
        }
    }

    fn put(&self, key: &str, content: &mut dyn Read) -> io::Result<()> {
        let first = read_part(content, 0)?;
        if (first.len() as u64) < PART_BYTES {
            return self.client.send(&Request { body: Some(&first), ..Request::new(Method::Put, key) }).map(drop);
        }
        let start = Request { query: &[("uploads", "")], body: Some(&[]), ..Request::new(Method::Post, key) };
        let id = xml_values(&self.client.send(&start)?.body, "UploadId").pop();
        let id = id.ok_or_else(|| io::Error::other("the server began no upload"))?;
        self.put_parts(key, &id, first, content).inspect_err(|_| self.abort_upload(key, &id))?;
        // Some servers, such as MinIO, list unfinished uploads only by their whole key.
        self.abort_uploads(key);
        Ok(())
    }

    fn put_parts(&self, key: &str, id: &str, mut part: Vec<u8>, content: &mut dyn Read) -> io::Result<()> {
        let mut parts = String::new();
        let mut number = 0;
        while !part.is_empty() {
            number += 1;
            let query = [("partNumber", &*number.to_string()), ("uploadId", id)];
            let put = Request { query: &query, body: Some(&part), ..Request::new(Method::Put, key) };
            let etag = self.client.send(&put)?.etag.replace('&', "&amp;").replace('<', "&lt;");
            parts += &format!("<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>");
            part = read_part(content, number)?;
        }
        let all = format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>");
        let end = Request { query: &[("uploadId", id)], body: Some(all.as_bytes()), ..Request::new(Method::Post, key) };
        self.client.send(&end).map(drop)
    }

    /// Frees the parts that killed copies have left for this key. The user may lack the right to list them.
    fn abort_uploads(&self, key: &str) {
        let list = Request { query: &[("uploads", ""), ("prefix", key)], ..Request::new(Method::Get, "") };
        let listed = self.client.send(&list).inspect_err(|error| tracing::debug!(%error, "cannot list S3 uploads"));
        let Ok(listed) = listed else { return };
        for (found, id) in xml_values(&listed.body, "Key").iter().zip(xml_values(&listed.body, "UploadId")) {
            if found == key {
                self.abort_upload(key, &id);
            }
        }
    }

    /// A failure loses nothing, and only leaves the parts to take up space.
    fn abort_upload(&self, key: &str, id: &str) {
        let abort = Request { query: &[("uploadId", id)], ..Request::new(Method::Delete, key) };
        if let Err(error) = self.client.send(&abort) {
            tracing::warn!(key, %error, "the parts of an unfinished upload stay in the bucket");
        }
    }
}

fn read_part(content: &mut dyn Read, parts_before: u64) -> io::Result<Vec<u8>> {
    let mut part = Vec::new();
    content.take(PART_BYTES * (1 + parts_before / 1000)).read_to_end(&mut part).map(|_| part)
}

impl ObjectStore for Bucket {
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
            Ok(self.client.send(&Request { range: Some(range), ..Request::new(Method::Get, key) })?.body)
        })
    }

    fn write(&self, name: &str, content: &mut dyn Read) -> io::Result<()> {
        self.with_key("write", name, |key| self.put(key, content))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.with_key("remove", name, |key| match self.client.send(&Request::new(Method::Delete, key)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        })
    }

    /// In a bucket, the parts that a killed write has left are freed when the same file is written again.
    fn remove_unfinished(&self) -> io::Result<()> {
        Ok(())
    }
}
