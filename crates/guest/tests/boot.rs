//! Builds guests and boots them in plain QEMU.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use simuboost_guest::{CommandSpec, Error, Guest, PROCEED, Signal, build, check, frame_input};
use tempfile::TempDir;

const QEMU: &str = "qemu-system-x86_64";

fn workspace() -> Option<TempDir> {
    let has = |program| Command::new(program).arg("--version").output().is_ok();
    if !cfg!(target_arch = "x86_64") || !has(QEMU) || !has("gcc") {
        println!("SKIPPED: command guests are tested on an x86-64 host with QEMU and gcc");
        return None;
    }
    Some(tempfile::Builder::new().prefix("guest é'?").tempdir().unwrap())
}

fn spec(argv: &[&str]) -> CommandSpec {
    CommandSpec { argv: argv.iter().map(OsString::from).collect(), ..CommandSpec::default() }
}

fn write_script(path: &Path, text: &str) {
    fs::write(path, text).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

struct Qemu(Child);

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs the guest to its end, sending `input` after `Ready`. Returns the command's status and output.
fn boot(guest: &Guest, input: &[u8]) -> (i32, Vec<u8>) {
    let directory = guest.disk.parent().unwrap();
    let listeners = ["data", "control"].map(|name| UnixListener::bind(directory.join(name)).unwrap());
    let arguments = "-nodefaults -display none -no-reboot -machine pc,hpet=off -m 256 -icount shift=3 \
        -kernel kernel -initrd initrd -drive file=root.img,format=raw,if=virtio -serial chardev:data \
        -chardev socket,id=data,path=data,logfile=output -serial unix:control -append";
    let mut command = Command::new(QEMU);
    let _qemu = Qemu(command.args(arguments.split(' ')).arg(&guest.append).current_dir(directory).spawn().unwrap());
    let [mut data, mut control]: [UnixStream; 2] = listeners.map(|listener| listener.accept().unwrap().0);
    let mut unread = data.try_clone().unwrap();
    std::thread::spawn(move || std::io::copy(&mut unread, &mut std::io::sink()));
    control.set_read_timeout(Some(Duration::from_secs(300))).unwrap();
    let mut ending = None;
    let mut console = String::new();
    for line in BufReader::new(control.try_clone().unwrap()).split(b'\n').map(Result::unwrap) {
        console += &String::from_utf8_lossy(&line);
        match Signal::from_line(&line) {
            Some(Signal::Ready) => control.write_all(PROCEED).and_then(|()| data.write_all(input)).unwrap(),
            Some(Signal::Exited(status)) => {
                ending = Some((status, fs::read(directory.join("output")).unwrap()));
                control.write_all(PROCEED).unwrap();
            }
            Some(Signal::Finished) => return ending.unwrap(),
            Some(Signal::Failed(reason)) => panic!("{reason}"),
            None => {}
        }
    }
    panic!("the guest stopped: {console}");
}

#[test]
fn a_script_gets_its_arguments_input_and_files_and_hands_files_back() {
    let Some(workspace) = workspace() else { return };
    let root = workspace.path();
    let script = r#"#!/usr/bin/env bash
        printf '%s|' "$1" "$2" "$ODD" "$(cat Cargo.toml | head -n 1)" "$(stat -f -c '%T %S' .)"
        [ "$(df -k . | awk 'END { print $(NF - 2) }')" -gt 1048576 ] && printf 'roomy|'
        dmesg | grep -q 'crng init done' && printf 'random|' >&2
        mkdir -p out/deep && cat >out/deep/input && head -c 256 out/deep/input
        cp /proc/cmdline "/tmp/a, b"
        sleep 1000 & kill -9 $$"#;
    write_script(&root.join("real"), script);
    symlink("real", root.join("link")).unwrap();
    let input: Vec<u8> = (0..=255).cycle().take(3_000_001).collect();
    fs::write(root.join("stdin"), &input).unwrap();
    let mut spec = spec(&[root.join("link").to_str().unwrap(), "a 'b'\n$c", ""]);
    spec.env = vec![("ODD".into(), OsString::from_vec(b"\xff=".into()))];
    spec.copy = vec!["Cargo.toml".into()];
    spec.copy_out = ["absent", "out", "/tmp/a, b"].map(PathBuf::from).into();
    spec.stdin = Some(root.join("stdin"));
    spec.zero_free_pages = true;
    let guest = build(&spec, &root.join("run")).unwrap();

    let (status, output) = boot(&guest, &[]);
    let expected = [b"a 'b'\n$c||\xff=|[package]|ext2/ext3 4096|roomy|random|", &input[..256]].concat();
    assert_eq!((status, output.escape_ascii().to_string()), (137, expected.escape_ascii().to_string()));
    let disk = File::open(&guest.disk).unwrap();
    let error = guest.copy_out(&|offset, buffer| disk.read_exact_at(buffer, offset), root).unwrap_err();
    assert!(matches!(&error, Error::MissingInGuest { missing, .. } if missing == &[Path::new("absent")]), "{error}");
    assert!(fs::read(root.join("out/deep/input")).unwrap() == input);
    assert!(fs::read_to_string(root.join("a, b")).unwrap().contains("init_on_free=1"));
}

#[test]
fn a_compiler_works_on_streamed_input_under_a_given_kernel() {
    let Some(workspace) = workspace() else { return };
    let root = workspace.path();
    let donor = build(&spec(&["true"]), &root.join("donor")).unwrap();
    fs::write(root.join("stdin"), "#include <stddef.h>\n").unwrap();
    let mut spec = spec(&["sh", "-c", "gcc -c -x c - -o /tmp/a.o && strings /tmp/a.o | grep streamed"]);
    let helper = Command::new("gcc").arg("-print-prog-name=cc1").output().unwrap().stdout;
    let headers = Command::new("gcc").arg("-print-file-name=include").output().unwrap().stdout;
    spec.copy = [helper, headers].map(|path| String::from_utf8(path).unwrap().trim().into()).into();
    spec.copy.extend(["/usr/bin/gcc".into(), "/usr/bin/as".into()]);
    spec.stdin = Some(root.join("stdin"));
    spec.stdin_continues = true;
    spec.kernel = Some(donor.kernel);
    let guest = build(&spec, &root.join("run")).unwrap();
    let input = [frame_input(b"size_t stre"), frame_input(b"amed = 1;\n"), frame_input(&[])].concat();
    let (status, output) = boot(&guest, &input);
    assert_eq!((status, String::from_utf8_lossy(&output).as_ref()), (0, "streamed\n"));
}

#[test]
fn private_libraries_are_found_and_unended_input_is_not_awaited() {
    let Some(workspace) = workspace() else { return };
    let root = workspace.path();
    fs::create_dir(root.join("lib")).unwrap();
    fs::write(root.join("seven.c"), "int seven(void) { return 7; }").unwrap();
    fs::write(root.join("main.c"), "int seven(void); int main(void) { return seven(); }").unwrap();
    for arguments in ["-shared -fPIC seven.c -o lib/libseven.so", "main.c -Llib -lseven -Wl,-rpath,$ORIGIN/lib -o main"]
    {
        assert!(Command::new("gcc").args(arguments.split(' ')).current_dir(root).status().unwrap().success());
    }
    let spec = CommandSpec { stdin_continues: true, ..spec(&[root.join("main").to_str().unwrap()]) };
    assert_eq!(boot(&build(&spec, &root.join("run")).unwrap(), &[]), (7, Vec::new()));

    fs::remove_file(root.join("lib/libseven.so")).unwrap();
    assert!(check(&spec).unwrap_err().to_string().contains("libseven.so"));
}

#[test]
fn the_cache_follows_content_and_survives_damage_to_a_run() {
    let Some(workspace) = workspace() else { return };
    let root = workspace.path();
    let spec = CommandSpec { copy: vec![root.into()], ..spec(&["true"]) };
    let superblock = |content: &str| {
        fs::write(root.join("data"), content).unwrap();
        File::open(root.join("data")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let disk = File::options().read(true).write(true).open(build(&spec, &root.join("run")).unwrap().disk).unwrap();
        let mut block = vec![0; 1024];
        disk.read_exact_at(&mut block, 1024).and_then(|()| disk.write_all_at(&[0xff; 1024], 1024)).unwrap();
        block
    };
    // Each new filesystem has a new identifier.
    let first = superblock("one");
    assert_eq!(superblock("one"), first);
    assert_ne!(superblock("two"), first);
}

#[test]
fn bad_commands_are_refused_by_name() {
    let Some(workspace) = workspace() else { return };
    let script = |name: &str, text: &str| {
        write_script(&workspace.path().join(name), text);
        spec(&[workspace.path().join(name).to_str().unwrap()])
    };
    for (spec, expected) in [
        (spec(&[]), "no command"),
        (spec(&["no-such-program"]), "no-such-program on PATH"),
        (spec(&["./Cargo.toml"]), "not an executable"),
        (script("a", "#!/no/interpreter\n"), "/no/interpreter"),
        (script("b", "#!/bin/sh\r\n"), "carriage return"),
        (script("c", "echo\n"), "starts with #!"),
        (CommandSpec { copy: vec!["no-such-file".into()], ..spec(&["true"]) }, "no-such-file"),
        (CommandSpec { copy: vec!["/proc/cpuinfo".into()], ..spec(&["true"]) }, "its own /proc"),
        (CommandSpec { kernel: Some("Cargo.toml".into()), ..spec(&["true"]) }, "bzImage"),
    ] {
        let message = check(&spec).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
