//! Every format, on a trace of five instructions in two intervals.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use parquet::file::reader::{FileReader, SerializedFileReader};
use simuboost_analysis::event::{Access, Batch, Block, BlockId, Instruction, Step};
use simuboost_analysis::{Analyses, Arch, Job, Merger, NoGuest, Observer};
use simuboost_tracefile::{Error, Format, export, holds_trace};
use tempfile::TempDir;

const KERNEL: u64 = 0xffff_ffff_8100_0000;

/// An instruction's address and code, and the address, size, direction and value of each access.
type Executed = (u64, &'static [u8], &'static [(u64, u8, bool, u128)]);

/// A 32-byte load; a branch not taken; a branch taken, with the cut after it; a push; and `nop` in the kernel.
const INTERVALS: [&[Executed]; 2] = [
    &[
        (0x1000, b"\xc5\xfe\x6f\x07", &[(0x8000, 16, false, 2 << 64 | 1), (0x8010, 16, false, 0)]),
        (0x1004, b"\x74\x10", &[]),
        (0x1006, b"\x75\x10", &[]),
    ],
    &[(0x1018, b"\x55", &[(0x7ff8, 8, true, 0xabc)]), (KERNEL, b"\x90", &[])],
];

/// With two vCPUs, the second runs the last instruction.
fn trace(cpus: u32) -> TempDir {
    let (analyses, dir) = (Analyses::parse(&["trace".to_owned()]).unwrap(), tempfile::tempdir().unwrap());
    let mut merger = Merger::new(&analyses, dir.path()).unwrap();
    let physical = |address: u64| address % 0x1_0000 + 0x20_0000;
    for (number, executed) in INTERVALS.iter().enumerate() {
        let interval = dir.path().join(number.to_string());
        std::fs::create_dir(&interval).unwrap();
        analyses.prepare(&interval, 0).unwrap();
        let (mut job, mut blocks) = (Box::new(Job::open(&interval, Arch::X86_64, cpus).unwrap()), Vec::new());
        for (id, &(pc, code, made)) in (0..).zip(*executed) {
            let mut instruction =
                Instruction { pc, paddr: physical(pc), len: code.len().try_into().unwrap(), encoding: [0; 15] };
            instruction.encoding[..code.len()].copy_from_slice(code);
            blocks.push(Block { instructions: [instruction].into() });
            job.block(BlockId(id), blocks.last().unwrap(), None);
            let split = |&(vaddr, size, store, value)| {
                (Access { vaddr, paddr: physical(vaddr), size, store, ..Access::default() }, value)
            };
            let (accesses, values): (Vec<_>, Vec<_>) = made.iter().map(split).unzip();
            let (blocks, steps, accesses, values) =
                (&blocks, &[Step { block: BlockId(id), executed: 1 }], &accesses, &values);
            job.batch(&Batch {
                blocks,
                cpu: if pc == KERNEL { cpus - 1 } else { 0 },
                first: id.into(),
                instructions: 1,
                steps,
                accesses,
                values,
                address_space: None,
            })
            .unwrap();
        }
        job.finish(&blocks).unwrap();
        merger.absorb(&interval).unwrap();
    }
    assert!(!holds_trace(dir.path()));
    merger.finish(Arc::new(NoGuest)).unwrap();
    assert!(holds_trace(dir.path()));
    dir
}

fn exported(range: Range<u64>, format: &str) -> (u64, Vec<u8>) {
    let mut out = Vec::new();
    (export(trace(1).path(), range, None, format.parse().unwrap(), &mut out).unwrap(), out)
}

#[test]
fn text_and_csv() {
    let text = "           3  0 user   0000000000001018 exec  0000000000001018 0000201018  1 55\n\
                \x20          3  0 user   0000000000001018 store 0000000000007ff8 0000207ff8  8 0xabc\n\
                \x20          4  0 kernel ffffffff81000000 exec  ffffffff81000000 0000200000  1 90\n";
    assert_eq!(exported(3..99, "text"), (3, text.into()));
    let csv = "instruction,cpu,privilege,pc,kind,vaddr,paddr,size,io,value,code\n\
               0,0,user,0x1000,exec,0x1000,0x201000,4,0,,0xc5fe6f07\n\
               0,0,user,0x1000,load,0x8000,0x208000,16,0,0x20000000000000001,\n\
               0,0,user,0x1000,load,0x8010,0x208010,16,0,0x0,\n";
    assert_eq!(exported(0..1, "CSV"), (3, csv.into()));
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}

