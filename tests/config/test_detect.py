import os
import subprocess
import sys

import pytest

from ccs.config.gpus import Device, Vendor, visible_gpus
from ccs.config.gpus.device import gpu_model
from ccs.model.machine import Gpu

INSTALLED = [
    Device(Gpu("a100", 81920), Vendor.NVIDIA, index, f"GPU-{name}")
    for index, name in enumerate(("aa11", "ab22", "cc33"))
]


@pytest.mark.parametrize(
    ("setting", "indices"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("-1", []),
        ("2, 0", [2, 0]),
        ("1,7,0", [1]),
        ("GPU-ab,GPU-cc33", [1, 2]),
        ("GPU-a", []),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(setting, indices):
    assert visible_gpus(INSTALLED, setting) == [INSTALLED[index] for index in indices]


def test_a_model_is_the_product_name_in_plain_words():
    assert gpu_model("NVIDIA H100 80GB HBM3") == "h100-80gb-hbm3"
    assert gpu_model("Tesla V100-SXM2-16GB") == "tesla-v100-sxm2-16gb"


def test_only_the_cpus_that_we_may_use_count():
    program = (
        f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]);"
        "from ccs.config.detect import this_machine; print(this_machine().cpus)"
    )
    assert subprocess.check_output([sys.executable, "-c", program]) == b"1\n"
