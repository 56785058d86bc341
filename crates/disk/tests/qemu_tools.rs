//! Checks images and the NBD server against qemu-img and qemu-io.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use simuboost_disk::{Disk, Format, Image, fingerprint};
use simuboost_store::{BaseImage, PageIndex};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);

/// A directory with `base`, a compressible raw image that does not end on a block boundary.
fn workspace() -> Option<TempDir> {
    if Command::new("qemu-io").arg("--version").output().is_err() {
        println!("SKIPPED: qemu-io and qemu-img are not installed");
        return None;
    }
    let directory = TempDir::new().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    fs::write(directory.path().join("base"), (0..(10 << 20) + 1536).map(|_| random.u8(1..5)).collect::<Vec<_>>())
        .unwrap();
    Some(directory)
}

fn qemu_img(directory: &Path, arguments: &str) {
    let output = Command::new("qemu-img").args(arguments.split(' ')).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn qemu_io(directory: &Path, format: &str, image: &str, commands: &[&str]) -> bool {
    let mut command = Command::new("qemu-io");
    command.args(["-d", "unmap", "-f", format, image]).args(commands.iter().flat_map(|command| ["-c", command]));
    command.current_dir(directory).output().unwrap().status.success()
}

fn serve_qemu_io(directory: &Path, disk: &Disk, commands: &[&str]) -> (bool, io::Result<()>) {
    let _ = fs::remove_file(directory.join("socket"));
    let listener = UnixListener::bind(directory.join("socket")).unwrap();
    thread::scope(|scope| {
        let server = scope.spawn(|| disk.serve(listener.accept()?.0));
        (qemu_io(directory, "raw", "nbd+unix:///?socket=socket", commands), server.join().unwrap())
    })
}

#[test]
fn the_served_disk_behaves_as_a_plain_file_and_spares_its_base() {
    let Some(directory) = workspace() else { return };
    let directory = directory.path();
    let before = fingerprint(&directory.join("base")).unwrap();
    fs::copy(directory.join("base"), directory.join("oracle")).unwrap();
    let disk = Disk::new(Arc::new(Image::open(&directory.join("base"), None).unwrap()), directory).unwrap();
    let commands = [
        "write -P 7 512 6M",
        "write -z 3584 9728",
        "aio_write -P 8 1M 64k",
        "aio_write -P 9 2M 512",
        "aio_flush",
        "write -z -u 7M 1M",
        "write -P 5 10486784 512",
        "write -P 6 4194404 13",
        "read -P 7 3M 1M",
        "read -P 0 3584 9728",
    ];
    let (succeeded, served) = serve_qemu_io(directory, &disk, &commands);
    assert!(succeeded && served.is_ok() && disk.requests() >= 10, "{served:?}");
    assert!(qemu_io(directory, "raw", "oracle", &commands));
    let expected = fs::read(directory.join("oracle")).unwrap();
    let mut actual = vec![1; expected.len()];
    disk.read_at(0, &mut actual).unwrap();
    assert!(actual == expected);
    assert_eq!(fingerprint(&directory.join("base")).unwrap(), before);

    drop(disk.freeze());
    assert!(serve_qemu_io(directory, &disk, &["discard 40k 8k", "read -P 0 40k 8k", "read 9M 5k"]).0);
    let frozen = disk.freeze();
    assert_eq!(frozen.blocks(), [10, 11].map(PageIndex));
    assert_eq!(frozen.base_blocks_read(), [2304, 2305].map(PageIndex));
}

#[test]
fn a_failing_base_ends_the_server_with_its_error() {
    let Some(directory) = workspace() else { return };
    let base = directory.path().join("base");
    let disk = Disk::new(Arc::new(Image::open(&base, None).unwrap()), directory.path()).unwrap();
    File::create(&base).unwrap();
    let (succeeded, served) = serve_qemu_io(directory.path(), &disk, &["read 1M 4k"]);
    assert!(!succeeded);
    assert!(served.unwrap_err().to_string().contains("base at byte 1048576"));
}

#[test]
fn each_kind_of_qcow2_image_reads_as_qemu_reads_it() {
    let Some(directory) = workspace() else { return };
    let directory = directory.path();
    qemu_img(directory, "create -f qcow2 -b base -F raw middle");
    assert!(qemu_io(directory, "qcow2", "middle", &["write -c -P 3 1M 64k", "write -z 2M 128k"]));
    qemu_img(directory, "create -f qcow2 -o compat=0.10 -b middle -F qcow2 top 12M");
    assert!(qemu_io(directory, "qcow2", "top", &["write -P 4 1049088 512", "write -P 5 11M 4k"]));
    qemu_img(directory, "convert -O raw top oracle");
    qemu_img(directory, "convert -c -O qcow2 top flat");
    qemu_img(directory, "convert -c -O qcow2 -o compression_type=zstd,cluster_size=2M top zstd");
    qemu_img(directory, "create -f qcow2 -o extended_l2=on -b base -F raw subclusters 12M");
    let writes =
        ["write -P 3 1M 64k", "write -z 2M 126k", "write -z 2174k 2k", "write -P 4 1049088 512", "write -P 5 11M 4k"];
    assert!(qemu_io(directory, "qcow2", "subclusters", &writes));
    // A QEMU that is killed leaves an image with lazy reference counts dirty.
    qemu_img(directory, "create -f qcow2 -o lazy_refcounts=on -b base -F raw dirty 12M");
    assert!(!qemu_io(directory, "qcow2", "dirty", &[&writes[..], &["flush", "sigraise 9"]].concat()));
    assert_eq!(fs::read(directory.join("dirty")).unwrap()[79], 1);

    let mut expected = fs::read(directory.join("oracle")).unwrap();
    expected.extend([0; 5000]);
    let chains = [&["top", "middle", "base"][..], &["flat"], &["zstd"], &["subclusters", "base"], &["dirty", "base"]];
    for chain in chains {
        let name = chain[0];
        let image = Image::open(&directory.join(name), None).unwrap();
        assert_eq!((image.format(), image.size()), (Format::Qcow2, 12 << 20));
        assert_eq!(image.files(), chain.iter().map(|name| directory.join(name)).collect::<Vec<_>>());
        let mut actual = vec![1; expected.len()];
        for (offset, piece) in (0..).step_by(99_999).zip(actual.chunks_mut(99_999)) {
            image.read_at(offset, piece).unwrap();
        }
        assert!(actual == expected, "{name}");
        for extent in image.data_extents().unwrap() {
            actual[extent.start.try_into().unwrap()..extent.end.try_into().unwrap()].fill(0);
        }
        assert!(actual.iter().all(|&byte| byte == 0), "{name} has data outside its extents");
    }
    assert_eq!(Image::open(&directory.join("top"), Some(Format::Raw)).unwrap().files().len(), 1);
}

#[test]
fn unusable_images_are_refused_by_name() {
    let Some(directory) = workspace() else { return };
    for (creation, expected) in [
        ("-f vmdk", "VMDK"),
        ("-f vdi", "VDI"),
        ("-f vpc", "VHD"),
        ("-f qcow2 -o data_file=data", "external file"),
        ("-f qcow2 --object secret,id=s,data=x -o encrypt.format=aes,encrypt.key-secret=s", "ncrypt"),
        ("-f qcow2 -u -F raw -b gone", "gone: No such file"),
        ("-f qcow2 -u -F qcow2 -b ./image", "does not end"),
    ] {
        qemu_img(directory.path(), &format!("create {creation} image 1M"));
        let message = Image::open(&directory.path().join("image"), None).err().expect(creation).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn fingerprints_follow_content_and_ignore_holes() {
    let directory = TempDir::new().unwrap();
    let sparse = directory.path().join("sparse");
    let dense = directory.path().join("dense");
    let file = File::create(&sparse).unwrap();
    file.set_len(3_000_001).unwrap();
    file.write_all_at(b"data", 1_200_000).unwrap();
    fs::write(&dense, fs::read(&sparse).unwrap()).unwrap();
    let original = fingerprint(&sparse).unwrap();
    assert_eq!(fingerprint(&dense).unwrap(), original);
    file.write_all_at(b"x", 3_000_000).unwrap();
    assert_ne!(fingerprint(&sparse).unwrap(), original);
    File::options().append(true).open(&dense).unwrap().write_all(&[0]).unwrap();
    assert_ne!(fingerprint(&dense).unwrap(), original);
}

/// A base whose reads wait for permission.
struct Gated(Mutex<mpsc::Receiver<()>>);

impl BaseImage for Gated {
    fn size(&self) -> u64 {
        4096
    }

    fn read_at(&self, _: u64, _: &mut [u8]) -> io::Result<()> {
        self.0.lock().unwrap().recv().map_err(io::Error::other)
    }
}

#[test]
fn the_disk_is_idle_only_when_every_request_is_answered() {
    let (permit, gate) = mpsc::channel();
    let disk = Disk::new(Arc::new(Gated(Mutex::new(gate))), &std::env::temp_dir()).unwrap();
    let (mut client, socket) = UnixStream::pair().unwrap();
    let served = disk.clone();
    let server = thread::spawn(move || served.serve(socket));
    client.write_all(b"\0\0\0\x01IHAVEOPT\0\0\0\x07\0\0\0\x06\0\0\0\0\0\0").unwrap();
    client.read_exact(&mut [0; 18 + 32 + 34 + 20]).unwrap();
    assert!(disk.wait_idle(PATIENCE));

    let read = |offset: u64| [&b"\x25\x60\x95\x13\0\0\0\0cookie!!"[..], &offset.to_be_bytes(), &[0, 0, 2, 0]].concat();
    for _ in 0..200 {
        client.write_all(&read(0)).unwrap();
        assert!(!disk.wait_idle(Duration::ZERO));
        permit.send(()).unwrap();
        assert!(disk.wait_idle(PATIENCE));
        client.read_exact(&mut [0; 16 + 512]).unwrap();
    }
    client.write_all(&read(u64::MAX - 511)).unwrap();
    let mut reply = [0; 16];
    client.read_exact(&mut reply).unwrap();
    assert_eq!(&reply[4..], b"\0\0\0\x16cookie!!", "a read past the end is invalid");
    drop(client);
    server.join().unwrap().unwrap();
    assert_eq!(disk.requests(), 201);
}
