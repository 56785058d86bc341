"""delay.py MILLISECONDS ADDRESS...: holds back what this network namespace sends to these addresses on eth0.

It does what netem would, which not every kernel has. It prints a line when it is ready, and ends with its input.
"""

import fcntl
import os
import select
import socket
import struct
import subprocess
import sys
import time
from collections import deque

TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454CA, 0x1001

delay, addresses = float(sys.argv[1]) / 1000, sys.argv[2:]
tun = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", b"slow", TUN_WITHOUT_HEADER))
routes = "".join(f"route add {address} dev slow src 192.0.2.1\n" for address in addresses)
subprocess.run(["ip", "-batch", "-"], input=f"link set slow mtu 9000 qlen 10000 up\n{routes}", text=True, check=True)
for interface in ("all", "eth0"):
    with open(f"/proc/sys/net/ipv4/conf/{interface}/rp_filter", "w") as setting:
        setting.write("0")
wire = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
wire.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
print("ready", flush=True)

held = deque()
while True:
    ready, _, _ = select.select([tun, sys.stdin], [], [], max(0, held[0][0] - time.monotonic()) if held else None)
    if sys.stdin in ready:
        break
    if ready and (packet := os.read(tun, 1 << 16))[0] >> 4 == 4:
        held.append((time.monotonic() + delay, packet))
    while held and held[0][0] <= time.monotonic():
        _, packet = held.popleft()
        wire.sendto(packet, (socket.inet_ntoa(packet[16:20]), 0))
