//! The run in `format-1/`, which every later version must read, and fuzzing of the parsers that its parts go through.
//!
//! Its content is made up here, so that it holds no firmware. `SIMUBOOST_FUZZ_SEEDS=A..B` fuzzes with other seeds.

use serde_json::{Value, json};
use simuboost_disk::{Image, fingerprint};
use simuboost_engine::{CheckpointId, Cut, Ending, Export, Retention, Run, prune};
use simuboost_qemu::{DeviceState, LogPiece};
use simuboost_store::{Layout, PAGE_SIZE, Page, PageIndex, Plane, Store, Writer};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use tempfile::TempDir;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1");
const LAYOUT: Layout = Layout { ram_pages: 4096, firmware_pages: 2, disk_pages: 4 };
const ZERO: Page = [0; PAGE_SIZE];

fn stream(seed: u64) -> blake3::OutputReader {
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof()
}

fn noise(seed: u64) -> Page {
    let mut page = ZERO;
    stream(seed).fill(&mut page);
    page
}

fn base_image() -> Vec<u8> {
    [noise(100), [7; PAGE_SIZE], ZERO, ZERO].concat()
}

/// Between them, the steps make every kind of entry, record and frame.
fn changes(step: u32) -> Vec<(Plane, u64, Page)> {
    let text = |seed| noise(seed).map(|byte| b'a' + byte % 4);
    let mut edited = text(2);
    let mut shifted = noise(100);
    edited[step as usize] = b'!';
    shifted.rotate_left(400);
    match step {
        0 => vec![
            (Plane::Ram, 1, noise(1)),
            (Plane::Ram, 2, text(2)),
            (Plane::Ram, 3, noise(3)),
            (Plane::Firmware, 1, text(4)),
        ],
        1 => vec![(Plane::Disk, 1, ZERO), (Plane::Ram, 1, ZERO), (Plane::Ram, 2, edited), (Plane::Ram, 3, noise(100))],
        2 => vec![(Plane::Disk, 3, noise(5)), (Plane::Ram, 300, noise(5)), (Plane::Ram, 4095, shifted)],
        _ => vec![(Plane::Ram, 2, edited)],
    }
}

/// A migration stream with the two sections that simuboost reads. `rax` is the step.
fn devices(step: u32) -> Vec<u8> {
    let section = |id: u8, name: &str, version: u8, fields: &[u8]| {
        let header = [4, 0, 0, 0, id, u8::try_from(name.len()).unwrap()];
        [&header, name.as_bytes(), &[0, 0, 0, 0, 0, 0, 0, version], fields, &[0x7e, 0, 0, 0, id]].concat()
    };
    let cpu = [&u64::from(step).to_be_bytes()[..], &[0; 1200]].concat();
    [&b"QEVM\0\0\0\x03"[..], &section(1, "replay", 2, &[0; 60]), &section(2, "cpu", 12, &cpu), &[0]].concat()
}

/// A hundred instructions, an interrupt, a byte of input and a clock.
const LOG: &[u8] = b"\0\0\0\0\x64\x01\x07\0\0\0\0\x01x\x1c\0\0\0\0\0\0\0\x09";

fn write_run(dir: &Path, change: impl FnOnce(&mut Value)) -> Writer {
    let image = dir.join("root.img");
    fs::write(&image, base_image()).unwrap();
    let mut description = json!({
        "format": 1, "workload": "made up", "runs_command": true, "qemu": {"major": 7, "minor": 2, "micro": 0},
        "machine": {"arch": "x86_64", "memory_bytes": 16 << 20, "cpu": "qemu64", "shift": 3, "append": null, "qemu_args": []},
        "tracker": "compare", "kernel": null, "initrd": null,
        "disk": {"path": "root.img", "bytes": 4 * PAGE_SIZE, "hash": fingerprint(&image).unwrap(), "stamp": ""},
        "disk_format": "raw", "disk_bytes": 4 * PAGE_SIZE, "backing_files": [],
    });
    change(&mut description);
    fs::write(dir.join("run.json"), format!("{description:#}\n")).unwrap();
    Writer::create(dir, LAYOUT, Some(Arc::new(Image::open(&image, None).unwrap()))).unwrap()
}

