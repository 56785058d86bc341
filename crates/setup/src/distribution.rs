//! Which command gets a QEMU on this machine's distribution.

use simuboost_arch::Arch;

/// The first releases whose own QEMU is new enough. RHEL's cannot replay, whatever its version.
const HAVE_QEMU: [(&str, u32); 2] = [("debian", 12), ("ubuntu", 24)];

/// The command that installs all that guests of `arch` need, on any distribution.
pub fn setup_command(arch: Arch) -> String {
    if arch.is_native() { "simuboost setup".into() } else { format!("simuboost setup --arch {arch}") }
}

/// That command, or for a user who can become root, the distribution's own if it has a QEMU that works.
pub fn command_for_qemu(arch: Arch) -> String {
    command_on(&std::fs::read_to_string("/etc/os-release").unwrap_or_default(), arch)
}

fn command_on(os_release: &str, arch: Arch) -> String {
    let field = |key: &str| Some(os_release.lines().find_map(|line| line.strip_prefix(key))?.trim_matches(['"', '\'']));
    let major = field("VERSION_ID=").and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    let setup = setup_command(arch);
    if HAVE_QEMU.iter().any(|&(id, first)| field("ID=") == Some(id) && major >= Some(first)) {
        format!("run `sudo apt install {}`, or without root `{setup}`", arch.board().package)
    } else {
        let name = field("PRETTY_NAME=").unwrap_or("this distribution");
        format!("run `{setup}`, since {name} is not known to have a QEMU that works")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn apt_is_advised_only_where_its_qemu_works() {
        let advice = |id: &str, version: &str| {
            command_on(&format!("PRETTY_NAME=\"{id} {version}\"\nVERSION_ID=\"{version}\"\nID={id}\n"), Arch::host())
        };
        assert!(advice("ubuntu", "24.04").starts_with("run `sudo apt install qemu-system-"));
        assert!(advice("debian", "13").ends_with("or without root `simuboost setup`"));
        assert!(advice("ubuntu", "22.04").starts_with("run `simuboost setup`, since ubuntu 22.04"));
        assert!(advice("rocky", "8.10").starts_with("run `simuboost setup`"));
        assert!(command_on("", Arch::Riscv64).starts_with("run `simuboost setup --arch riscv64`"));
    }
}
