"""A stand-in for NVIDIA's driver, under the real `pynvml`. Processes get it by `environment`."""

import shutil
import subprocess
from pathlib import Path

from tests.needs import need

MIB = 2**20
NO_PERMISSION, GPU_IS_LOST = 4, 15


class Driver:
    def __init__(self, path: Path, gpus=4, name="NVIDIA A100-SXM4-40GB", memory_mib=40960):
        need(shutil.which("cc"), "a C compiler")
        self.path = path
        self._write(0, count=gpus)
        for index in range(gpus):
            self.set(
                index, name=name, uuid=f"GPU-fake-{index + 1}", memory=memory_mib * MIB, load=0
            )
        source = Path(__file__).with_name("nvml.c")
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-o", path / "libnvidia-ml.so.1", source], check=True
        )
        self.environment = {"FAKE_NVML": str(path), "LD_LIBRARY_PATH": str(path)}
        self.prelude = f"export FAKE_NVML={path} LD_LIBRARY_PATH={path}"

    def set(self, index, **files):
        self._write(index + 1, **files)

    def split(self, index, instances, profile="1g.5gb", memory_mib=4864):
        self.set(index, mig=1)
        name = f"NVIDIA A100-SXM4-40GB MIG {profile}"
        for handle in range(100 * (index + 1), 100 * (index + 1) + instances):
            self._write(handle, name=name, uuid=f"MIG-fake-{handle}", memory=memory_mib * MIB)

    def compute(self, index, processes, drawing=()):
        """`processes` gives the MiB of each pid."""
        lines = {pid: f"{pid} {mib * MIB}\n" for pid, mib in processes.items()}
        self.set(
            index,
            drawing="".join(lines[pid] for pid in drawing),
            computing="".join(lines.values()),
            used=sum(processes.values()) * MIB,
        )

    def load(self, index, processes):
        """`processes` gives the load of each pid. Until this call, the GPU does not tell them."""
        lines = "".join(f"{pid} {load}\n" for pid, load in processes.items())
        self.set(index, loads=lines, load=sum(processes.values()))

    def _write(self, handle, **files):
        directory = self.path / str(handle)
        directory.mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (directory / "new").write_text(str(value))
            (directory / "new").replace(directory / name)