fn commit(
    dir: &Path,
    writer: &mut Writer,
    puts: &[(Plane, u64, Page)],
    devices: &[u8],
    change: impl FnOnce(&mut Value),
) {
    let mut draft = writer.begin();
    draft.base_blocks_read(&[PageIndex(0)]).unwrap();
    puts.iter().for_each(|(plane, index, page)| draft.put(*plane, PageIndex(*index), page).unwrap());
    draft.attach("devices", devices).unwrap();
    draft.attach("log", LOG).unwrap();
    let mut cut = json!(Cut::default());
    cut["description_hash"] = blake3::hash(&fs::read(dir.join("run.json")).unwrap()).to_hex()[..16].into();
    change(&mut cut);
    draft.commit(cut).unwrap();
}

fn keep_last(count: u32) -> Retention {
    let mut retention = Retention::default();
    retention.keep_last = Some(count);
    retention
}

#[test]
#[ignore = "writes the stored run of a new format version; those of old versions never change"]
fn write_the_stored_run() {
    let dir = Path::new(STORED);
    fs::create_dir(dir).unwrap();
    let mut writer = write_run(dir, |_| {});
    for step in 0..4 {
        commit(dir, &mut writer, &changes(step), &devices(step), |cut| {
            cut["instructions"] = (100 * step).into();
            cut["seconds"] = step.into();
            if step == 3 {
                cut["ending"] = "exited".into();
                cut["command_status"] = 0.into();
            }
        });
    }
    drop(writer);
    prune(dir, &keep_last(3), false).unwrap();
}

fn assert_holds(dir: &Path, steps: &[u32]) {
    let run = Run::open(dir).unwrap();
    let out = dir.with_file_name("out");
    assert!(run.verify().unwrap().is_empty());
    let listing = run.list().unwrap();
    assert_eq!((listing.ending, listing.command_status), (Ending::Exited, Some(0)));
    let listed = listing.checkpoints.iter().map(|found| (found.index.0, found.cut.instructions.0));
    assert!(listed.eq(steps.iter().map(|&step| (step, 100 * u64::from(step)))));
    for &step in steps {
        let id = CheckpointId(step);
        let mut planes = BTreeMap::from([(Plane::Ram, vec![0; 16 << 20]), (Plane::Disk, base_image())]);
        planes.insert(Plane::Firmware, vec![0; 2 * PAGE_SIZE]);
        for (plane, index, page) in (0..=step).flat_map(changes) {
            planes.get_mut(&plane).unwrap().as_chunks_mut().0[usize::try_from(index).unwrap()] = page;
        }
        for (what, plane) in [(Export::Ram, Plane::Ram), (Export::Disk, Plane::Disk)] {
            run.export(id, what, &out).unwrap();
            assert!(fs::read(&out).unwrap() == planes[&plane], "{plane} of checkpoint {step}");
        }
        let checkpoint = Store::open(dir, None).unwrap().checkpoint(id).unwrap();
        let mut page = ZERO;
        checkpoint.read_page(Plane::Firmware, PageIndex(1), &mut page).unwrap();
        assert!(page == planes[&Plane::Firmware][PAGE_SIZE..]);
        assert!(
            checkpoint.attachment("devices").unwrap() == devices(step) && checkpoint.attachment("log").unwrap() == LOG
        );
    }
}

