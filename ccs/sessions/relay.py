"""A task in a session's job, which joins its stdin and stdout to the app's socket.

It is sent as text and run by `python -c`, so it imports nothing of ours.
"""

import contextlib
import os
import socket
import sys
import threading


def main() -> None:
    app = socket.socket(socket.AF_UNIX)
    app.connect(sys.argv[1])

    def feed() -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, 2**16):
                app.sendall(data)
            app.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=feed, daemon=True).start()
    with contextlib.suppress(OSError):
        while data := app.recv(2**16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
