//! Debian's list of the packages for one architecture.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use simuboost_arch::Arch;

use crate::error::on;
use crate::{Error, Result};

const MAX_BYTES: u64 = 512 << 20;

pub(crate) struct Package {
    /// In the archive.
    pub path: String,
    pub hash: String,
    dependencies: Vec<String>,
}

pub(crate) struct Index(HashMap<String, Package>);

impl Index {
    /// Its path below the suite's directory.
    pub fn path(arch: Arch) -> String {
        format!("main/binary-{}/Packages.xz", arch.linux().debian_name)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let decompress =
            |file| io::read_to_string(lzma_rust2::XzReader::new(BufReader::new(file), true).take(MAX_BYTES));
        Ok(Self::parse(&File::open(path).and_then(decompress).map_err(on("read", path))?))
    }

    fn parse(text: &str) -> Self {
        let entry = |paragraph: &str| {
            let field = |name: &str| paragraph.lines().find_map(|line| line.strip_prefix(name));
            let lists = [field("Pre-Depends: "), field("Depends: ")].into_iter().flatten();
            // Of `a (>= 1) | b`, only `a` is taken.
            let names = lists.flat_map(|list| list.split(", ")).filter_map(|choice| choice.split([' ', ':']).next());
            let package = Package {
                path: field("Filename: ")?.into(),
                hash: field("SHA256: ")?.into(),
                dependencies: names.map(Into::into).collect(),
            };
            Some((field("Package: ")?.to_owned(), package))
        };
        Self(text.split("\n\n").filter_map(entry).collect())
    }

    pub fn package(&self, name: &str) -> Result<&Package> {
        self.0.get(name).ok_or_else(|| Error::NoPackage(name.into()))
    }

    /// These packages, and those of their dependencies whose names start with one of `prefixes`, and so on.
    pub fn with_dependencies(&self, names: &[&str], prefixes: &[&str]) -> Result<Vec<&Package>> {
        let mut seen = BTreeSet::new();
        let mut wanted = names.to_vec();
        let mut packages = Vec::new();
        while let Some(name) = wanted.pop() {
            if seen.insert(name) {
                let package = self.package(name)?;
                let is_needed =
                    |name: &&str| self.0.contains_key(*name) && prefixes.iter().any(|prefix| name.starts_with(prefix));
                wanted.extend(package.dependencies.iter().map(String::as_str).filter(is_needed));
                packages.push(package);
            }
        }
        Ok(packages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_kinds_of_dependency_are_followed() {
        let paragraphs = [("tool", "liba (>= 1) | libb, perl:any, libvirtual"), ("liba", "libc"), ("libc", "liba")];
        let paragraph =
            |(name, needs)| format!("Package: {name}\nDepends: {needs}\nFilename: {name}.deb\nSHA256: 0\n\n");
        let index = Index::parse(
            &paragraphs.into_iter().chain([("libb", ""), ("perl", "")]).map(paragraph).collect::<String>(),
        );
        let packages = index.with_dependencies(&["tool"], &["lib"]).unwrap();
        assert_eq!(Vec::from_iter(packages.iter().map(|it| &it.path)), ["tool.deb", "liba.deb", "libc.deb"]);
        assert!(index.with_dependencies(&["absent"], &[]).is_err());
    }
}
