//! Reads views of real directories as a guest's kernel would.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use simuboost_disk::{Availability, Disk, ReadOnlyArea};
use simuboost_store::BaseImage;

use crate::layout::{IMAGE, VIEW};
use crate::rules::Scope;
use crate::{Discovery, Fetching, HostAccess, LiveView, Rules, StoredView};

struct Zeros;

impl BaseImage for Zeros {
    fn size(&self) -> u64 {
        VIEW.end
    }

    fn read_at(&self, _: u64, buffer: &mut [u8]) -> io::Result<()> {
        buffer.fill(0);
        Ok(())
    }
}

fn empty_disk() -> Disk {
    Disk::new(Arc::new(Zeros), &std::env::temp_dir()).unwrap()
}

/// A directory with these files, each holding its own name.
fn tree(files: &[&str]) -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().canonicalize().unwrap();
    for file in files {
        fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
        fs::write(root.join(file), file).unwrap();
    }
    (directory, root)
}

fn showing(root: &Path) -> Rules {
    let mut rules = Rules::default();
    rules.show(root, Scope::Named);
    rules
}

struct Reader<'a> {
    view: &'a dyn ReadOnlyArea,
    disk: &'a Disk,
}

fn number(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
}

impl Reader<'_> {
    fn bytes(&self, offset: usize, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let availability = self.view.read(IMAGE.start + offset as u64, &mut bytes, self.disk).unwrap();
        (availability == Availability::Present).then_some(bytes)
    }

    fn content(&self, inode: usize) -> Option<Vec<u8>> {
        let fields = self.bytes(inode * 32, 64)?;
        let start = if fields[0] >> 1 == 2 { inode * 32 + 64 } else { number(&fields[16..20]) * 4096 };
        self.bytes(start, number(&fields[8..16]))
    }

    fn entries(&self, inode: usize) -> Option<Vec<(OsString, usize)>> {
        let mut entries = Vec::new();
        for block in self.content(inode)?.chunks(4096) {
            let records: Vec<_> = block[..number(&block[8..10])].chunks(12).collect();
            for (index, record) in records.iter().enumerate() {
                let end = records.get(index + 1).map_or(block.len(), |next| number(&next[8..10]));
                let name = block[number(&record[8..10])..end].split(|&byte| byte == 0).next().unwrap();
                entries.push((OsStr::from_bytes(name).to_owned(), number(&record[..8])));
            }
        }
        assert!(entries.is_sorted());
        Some(entries)
    }

    fn look_up(&self, path: &Path) -> Option<usize> {
        let root = number(&self.bytes(1024 + 14, 2)?);
        let step = |inode, name: &OsStr| Some(self.entries(inode)?.into_iter().find(|entry| entry.0 == name)?.1);
        path.iter().skip(1).try_fold(root, step)
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        self.content(self.look_up(path)?)
    }
}