#[test]
fn raw_records() {
    let store = [3 | 8 << 48 | 2 << 56, 0x1018, 0x7ff8, 0x20_7ff8];
    let kernel = [4 | 1 << 48 | 4 << 56, KERNEL, KERNEL, 0x20_0000];
    assert_eq!(words(&exported(3..5, "raw").1)[4..], [store, kernel].concat());
}

#[test]
fn parquet_reads_back() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&exported(0..5, "parquet").1).unwrap();
    let rows: Vec<_> = SerializedFileReader::new(file)
        .unwrap()
        .get_row_iter(None)
        .unwrap()
        .map(|row| row.unwrap().to_string())
        .collect();
    assert_eq!(rows.len(), 8);
    assert!(rows[1].ends_with(
        r#""load", vaddr: 32768, paddr: 2129920, size: 16, io: false, value: 1, value_high: 2, code: null}"#
    ));
    assert!(rows[6].ends_with("value: 2748, value_high: null, code: null}"));
    assert!(
        rows[7].starts_with(&format!(r#"{{instruction: 4, cpu: 0, privilege: "kernel", pc: {KERNEL}, kind: "exec""#))
    );
    assert!(rows[7].ends_with("code: [144]}"));
}

#[test]
fn champsim_knows_the_outcome_of_a_branch_at_the_end_of_range_and_interval() {
    let (count, bytes) = exported(0..3, "champsim");
    let records: Vec<_> = bytes.chunks(64).collect();
    assert_eq!((count, bytes.len()), (3, 3 * 64));
    assert_eq!(records.iter().map(|record| [record[8], record[9]]).collect::<Vec<_>>(), [[0, 0], [1, 0], [1, 1]]);
    assert_eq!(words(records[0])[2..], [0, 0, 0x8000, 0, 0, 0]);
    assert_eq!(words(&exported(3..4, "champsim").1)[2..], [0x7ff8, 0, 0, 0, 0, 0]);
}

#[test]
fn failures_say_why() {
    struct Closed;
    impl Write for Closed {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            Err(io::ErrorKind::BrokenPipe.into())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let dir = trace(1);
    for format in [Format::Text, Format::Csv, Format::Parquet, Format::Champsim, Format::Raw] {
        let outcome = export(dir.path(), 0..5, None, format, &mut Closed);
        assert!(matches!(outcome, Err(Error::Write(error)) if error.kind() == io::ErrorKind::BrokenPipe), "{format:?}");
    }
    assert!(export(dir.path(), 5..9, None, Format::Csv, &mut Closed).unwrap_err().to_string().contains("only 0..5"));
    assert!("xml".parse::<Format>().unwrap_err().to_string().contains("`xml`"));
}

#[test]
fn records_name_their_vcpu_and_can_be_chosen_by_it() {
    let dir = trace(2);
    let export = |cpu, format| {
        let mut out = Vec::new();
        export(dir.path(), 0..5, cpu, format, &mut out).map(|count| (count, out)).map_err(|error| error.to_string())
    };
    let (count, csv) = export(Some(1), Format::Csv).unwrap();
    assert!(count == 1 && String::from_utf8(csv).unwrap().contains("\n4,1,kernel,"));
    assert_eq!(words(&export(None, Format::Raw).unwrap().1).last(), Some(&(1 << 48 | 0x20_0000)));
    assert_eq!(export(Some(0), Format::Champsim).unwrap().0, 4);
    assert!(export(None, Format::Champsim).unwrap_err().contains("--cpu"));
    assert!(export(Some(2), Format::Text).unwrap_err().contains("no vCPU 2"));
}
