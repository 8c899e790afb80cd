"""Turns Debian's kernel, as `.ci/kernel` has unpacked it, into what qemu boots."""

import lzma
import re
import shutil
import subprocess
from pathlib import Path

UNPACKED = Path("/opt/ccs-test-kernel")
_XZ_MAGIC = b"\xfd7zXZ\0"
_MODULES = ("virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "crc32c_generic", "ext4")
_INIT = """\
#!/busybox sh
set -e
for module in {modules}; do /busybox insmod /$module.ko; done
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 -o noatime /dev/vda /new
/busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 usr /new/usr
exec /busybox switch_root /new /usr/lib/systemd/systemd
"""


def write_kernel(file: Path) -> None:
    """Decompress the kernel here, which is many times quicker than in the guest."""
    packed = next(UNPACKED.glob("boot/vmlinuz-*")).read_bytes()
    file.write_bytes(lzma.LZMADecompressor().decompress(packed[packed.index(_XZ_MAGIC) :]))


def write_initramfs(file: Path) -> None:
    """Its init mounts the guest's disk and this machine's /usr, and starts systemd."""
    tree = file.with_suffix(".tree")
    for name in ("dev", "new"):
        (tree / name).mkdir(parents=True)
    modules = _with_dependencies(_MODULES, {it.stem: it for it in UNPACKED.rglob("*.ko")})
    for module in modules:
        shutil.copy(module, tree)
    shutil.copy("/bin/busybox", tree)
    (tree / "init").write_text(_INIT.format(modules=" ".join(it.stem for it in modules)))
    (tree / "init").chmod(0o755)
    names = "\n".join(it.name for it in tree.iterdir()).encode()
    with file.open("wb") as archive:
        cpio = ["/bin/busybox", "cpio", "-o", "-H", "newc"]
        subprocess.run(cpio, input=names, stdout=archive, cwd=tree, check=True)


def _with_dependencies(names: tuple[str, ...], files: dict[str, Path]) -> list[Path]:
    """List the modules' files in an order in which they can be loaded."""
    ordered: list[Path] = []
    for name in names:
        needed = re.search(rb"\0depends=([^\0]*)", files[name].read_bytes())[1].decode()
        ordered += _with_dependencies(tuple(filter(None, needed.split(","))), files)
        ordered.append(files[name])
    return list(dict.fromkeys(ordered))
