//! User code is found in a real ELF file, this test's own, on a real file system.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::process::Command;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};
use simuboost_symbols::{Arch, Evidence, Executed, Medium, Symbols, UNKNOWN};

const PROGRAM: &str = "/opt/a b/prog";
const PARTITION: u64 = 1 << 20;

/// A disk with an MBR, and this program in its one partition, which looks mounted and has a journal of the old kind.
fn disk() -> Option<Medium> {
    let dir = tempfile::tempdir().unwrap();
    let (copy, image) = (dir.path().join(format!("root{PROGRAM}")), dir.path().join("image"));
    fs::create_dir_all(copy.parent().unwrap()).unwrap();
    let size = fs::copy(std::env::current_exe().unwrap(), copy).unwrap() + (16 << 20);
    let mut make = Command::new("/sbin/mkfs.ext4");
    make.args(["-q", "-E", &format!("offset={PARTITION}"), "-d"]).arg(dir.path().join("root")).arg(&image);
    let Ok(output) = make.arg(format!("{}k", size >> 10)).output() else {
        io::Write::write_all(&mut io::stderr(), b"SKIPPED: this test needs /sbin/mkfs.ext4\n").unwrap();
        return None;
    };
    assert!(output.status.success(), "{output:?}");
    let mut mark = Command::new("/sbin/debugfs");
    mark.args(["-w", "-R", "feature needs_recovery"]).arg(format!("{}?offset={PARTITION}", image.display()));
    assert!(String::from_utf8_lossy(&mark.output().unwrap().stdout).contains("needs_recovery"));
    let file = File::options().read(true).write(true).open(image).unwrap();
    file.write_all_at(&(PARTITION / 512).to_le_bytes(), 446 + 8).unwrap();
    file.write_all_at(&[0x55, 0xaa], 510).unwrap();
    Some(Medium::new(file.metadata().unwrap().len(), move |offset, buffer| file.read_exact_at(buffer, offset)))
}

#[test]
#[inline(never)]
fn code_is_named_by_its_content() {
    let Some(disk) = disk() else { return };
    let bytes = fs::read(std::env::current_exe().unwrap()).unwrap();
    let elf = ElfFile64::<LittleEndian>::parse(&*bytes).unwrap();
    let text = elf.section_by_name(".text").unwrap();
    let address = |name| {
        let mut functions = elf.symbols().filter(|symbol| symbol.kind() == object::SymbolKind::Text);
        functions.find(|symbol| symbol.size() > 400 && symbol.name().unwrap().contains(name)).unwrap().address()
    };
    let ran = |bias: u64, address: u64, length| Executed {
        pc: bias + address,
        paddr: address,
        bytes: text.data_range(address, length).unwrap().unwrap(),
    };

    // Two processes run much of one function. One of them also runs a single byte of another, far away.
    let (busy, brief) = (address("code_is_named_by_its_content"), address("kallsyms"));
    assert_ne!(busy >> 12, brief >> 12);
    let biases = [0x5500_0000_0000, 0x5612_3456_7000];
    let much: Vec<_> = biases.iter().flat_map(|&bias| (0..100).map(move |at| ran(bias, busy + 4 * at, 4))).collect();
    let little = ran(biases[1], brief, 1);
    let unplaced = Executed { pc: 0x7000_0000 + brief, ..little };
    let generated = Executed { pc: 0x1000, paddr: 1 << 40, bytes: b"\x48\xb8jit code" };
    let mut evidence = Evidence::default();
    much.iter().chain([&little, &unplaced, &generated]).for_each(|&executed| evidence.add(executed));

    let mut symbols = Symbols::find(Arch::host(), evidence, &Medium::new(0, |_, _| unreachable!()), &disk).unwrap();
    let mut function = |executed| {
        let id = symbols.locate(executed);
        symbols.functions()[id.0].clone()
    };
    for executed in much {
        let found = function(executed);
        assert!(found.name.contains("disk::code_is_named_by_its_content"), "{found:?}");
        assert!(found.object == PROGRAM && found.in_program && !found.kernel, "{found:?}");
    }
    assert!(function(little).name.contains("kallsyms"));
    assert_eq!([function(unplaced).object, function(generated).object], [UNKNOWN, UNKNOWN]);
}

#[test]
fn a_disk_that_cannot_be_read_is_an_error_rather_than_a_profile_without_names() {
    let mut evidence = Evidence::default();
    evidence.add(Executed { pc: 0x1000, paddr: 0x1000, bytes: b"\x90" });
    let broken = Medium::new(1 << 20, |_, _| Err(io::Error::other("a pack is missing")));
    let outcome = Symbols::find(Arch::host(), evidence, &Medium::new(0, |_, _| unreachable!()), &broken);
    assert_eq!(outcome.err().unwrap().to_string(), "a pack is missing");
}
