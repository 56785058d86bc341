#!/usr/bin/env python3
"""Stands in for QEMU: runs the real one, and listens in on its monitor and its disk while it records.

At cut N it leaves TAP_DIR/ram.N, made by pmemsave, and TAP_DIR/disk.N, made by applying the guest's writes to a
copy of TAP_DISK; TAP_FROM=N leaves out the cuts before N. TAP_DISCARD=N punches a hole in RAM before cut N.
TAP_SPOIL=N puts a stray byte in checkpoint N.
"""

import json
import os
import re
import socket
import struct
import subprocess
import sys
import threading

MIB = 1 << 20
GIB = 1 << 30
KERNEL_SPARE = 0x88000  # Conventional memory, which Linux never touches.


def intercept(args, pattern):
    """Replaces the socket that `pattern` finds; returns the supervisor's side, our side and QEMU's."""
    index, match = next((i, m) for i, arg in enumerate(args) if (m := re.search(pattern, arg)))
    ours, theirs = socket.socketpair()
    theirs.set_inheritable(True)
    args[index] = args[index][: match.start(1)] + str(theirs.fileno()) + args[index][match.end(1) :]
    return socket.socket(fileno=int(match[1])), ours, theirs


def in_background(work):
    def run():
        try:
            work()
        finally:
            os._exit(0)

    threading.Thread(target=run).start()


def pump(source, target):
    while data := source.recv(1 << 16):
        target.sendall(data)


def mirror_disk(qemu, server, image):
    stream = qemu.makefile("rb")

    def relay(size):
        data = stream.read(size)
        server.sendall(data)
        return data

    relay(4)
    option = None
    while option not in (1, 7):
        _, option, size = struct.unpack(">QII", relay(16))
        relay(size)
    while len(header := stream.read(28)) == 28:
        _, _, kind, _, offset, size = struct.unpack(">IHHQQI", header)
        payload = stream.read(size) if kind == 1 else b""
        if kind in (1, 4, 6):
            os.pwrite(image, payload or bytes(size), offset)
        server.sendall(header + payload)


def copy(source, target):
    subprocess.run(["cp", "--sparse=always", source, target], check=True)


def relay_monitor(supervisor, qemu, ram, folder):
    replies = qemu.makefile("rb")
    answered = threading.Semaphore(0)

    def forward():
        for line in replies:
            message = json.loads(line)
            if message.get("id") != "tap":
                supervisor.sendall(line)
            if "return" in message or "error" in message:
                answered.release()

    def call(command):
        qemu.sendall(json.dumps(command).encode())
        answered.acquire()

    def dump(address, size, path, offset):
        """Through a pipe, so that zeros become holes."""
        sparse = ["dd", f"of={path}", f"seek={offset}", "oflag=seek_bytes", "bs=64K", "conv=sparse", "status=none"]
        with subprocess.Popen(sparse, stdin=subprocess.PIPE) as writer:
            pipe = f"/proc/{writer.pid}/fd/0"
            call({"execute": "pmemsave", "arguments": {"val": address, "size": size, "filename": pipe}, "id": "tap"})

    in_background(forward)
    size = os.path.getsize(ram)
    low = size if size < 3.5 * GIB else 3 * GIB
    pending, cut = "", 0
    while data := supervisor.recv(1 << 16):
        pending += data.decode()
        while pending:
            command, end = json.JSONDecoder().raw_decode(pending)
            pending = pending[end:]
            name = command["execute"]
            if name == "x-query-virtio-queue-status" and os.environ.get("TAP_DISCARD") == str(cut):
                subprocess.run(["fallocate", "-p", "-o", str(16 * MIB), "-l", str(MIB), ram], check=True)
            if name in ("x-query-virtio-queue-status", "cont") and "TAP_SPOIL" in os.environ:
                with open(ram, "r+b") as memory:
                    memory.seek(KERNEL_SPARE)
                    memory.write(b"!" if name != "cont" and os.environ["TAP_SPOIL"] == str(cut) else b"\0")
            if name == "xen-save-devices-state":
                if "TAP_DISK" in os.environ and cut >= int(os.environ.get("TAP_FROM", 0)):
                    dump(0, low, f"{folder}/ram.{cut}", 0)
                    dump(4 * GIB, size - low, f"{folder}/ram.{cut}", low)
                    copy(f"{folder}/disk", f"{folder}/disk.{cut}")
                cut += 1
            call(command)


def main():
    args = [os.environ["TAP_QEMU"], *sys.argv[1:]]
    if "-incoming" in args or not any("id=qmp" in arg for arg in args):
        os.execvp(args[0], args)
    folder = os.environ["TAP_DIR"]
    supervisor, monitor, their_monitor = intercept(args, r"id=qmp,fd=(\d+)")
    server, disk, their_disk = intercept(args, r"server\.str=(\d+)")
    ram = re.search(r"mem-path=/proc/self/fd/(\d+)", " ".join(args))[1]
    if os.fork():
        supervisor.close()
        server.close()
        os.execvp(args[0], args)
    their_monitor.close()
    their_disk.close()
    os.close(100)
    copy(os.environ.get("TAP_DISK", "/dev/null"), f"{folder}/disk")
    image = os.open(f"{folder}/disk", os.O_WRONLY)
    in_background(lambda: pump(server, disk))
    in_background(lambda: mirror_disk(disk, server, image))
    relay_monitor(supervisor, monitor, f"/proc/{os.getpid()}/fd/{ram}", folder)
    os._exit(0)


if __name__ == "__main__":
    main()
