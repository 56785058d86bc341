//! A hostile NBD client or qcow2 image gets a refusal, never a crash. `SIMUBOOST_FUZZ_SEEDS=A..B` tries other seeds.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::{fs, thread};

use fastrand::Rng;
use simuboost_disk::{Disk, Image, Qcow2Writer};
use simuboost_store::BaseImage;
use tempfile::{NamedTempFile, TempDir};

const GO: &[u8] = b"\0\0\0\x01IHAVEOPT\0\0\0\x07\0\0\0\x06\0\0\0\0\0\0";

fn request(command: u16, offset: u64, length: u32) -> Vec<u8> {
    let payload = vec![5; if command == 1 { length.min(9000) as usize } else { 0 }];
    let magic = b"\x25\x60\x95\x13\0\0";
    [&magic[..], &command.to_be_bytes(), b"cookie!!", &offset.to_be_bytes(), &length.to_be_bytes(), &payload].concat()
}

/// Serves a disk of 20,000 bytes, which is no whole number of sectors, to a client that sends `bytes`.
fn serve(bytes: &[u8]) -> io::Result<()> {
    let base = NamedTempFile::new().unwrap();
    fs::write(&base, [3; 20_000]).unwrap();
    let disk = Disk::new(Arc::new(Image::open(base.path(), None).unwrap()), &std::env::temp_dir()).unwrap();
    let (client, socket) = UnixStream::pair().unwrap();
    (&client).write_all(bytes).and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &client, &mut io::sink()));
        let served = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| disk.serve(socket)));
        client.shutdown(Shutdown::Both).unwrap();
        served.unwrap()
    })
}

#[test]
fn requests_and_options_beyond_the_limits_end_the_connection() {
    let long_option = b"\0\0\0\x01IHAVEOPT\0\0\0\x07\xff\xff\xff\xff".to_vec();
    assert!(serve(&long_option).unwrap_err().to_string().contains("malformed option"));
    for command in [0, 1] {
        let error = serve(&[GO, &request(command, 0, (4 << 20) + 1)].concat()).unwrap_err();
        assert!(error.to_string().contains("larger than agreed"));
    }
}

/// Found by fuzzing: looking for the data in such an image took hours.
#[test]
fn a_qcow2_image_cannot_claim_more_than_its_tables_cover() {
    let image = NamedTempFile::new().unwrap();
    Qcow2Writer::create(image.reopen().unwrap(), 1 << 20).and_then(Qcow2Writer::finish).unwrap();
    image.as_file().write_all_at(&(1_u64 << 62).to_be_bytes(), 24).unwrap();
    assert!(Image::open(image.path(), None).err().unwrap().to_string().contains("tables are too small"));
}

#[test]
fn a_qcow2_image_that_is_cut_short_does_not_read_as_zeros() {
    let image = NamedTempFile::new().unwrap();
    let writer = Qcow2Writer::create(image.reopen().unwrap(), 1 << 20).unwrap();
    writer.write_at(0, &[1; 4096]).and_then(|()| writer.write_at(1 << 19, &[2; 4096])).unwrap();
    writer.finish().unwrap();
    let data = fs::read(&image).unwrap().windows(4096).position(|bytes| bytes == [2; 4096]).unwrap();
    image.as_file().set_len(data as u64).unwrap();
    let error = Image::open(image.path(), None).unwrap().read_at(1 << 19, &mut [0; 512]).unwrap_err();
    assert!(error.to_string().contains("cut short"), "{error}");
}

fn extreme(random: &mut Rng) -> u64 {
    let near = [0, 512, 4096, 20_000, 20_480, 1 << 16, 4 << 20, 1 << 32, 1 << 63, random.u64(..20_480)];
    near[random.usize(..near.len())].wrapping_add_signed(random.i64(-1..=1))
}

/// Asserts that no case panics, and that some are accepted and some refused.
fn fuzz(case: fn(&mut Rng) -> bool) {
    let seeds = std::env::var("SIMUBOOST_FUZZ_SEEDS").unwrap_or("0..300".into());
    let [first, end] = <[&str; 2]>::from(seeds.split_once("..").unwrap()).map(|seed| seed.parse::<u64>().unwrap());
    let mut outcomes = BTreeMap::<_, Vec<_>>::new();
    for seed in first..end {
        outcomes.entry(std::panic::catch_unwind(|| case(&mut Rng::with_seed(seed))).ok()).or_default().push(seed);
    }
    assert_eq!(outcomes.get(&None), None, "these seeds panicked");
    assert_eq!(outcomes.len(), 2);
}

#[test]
fn fuzzed_requests_are_served_or_refused() {
    fuzz(|random| {
        let mut bytes = GO.to_vec();
        for _ in 0..8 {
            let length = u32::try_from(extreme(random)).unwrap_or(u32::MAX);
            bytes.extend(request([0, 1, 1, 3, 4, 6, 6, random.u16(..)][random.usize(..8)], extreme(random), length));
        }
        for _ in 0..random.u8(..3) {
            bytes[random.usize(..100)] = random.u8(..);
        }
        serve(&bytes).is_ok()
    });
}

#[test]
fn fuzzed_qcow2_images_are_read_or_refused() {
    fuzz(|random| {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("image");
        let writer = Qcow2Writer::create(fs::File::create_new(&path).unwrap(), 1 << 20).unwrap();
        writer.write_at(4096, &[1; 4096]).and_then(|()| writer.finish()).unwrap();
        let mut bytes = fs::read(&path).unwrap();
        for _ in 0..random.u8(1..3) {
            // In the header, or at the start of a table.
            let at = if random.bool() {
                random.usize(8..112)
            } else {
                random.usize(..bytes.len() >> 16) << 16 | random.usize(..16)
            };
            if random.bool() {
                bytes[at] ^= 1 << random.u8(..8);
            } else {
                bytes[at / 4 * 4..][..8].copy_from_slice(&extreme(random).to_be_bytes());
            }
        }
        fs::write(&path, bytes).unwrap();
        let Ok(image) = Image::open_with(&path, None, &|_| false) else { return false };
        image.data_extents().is_ok() & image.read_at(0, &mut [0; 1 << 17]).is_ok()
    });
}
