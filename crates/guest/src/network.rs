//! A guest's addresses, route and host names, and the shell commands that set them up.

use std::fmt::Write;
use std::net::Ipv4Addr;

/// The settings of a guest that has network cards.
#[derive(Clone, Debug, Default)]
pub struct NetworkSpec {
    /// Its host name, which must be safe in a shell.
    pub name: String,
    /// For each card, the address and the length of its prefix.
    pub addresses: Vec<(Ipv4Addr, u8)>,
    /// The gateway and the name server, if there is a way out.
    pub route: Option<[Ipv4Addr; 2]>,
    /// For `/etc/hosts`. The names must be safe in a shell too.
    pub hosts: Vec<(Ipv4Addr, String)>,
}

impl NetworkSpec {
    /// For busybox's shell. The guest's own files may have taken the names of busybox's commands.
    pub(crate) fn script(&self, busybox: &str) -> String {
        let mut script = format!("b={busybox}\necho {} >/proc/sys/kernel/hostname\n", self.name);
        for (card, (address, prefix)) in self.addresses.iter().enumerate() {
            let _ = writeln!(script, "$b ip address add {address}/{prefix} broadcast + dev eth{card}");
            let _ = writeln!(script, "$b ip link set eth{card} up");
        }
        if let Some([gateway, name_server]) = self.route {
            let _ = writeln!(script, "$b ip route add default via {gateway}");
            let _ = writeln!(script, "$b rm -f /etc/resolv.conf; echo nameserver {name_server} >/etc/resolv.conf");
        }
        for (address, name) in &self.hosts {
            let _ = writeln!(script, "echo {address} {name} >>/etc/hosts");
        }
        script
    }
}
