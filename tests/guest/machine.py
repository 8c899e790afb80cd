"""A virtual machine under qemu's software emulation, which takes commands over a serial port."""

import contextlib
import socket
import subprocess
from pathlib import Path

from tests.guest import disk, kernel

QEMU = "qemu-system-x86_64"
_PATIENCE_SECONDS = 600
_KERNEL_OPTIONS = (
    "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests audit=0 apparmor=0 "
    "init_on_alloc=0 no_timer_check nowatchdog tsc=reliable systemd.unit=multi-user.target "
    "systemd.show_status=0 systemd.journald.forward_to_console=1 "
    # With the same addresses in each process, qemu translates each library only once.
    "norandmaps nokaslr"
)


class Guest:
    """It boots from a copy of the tree `root`, and has two CPUs that share one of this machine."""

    def __init__(self, directory: Path, root: Path) -> None:
        self._console = directory / "console"
        kernel.write_kernel(directory / "kernel")
        kernel.write_initramfs(directory / "initramfs")
        disk.write_image(root, directory / "disk")
        self._port, theirs = socket.socketpair()
        self._port.settimeout(_PATIENCE_SECONDS)
        options = {
            "-accel": "tcg,thread=single",
            "-smp": "2",
            "-m": "1536",
            "-nic": "none",
            "-display": "none",
            "-kernel": "kernel",
            "-initrd": "initramfs",
            "-append": _KERNEL_OPTIONS,
            "-drive": "file=disk,format=raw,if=virtio,cache=unsafe",
            "-fsdev": "local,id=usr,path=/usr,security_model=none,readonly=on,multidevs=remap",
            "-device": "virtio-9p-pci,fsdev=usr,mount_tag=usr",
            "-chardev": f"socket,id=commands,fd={theirs.fileno()}",
        }
        command = [QEMU, "-nodefaults", *(word for pair in options.items() for word in pair)]
        command += ["-serial", "file:console", "-serial", "chardev:commands"]
        with theirs:
            self._qemu = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                cwd=directory,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

    def wait_for_boot(self) -> None:
        while not self._read().endswith("ready"):
            pass

    def run(self, script: str) -> str:
        """Run a bash script as root, outside any login, and return its output."""
        self._send(script)
        output, status = self._read(), self._read()
        assert status == "0", f"{script}\nended with status {status}:\n{output}"
        return output

    def wait_until(self, condition: str) -> None:
        self.run(f"until {condition}; do sleep 0.5; done")

    def reboot(self) -> None:
        self._send("systemctl reboot")
        self.wait_for_boot()

    def console(self) -> str:
        return self._console.read_text(errors="replace")[-20_000:]

    def switch_off(self) -> None:
        self._qemu.kill()
        self._qemu.wait()
        self._port.close()

    def _send(self, script: str) -> None:
        escaped = "".join(f"\\x{byte:02x}" for byte in script.encode())
        self._port.sendall(f"$'{escaped}'\n".encode())

    def _read(self) -> str:
        data = b""
        with contextlib.suppress(OSError):
            while byte := self._port.recv(1):
                if byte == b"\0":
                    return data.decode(errors="replace")
                data += byte
        self.switch_off()  # Otherwise each later command would wait just as long.
        raise AssertionError(f"The guest does not answer. Its console:\n{self.console()}")
