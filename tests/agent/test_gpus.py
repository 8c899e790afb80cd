"""An agent's GPUs, through the real `pynvml` over a stand-in for the driver."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from ccs.agent.node.hardware import Hardware, divide, in_earlier_places
from ccs.config.gpus import Device, GpuLost, Vendor, amd
from ccs.config.topology import layout_of
from ccs.model.layout import Layout
from ccs.model.machine import Gpu, Node
from tests.gpus.driver import GPU_IS_LOST, NO_PERMISSION, Driver

A100 = Gpu("a100-sxm4-40gb", 40960)
GIB = 2**30


@pytest.fixture
def driver(tmp_path):
    return Driver(tmp_path / "driver")


def ask(driver, expression, **environment):
    program = (
        "import json; from ccs.config.gpus import *; from ccs.agent.node.gpus import unusable;"
        f"gpus = detect_gpus(); print(json.dumps({expression}))"
    )
    environment = os.environ | driver.environment | environment
    return json.loads(subprocess.check_output([sys.executable, "-c", program], env=environment))


FOUND = "[(it.index, it.uuid, *it.gpu) for it in gpus]"


def test_a_lost_gpu_keeps_its_number_and_a_forbidden_one_has_none(driver):
    driver.set(0, error=NO_PERMISSION)
    driver.set(2, error=GPU_IS_LOST)
    assert ask(driver, f"[{FOUND}, unusable(gpus, ())]") == [
        [[0, "GPU-fake-2", *A100], [1, "", *A100], [2, "GPU-fake-4", *A100]],
        {"1": "is lost"},
    ]


def test_mig_instances_stand_in_for_their_gpu(driver):
    driver.split(1, 2)
    assert ask(driver, FOUND, CUDA_VISIBLE_DEVICES="1,2") == [
        [1, "MIG-fake-200", "mig-1g-5gb", 4864],
        [1, "MIG-fake-201", "mig-1g-5gb", 4864],
        [2, "GPU-fake-3", *A100],
    ]


def test_only_a_process_that_computes_outside_all_jobs_takes_a_gpu(rig, driver):
    (job,), stranger, unseen = rig.pids(rig.start("echo $$; sleep 600"), 1), os.getpid(), 2**22 + 1
    driver.compute(0, {job: 900, stranger: 200}, drawing=[stranger])
    driver.compute(1, {job: 900, stranger: 200})
    driver.compute(2, {unseen: 900})
    driver.compute(3, {unseen: 900})
    assert ask(driver, "unusable(gpus, ())")["0"].startswith("is in use outside this plan")
    causes = ask(driver, "unusable(gpus, {0, 1, 3})")
    assert causes.pop("1").startswith(f"is in use outside ccs, by process {stranger} of ")
    assert causes == {"2": f"is in use outside ccs, by process {unseen}"}


def test_a_declared_gpu_that_the_driver_does_not_find_is_lost():
    found = Device(A100, Vendor.NVIDIA, 0, "GPU-a")
    node = Node("n1", "main", 1, 1, (Gpu("t4", 1), A100))
    assert divide([node], [0], [found])["n1"].gpus == (
        Device(Gpu("t4", 1), Vendor.NVIDIA, 0),
        found,
    )


def host(vendor, **fields):
    gpus = (Device(A100, vendor, index, f"GPU-{index}", file=100 + index) for index in range(4))
    return Hardware((), tuple(gpus), **fields)


def test_jobs_get_indices_which_count_from_0_where_the_others_are_denied():
    told = {
        "CCS_GPU_INDICES": "1,3",
        "CCS_GPU_UUIDS": "GPU-1,GPU-3",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        **dict.fromkeys(("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")),
    }
    assert host(Vendor.NVIDIA).gpu_variables([1, 3]) == told | {"CUDA_VISIBLE_DEVICES": "1,3"}
    confined = host(Vendor.NVIDIA, gpu_files=frozenset(range(100, 105)))
    assert confined.gpu_variables([1, 3]) == told | {"CUDA_VISIBLE_DEVICES": "0,1"}
    assert confined.denied_to([1, 3]) == [100, 102, 104]
    mig = replace(confined, gpus=(replace(confined.gpus[2], uuid="MIG-a"),))
    assert mig.gpu_variables([0])["CUDA_VISIBLE_DEVICES"] == "MIG-a"


def test_hip_counts_among_the_gpus_that_rocr_leaves():
    told = host(Vendor.AMD).gpu_variables([1, 3])
    assert told["ROCR_VISIBLE_DEVICES"] == "1,3"
    assert told["HIP_VISIBLE_DEVICES"] == told["CUDA_VISIBLE_DEVICES"] == "0,1"
    assert host(Vendor.AMD).gpu_variables([])["ROCR_VISIBLE_DEVICES"] == ""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def test_amds_gpus_are_read_from_the_kernels_files(tmp_path):
    nodes = "sys/class/kfd/kfd/topology/nodes"
    write(tmp_path, {f"{nodes}/0/properties": "cpu_cores_count 64\nsimd_count 0"})
    cards = {
        2: (GIB // 2, 100306, ""),
        9: (64 * GIB, 90010, "AMD Instinct MI210"),
        10: (24 * GIB, 110000, ""),
    }
    for node, (memory, version, name) in cards.items():
        card = f"sys/class/drm/renderD{128 + node}/device"
        properties = f"simd_count 8\ngfx_target_version {version}\ndrm_render_minor {128 + node}"
        write(tmp_path, {
            f"{nodes}/{node}/properties": properties, f"{nodes}/{node}/gpu_id": 700 + node,
            f"dev/dri/renderD{128 + node}": "", f"{card}/product_name": name,
            f"{card}/mem_info_vram_total": memory, f"{card}/mem_info_vram_used": GIB,
            f"{card}/numa_node": 1 if name else -1, f"{card}/gpu_busy_percent": 40,
            f"sys/class/kfd/kfd/proc/77/vram_{700 + node}": GIB if name else 0,
        })  # fmt: skip
    instinct, radeon = amd.installed(tmp_path)
    assert (instinct.index, instinct.gpu, instinct.numa) == (1, Gpu("instinct-mi210", 65536), 1)
    assert (radeon.index, radeon.gpu, radeon.numa) == (2, Gpu("gfx1100", 24576), None)
    busy, idle = amd.read(instinct, tmp_path), amd.read(radeon, tmp_path)
    assert (busy.load, busy.memory_mib, busy.processes, idle.processes) == (
        40,
        1024,
        {77: 1024},
        {},
    )
    (tmp_path / "dev/dri/renderD138").unlink()
    with pytest.raises(GpuLost):
        amd.read(radeon, tmp_path)


@pytest.mark.parametrize(
    ("siblings", "cores"),
    [(("0,2", "1,3") * 2, (0, 1, 0, 1)), (("0-1", "0-1", "2-3", "2-3"), (0, 0, 2, 2))],
)
def test_the_layout_is_read_from_sysfs(tmp_path, siblings, cores):
    for cpu, text in enumerate(siblings):
        own = f"devices/system/cpu/cpu{cpu}"
        write(
            tmp_path,
            {f"{own}/topology/thread_siblings_list": text, f"{own}/node{cores[cpu]}/x": ""},
        )
    assert layout_of(range(4), [1, None], tmp_path) == Layout(cores, cores, (1, -1))


def test_a_gpu_that_is_added_under_a_job_does_not_take_the_place_of_the_jobs(tmp_path):
    first, second = (Device(A100, Vendor.NVIDIA, index, f"GPU-{index}") for index in (0, 1))
    in_earlier_places((second,), tmp_path)
    (job := tmp_path / "attempts/1.1").mkdir(parents=True)
    assert in_earlier_places((first, second), tmp_path) == (second, first)
    assert in_earlier_places((first, second), tmp_path) == (second, first)
    job.rmdir()
    assert in_earlier_places((first, second), tmp_path) == (first, second)
