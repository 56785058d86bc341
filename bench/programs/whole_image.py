"""The baseline of the cluster benchmark: a whole memory image over plain TCP.

whole_image.py serve ADDRESS FILE CLIENTS   prints its port, and sends the file to that many clients at once
whole_image.py fetch ADDRESS PORT           prints the seconds that it took
"""

import socket
import sys
import threading
import time
from pathlib import Path


def send(connection: socket.socket, image: Path) -> None:
    with connection, image.open("rb") as file:
        connection.sendfile(file)


if sys.argv[1] == "serve":
    with socket.create_server((sys.argv[2], 0)) as server:
        print(server.getsockname()[1], flush=True)
        for _ in range(int(sys.argv[4])):
            threading.Thread(target=send, args=(server.accept()[0], Path(sys.argv[3]))).start()
else:
    start, buffer = time.monotonic(), bytearray(1 << 20)
    with socket.create_connection((sys.argv[2], int(sys.argv[3]))) as client:
        while client.recv_into(buffer):
            pass
    print(time.monotonic() - start)