#[test]
fn the_stored_run_of_format_1_is_read_and_pruned() {
    let copy = TempDir::new().unwrap();
    let dir = copy.path().join("run");
    assert!(Command::new("cp").arg("-r").arg(STORED).arg(&dir).status().unwrap().success());
    assert_holds(&dir, &[1, 2, 3]);
    let difference = Run::open(&dir).unwrap().diff(CheckpointId(1), CheckpointId(3)).unwrap();
    assert_eq!((difference.ram.pages, difference.disk.pages, &*difference.registers.unwrap()[0].to), (3, 1, "0x3"));
    prune(&dir, &keep_last(1), false).unwrap();
    assert_holds(&dir, &[3]);
}

/// The state of a processor in long mode, with its top page table at address 0.
fn long_mode(levels: u8) -> Vec<u8> {
    let mut state = devices(0);
    let cpu = state.len() - 1214;
    state[cpu + 822] = 4;
    state[cpu + 486] = (levels - 4) << 4;
    state
}

#[test]
fn gdb_reads_a_core_with_more_mappings_than_an_elf_header_can_count() {
    let dir = TempDir::new().unwrap();
    let tables = 130;
    let table =
        |entry: &dyn Fn(u64) -> u64| Page::try_from(Vec::from_iter((0..512).map(entry).flat_map(u64::to_le_bytes)));
    let link = |page: u64, present: bool| page << 12 | u64::from(present);
    let mut pages = vec![
        table(&|number| link(1, number == 511)),
        table(&|number| link(2, number == 0)),
        table(&|number| link(4 + number, number < tables)),
        Ok([b'x'; PAGE_SIZE]),
    ];
    pages.extend((0..tables).map(|_| table(&|_| link(3, true))));
    let puts: Vec<_> = (0..).zip(pages).map(|(index, page)| (Plane::Ram, index, page.unwrap())).collect();
    commit(dir.path(), &mut write_run(dir.path(), |_| {}), &puts, &long_mode(4), |_| {});
    let core = dir.path().join("core");
    Run::open(dir.path()).unwrap().export(CheckpointId(0), Export::Core { paging: true }, &core).unwrap();
    let last_byte = format!("x/2c {:#x}", 0xffff_ff80_0000_0000 + (tables << 21) - 1);
    let output = Command::new("gdb").args(["-nx", "-batch", "-ex", &last_byte, "-c"]).arg(core).output();
    let (true, Ok(output)) = (cfg!(target_arch = "x86_64"), output) else {
        return eprintln!("SKIPPED: there is no gdb for x86-64");
    };
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(text.contains("'x'") && text.contains("Cannot access memory at address 0xffffff8010400000"), "{text}");
}

struct Dice(blake3::OutputReader);

impl Dice {
    fn any(&mut self) -> u64 {
        let mut bytes = [0; 8];
        self.0.fill(&mut bytes);
        u64::from_le_bytes(bytes)
    }

    fn below(&mut self, bound: usize) -> usize {
        usize::try_from(self.any() % bound as u64).unwrap()
    }

    fn extreme(&mut self) -> u64 {
        [0, 1, 1 << 12, 1 << 32, 1 << 63, self.any()][self.below(6)].wrapping_sub(self.any() % 2)
    }

    fn mutate_bytes(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        for _ in 0..=self.below(4) {
            let reach = [bytes.len(), bytes.len().min(100)][self.below(2)];
            let at = self.below(reach + 1);
            let value = [self.extreme(), self.any() % 40][self.below(2)].to_le_bytes();
            let value = value.into_iter().take(1 << self.below(4));
            match self.below(6) {
                0 => bytes.truncate(at),
                1 => drop(bytes.splice(at..at, value)),
                _ => bytes.iter_mut().skip(at).zip(value).for_each(|(byte, new)| *byte = new),
            }
        }
        bytes
    }

    fn mutate_json(&mut self, value: &mut Value) {
        match value {
            Value::Object(fields) => {
                let position = self.below(fields.len());
                self.mutate_json(fields.values_mut().nth(position).unwrap());
            }
            Value::String(_) => *value = ["", "..", "/", "\0", "qcow2", "ö\u{1b}[2J", "run.json"][self.below(7)].into(),
            Value::Number(number) if number.is_f64() => *value = [-1.0, 1e308, -1e308][self.below(3)].into(),
            _ => *value = self.extreme().into(),
        }
    }
}