#[test]
fn a_stored_view_gives_what_was_read_and_nothing_else() {
    let names: Vec<_> = (0..700).map(|number| format!("many/#file-{number}")).collect();
    let (_directory, root) = tree(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let content = [vec![1; 5000], vec![0; 9000], vec![2; 3]].concat();
    let odd_name = root.join(OsStr::from_bytes(b"not utf-8 \xff"));
    fs::write(&odd_name, &content).unwrap();
    let disk = empty_disk();
    let view = LiveView::create(showing(&root), &[], &disk, Box::new(|miss| panic!("{miss:?}"))).unwrap();
    let live = Reader { view: &view, disk: &disk };
    assert_eq!(live.read(&odd_name).unwrap(), content);
    assert_eq!(live.read(&root.join(&names[699])).unwrap(), names[699].as_bytes());
    assert_eq!(live.entries(live.look_up(&root.join("many")).unwrap()).unwrap().len(), 702);

    let view = StoredView::new(Arc::new(disk.clone()));
    let stored = Reader { view: &view, disk: &disk };
    assert_eq!(stored.read(&odd_name).unwrap(), content);
    assert_eq!(stored.read(&root.join(&names[0])), None);
    assert_eq!(view.failed_reads(), 1);
    let held: Vec<_> = crate::files(&disk).unwrap().into_iter().map(|file| file.path).collect();
    assert_eq!(held, [root.join(&names[699]), odd_name]);
}

#[test]
fn for_fast_mode_a_file_is_fetched_whole_once_it_is_read_out_of_order() {
    let (_directory, root) = tree(&["file"]);
    fs::write(root.join("file"), [7; 10 * 4096]).unwrap();
    for (fetching, second_block, is_whole) in
        [(Fetching::AsRead, 5, false), (Fetching::WholeIfScattered, 1, false), (Fetching::WholeIfScattered, 5, true)]
    {
        let disk = empty_disk();
        let view = LiveView::create(showing(&root), &[], &disk, Box::new(drop)).unwrap().with_fetching(fetching);
        let reader = Reader { view: &view, disk: &disk };
        let inode = reader.bytes(reader.look_up(&root.join("file")).unwrap() * 32, 64).unwrap();
        for block in [0, second_block] {
            reader.bytes((number(&inode[16..20]) + block) * 4096, 4096).unwrap();
        }
        let file = crate::files(&disk).unwrap().remove(0);
        assert_eq!(io::read_to_string(file.content(&disk)).is_ok(), is_whole);
    }
}

#[test]
fn a_file_that_changes_is_never_mixed_and_a_refusal_is_final() {
    let (_directory, root) = tree(&["changed", "gone"]);
    let disk = empty_disk();
    let (sender, misses) = mpsc::channel();
    let view = LiveView::create(showing(&root), &[], &disk, Box::new(move |miss| sender.send(miss).unwrap())).unwrap();
    let reader = Reader { view: &view, disk: &disk };
    let changed = root.join("changed");
    let inode = reader.look_up(&changed).unwrap();
    reader.bytes(inode * 32, 64).unwrap();

    let modified = changed.metadata().unwrap().modified().unwrap();
    fs::write(&changed, "longer than before").unwrap();
    assert_eq!(reader.content(inode), None);
    fs::write(&changed, "changed").unwrap();
    fs::File::open(&changed).unwrap().set_modified(modified).unwrap();
    assert_eq!(reader.content(inode), None);
    assert_eq!(misses.try_iter().map(|miss| miss.path).collect::<Vec<_>>(), [changed]);

    fs::remove_file(root.join("gone")).unwrap();
    let whiteout = reader.bytes(reader.look_up(&root.join("gone")).unwrap() * 32, 64).unwrap();
    assert_eq!(number(&whiteout[4..6]), 0o020_000);
}

#[test]
fn a_resumed_view_reads_the_host_only_if_allowed() {
    let (_directory, root) = tree(&["early", "deep/late"]);
    let recorded = empty_disk();
    let view = LiveView::create(showing(&root), &[], &recorded, Box::new(drop)).unwrap();
    Reader { view: &view, disk: &recorded }.read(&root.join("early")).unwrap();
    fs::remove_file(root.join("early")).unwrap();
    for (access, late) in [(HostAccess::Denied, None), (HostAccess::Allowed, Some(b"deep/late".to_vec()))] {
        let disk = empty_disk();
        let view = LiveView::resume(Arc::new(recorded.clone()), access, &disk, Box::new(drop)).unwrap();
        let reader = Reader { view: &view, disk: &disk };
        assert_eq!(reader.read(&root.join("early")).unwrap(), b"early");
        assert_eq!(reader.read(&root.join("deep/late")), late);
    }
}

#[test]
fn each_scope_leaves_out_what_it_should() {
    let visible = ["system/open", "home/notes", "home/.named/file", "home/.tool/bin/tool", "home/project/.git/HEAD"];
    let hidden = [
        "system/closed",
        "home/.ssh/id",
        "home/.named-not",
        "home/.tool/credentials.toml",
        "home/old.run/run.json",
        "home/old.run/store.json",
        "elsewhere/file",
    ];
    let (_directory, root) = tree(&[&visible[..], &hidden].concat());
    fs::set_permissions(root.join("system/open"), fs::Permissions::from_mode(0o644)).unwrap();
    fs::set_permissions(root.join("system/closed"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("../elsewhere/file", root.join("home/link")).unwrap();
    let mut rules = Rules::with_home(Some(&root.join("home")));
    rules.show(&root.join("system"), Scope::System);
    rules.show(&root.join("home"), Scope::Named);
    rules.show(&root.join("home/.named"), Scope::Named);
    rules.show(&root.join("home/.tool"), Scope::Installation);
    assert!(!rules.shows(&root.join("home/link")));

    let disk = empty_disk();
    let view = LiveView::create(rules.clone(), &[], &disk, Box::new(drop)).unwrap();
    let reader = Reader { view: &view, disk: &disk };
    for file in visible.iter().chain(&hidden) {
        assert_eq!(reader.read(&root.join(file)).is_some(), visible.contains(file), "{file}");
        assert_eq!(rules.shows(&root.join(file)), visible.contains(file), "{file}");
    }
}

#[test]
fn installations_and_arguments_are_discovered() {
    let visible =
        ["work/main.py", "env/lib/numpy.py", "python/bin/python", "python/lib/os.py", "data/in.txt", "inc/a.h"];
    let hidden = ["data/other.txt", "out/old.txt", "unrelated/file"];
    let (_directory, root) = tree(&[&visible[..], &hidden].concat());
    fs::create_dir(root.join("env/bin")).unwrap();
    symlink(root.join("python/bin/python"), root.join("env/bin/python")).unwrap();
    let mut discovery = Discovery::new(&root.join("work"), &[("PATH".into(), root.join("env/bin").into())]);
    discovery.add_argument(OsStr::new("tr / _ <../data/in.txt >../out/new.txt"));
    discovery.add_argument(OsStr::new(&format!("-I{}/inc", root.display())));
    let rules = discovery.finish();
    for file in visible.iter().chain(&hidden) {
        assert_eq!(rules.shows(&root.join(file)), visible.contains(file), "{file}");
    }
    assert!(rules.shows(&root.join("out")) && rules.shows(&root.join("env/bin/python")));
    assert!(rules.shows(Path::new("/bin/sh")) && !rules.shows(Path::new("/etc/shadow")));
}