/// Runs `case` for each seed, and asserts that none panics and that some are accepted and some refused.
fn fuzz(usual: &str, case: fn(&mut Dice) -> bool) {
    let seeds = std::env::var("SIMUBOOST_FUZZ_SEEDS").unwrap_or(usual.into());
    let [first, end] = <[&str; 2]>::from(seeds.split_once("..").unwrap()).map(|seed| seed.parse::<u64>().unwrap());
    let mut outcomes = BTreeMap::<_, Vec<_>>::new();
    for seed in first..end {
        outcomes.entry(std::panic::catch_unwind(|| case(&mut Dice(stream(seed)))).ok()).or_default().push(seed);
    }
    assert_eq!(outcomes.get(&None), None, "these seeds panicked");
    assert_eq!(outcomes.len(), 2);
}

#[test]
fn fuzzed_replay_logs_are_cut_exactly_or_refused() {
    fuzz("0..20000", |dice| {
        let log = dice.mutate_bytes(LOG.repeat(3));
        let before = dice.any() % 200;
        // A refusal is as good as a success here. Only a panic is wrong.
        let _ = LogPiece::parse(log.clone(), dice.extreme());
        let instructions = dice.any() % (1 << 34);
        let piece = LogPiece::cut(&log, before, instructions);
        piece.map(|piece| assert_eq!(LogPiece::parse(piece.bytes().to_vec(), instructions).unwrap(), piece)).is_ok()
    });
}

#[test]
fn fuzzed_device_state_is_read_or_refused() {
    fuzz("0..20000", |dice| {
        let stream = dice.mutate_bytes(devices(0));
        let _ = DeviceState::processors(&stream);
        DeviceState::parse(stream).map(|mut state| state.set_log_position(state.log_position())).is_ok()
    });
}

/// Tables that point at each other, at large pages and outside RAM.
fn page_table(dice: &mut Dice) -> Page {
    let mut table = ZERO;
    for _ in 0..dice.below(600) {
        let entry = [(dice.any() % 6) << 12 | dice.any() & 0x81 | 1, dice.extreme()][dice.below(8) / 7];
        table.as_chunks_mut().0[[dice.below(512), 511, 255][dice.below(3)]] = entry.to_le_bytes();
    }
    table
}

#[test]
fn fuzzed_descriptions_cuts_and_page_tables_are_used_or_refused() {
    fuzz("0..150", |dice| {
        let place = tempfile::tempdir_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let dir = place.path();
        let part = dice.below(4);
        let mut writer =
            write_run(dir, |description| (0..usize::from(part == 0)).for_each(|_| dice.mutate_json(description)));
        let state = long_mode([4, 5][dice.below(2)]);
        let state = if part == 1 { dice.mutate_bytes(state) } else { state };
        for _ in 0..2 {
            let tables: Vec<_> = (0..6).map(|index| (Plane::Ram, index, page_table(dice))).collect();
            commit(dir, &mut writer, &tables, &state, |cut| {
                (0..usize::from(part == 2)).for_each(|_| dice.mutate_json(cut))
            });
        }
        let read = Run::open(dir).map(|run| {
            let exports = [Export::Core { paging: true }, Export::Qcow2, Export::Dirty];
            let exported = exports.map(|what| run.export(CheckpointId(1), what, &dir.join("out")).is_ok());
            let others =
                [run.document().is_ok(), run.verify().is_ok(), run.diff(CheckpointId(0), CheckpointId(1)).is_ok()];
            exported == [true; 3] && others == [true; 3]
        });
        let mut retention = Retention::default();
        retention.keep_within = Some(std::time::Duration::from_secs(1));
        prune(dir, &retention, false).is_ok() & read.unwrap_or(false)
    });
}
