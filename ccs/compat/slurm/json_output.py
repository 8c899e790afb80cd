"""`--json` of squeue, sacct and sinfo, with the keys of Slurm 22.05's OpenAPI v0.0.38."""

import json
import signal
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import TypeAlias

from ccs.client.results import Node
from ccs.compat.slurm.job_fields import NOTICES, NULL, Job, tres
from ccs.compat.slurm.sinfo_fields import gres, gres_used, state_and_flags
from ccs.model.hosts import fold_hosts
from ccs.parsing.slurm.getopt import VERSION

Object: TypeAlias = dict[str, object]

_MIB = 1024 * 1024
_TRES_IDS = {"cpu": 1, "mem": 2, "node": 4, "gres/gpu": 1001}


def _not_set(value: object, keys: str) -> Object:
    return dict.fromkeys(keys.split(), value)


_NOT_SET_OF_JOBS = {
    **_not_set(
        "",
        """admin_comment batch_features burst_buffer burst_buffer_state cluster_features
        cpus_per_tres federation_origin federation_siblings_active federation_siblings_viable
        het_job_id_set mcs_label memory_per_tres prefer state_description tres_bind tres_freq
        tres_per_job tres_per_socket tres_per_task""",
    ),
    **_not_set(
        0,
        """association_id delay_boot derived_exit_code het_job_id het_job_offset
        last_sched_evaluation max_cpus minimum_tmp_disk_per_node pre_sus_time preempt_time
        resize_time sockets_per_board suspend_time tasks_per_board""",
    ),
    **_not_set(
        None,
        """billable_tres core_spec cores_per_socket cpu_frequency_governor cpu_frequency_maximum
        cpu_frequency_minimum nice profile sockets_per_node tasks_per_core tasks_per_socket
        thread_spec threads_per_core""",
    ),
    **_not_set(False, "contiguous reboot"),
    **_not_set((), "flags gres_detail show_flags"),
}
_NOT_SET_OF_NODES = {
    **_not_set(
        "", "architecture burstbuffer_network_address comment extra mcs_label operating_system"
    ),
    **_not_set(
        0, "boot_time cpu_binding last_busy port reason_changed_at slurmd_start_time temporary_disk"
    ),
    **_not_set(None, "cpu_load free_memory owner reason_set_by_user tres_weighted"),
    **_not_set(1, "boards cores threads weight"),
    "gres_drained": "N/A",
    "next_state_after_reboot": "invalid",
    "next_state_after_reboot_flags": (),
}


def show(key: str, objects: Iterable[Object]) -> None:
    major, minor, micro = map(int, VERSION.split("."))
    meta = {
        "plugin": {"type": "openapi/v0.0.38", "name": "Slurm OpenAPI v0.0.38"},
        "Slurm": {"version": {"major": major, "minor": minor, "micro": micro}, "release": VERSION},
    }
    print(json.dumps({"meta": meta, "errors": [], key: list(objects)}, indent=2))


def queued_job(job: Job) -> Object:
    record, (uid, gid, group), (stdin, stdout, stderr) = job.record, job.owner, job.files
    is_folded, per_cpu = len(job.indices) > 1, record.memory_per_cpu_mib
    placed = {
        "nodes": job.nodes,
        "allocated_cpus": record.cpus,
        "allocated_hosts": record.node_count,
        "allocated_nodes": [{"nodename": name} for name in record.nodes],
    }
    return {
        "job_id": job.queue_id,
        "name": record.name,
        "job_state": job.state,
        "state_reason": job.reason,
        "array_job_id": record.array_id or 0,
        "array_task_id": None if is_folded else record.array_index,
        "array_task_string": job.index if is_folded else "",
        "array_max_tasks": _at_once(job),
        "user_name": record.user,
        "user_id": uid,
        "group_name": group,
        "group_id": gid,
        "account": record.account or "",
        "cluster": job.lookups.cluster,
        "partition": record.partition,
        "qos": job.label("qos", ""),
        "wckey": job.label("wckey", ""),
        "comment": job.label("comment", ""),
        "system_comment": job.label(NOTICES, ""),
        "priority": record.priority,
        "dependency": job.dependency.removesuffix(NULL),
        "resv_name": str(record.inside or ""),
        "submit_time": _unix(record.submitted),
        "eligible_time": _unix(job.eligible),
        "accrue_time": _unix(job.eligible),
        "start_time": _unix(job.start),
        "end_time": _unix(job.end),
        "deadline": _unix(record.deadline),
        "time_limit": job.time_limit_minutes,
        "time_minimum": job.shortest_time // timedelta(minutes=1),
        "nodes": job.nodes,
        "batch_host": job.batch_host if job.nodes else "",
        **({"job_resources": placed} if job.nodes else {}),
        "required_nodes": fold_hosts(record.on),
        "excluded_nodes": fold_hosts(record.exclude),
        "features": job.features,
        "node_count": record.node_count,
        "max_nodes": job.most_nodes if job.most_nodes > record.node_count else 0,
        "cpus": record.cpus,
        "cpus_per_task": record.cpus_per_task,
        "minimum_cpus_per_node": record.cpus_per_task or 1,
        "tasks": job.tasks,
        "tasks_per_node": record.tasks_per_node or 0,
        "memory_per_cpu": per_cpu,
        "memory_per_node": None if per_cpu else record.memory_mib // record.node_count,
        "shared": "none" if record.exclusive else None,
        "licenses": job.licences.removesuffix(NULL),
        "tres_per_node": job.gres.removesuffix("N/A"),
        "tres_req_str": job.tres,
        "tres_alloc_str": job.tres if job.started else "",
        "batch_flag": not record.interactive,
        "requeue": record.requeue > 0,
        "restart_cnt": job.restarts,
        "exit_code": job.wait_status,
        "command": job.command.removesuffix(NULL),
        "container": job.story.image or "",
        "current_working_directory": str(job.story.directory or ""),
        "standard_input": stdin,
        "standard_output": stdout,
        "standard_error": stderr,
        **_NOT_SET_OF_JOBS,
    }


def accounted_job(job: Job, with_steps: bool) -> Object:
    record, is_folded = job.record, len(job.indices) > 1
    return {
        "job_id": job.raw_id,
        "name": record.name,
        "state": {"current": job.state, "reason": job.reason},
        "exit_code": _ending(job),
        "derived_exit_code": _ending(job),
        "array": {
            "job_id": record.array_id or 0,
            "task_id": None if is_folded else record.array_index,
            "task": job.index if is_folded else None,
            "limits": {"max": {"running": {"tasks": _at_once(job)}}},
        },
        "user": record.user,
        "group": job.owner[2],
        "account": record.account,
        "cluster": job.lookups.cluster,
        "partition": record.partition,
        "association": {
            "account": record.account,
            "cluster": job.lookups.cluster,
            "partition": None,
            "user": record.user,
        },
        "qos": job.label("qos", ""),
        "wckey": {"wckey": job.label("wckey", ""), "flags": []},
        "comment": {
            "job": record.labels.get("comment"),
            "system": record.labels.get(NOTICES),
            "administrator": None,
        },
        "priority": record.priority,
        "reservation": {"id": record.inside or 0, "name": 0},
        "time": {
            **_times(job),
            "submission": _unix(record.submitted),
            "eligible": _unix(job.eligible),
            "limit": job.time_limit_minutes,
        },
        "nodes": job.nodes or "None assigned",
        "allocation_nodes": record.node_count if job.started else 0,
        "constraints": job.features,
        "required": {"CPUs": record.cpus, "memory": record.memory_mib // record.node_count},
        "tres": {"requested": _size(job), "allocated": _size(job) if job.started else []},
        "container": job.story.image,
        "working_directory": str(job.story.directory or ""),
        "steps": [_batch_step(job)] if with_steps and job.started else [],
        "flags": [],
        "het": {"job_id": 0, "job_offset": None},
        "kill_request_user": None,
        "mcs": {"label": ""},
    }


def node(node: Node) -> Object:
    state, flags = state_and_flags(node)
    used = tres(node.cpus_used, node.memory_used_mib, node.gpus_used)
    return {
        "name": node.name,
        "hostname": node.name,
        "address": node.address or node.name,
        "state": state,
        "state_flags": flags,
        "reason": node.reason or "",
        "partitions": [node.partition, *node.also_in],
        "cpus": node.cpus,
        "sockets": node.cpus,
        "alloc_cpus": node.cpus_used,
        "idle_cpus": node.cpus - node.cpus_used,
        "real_memory": node.memory_mib,
        "alloc_memory": node.memory_used_mib,
        "features": ",".join(node.features),
        "active_features": ",".join(node.features),
        "gres": gres(node).removesuffix(NULL),
        "gres_used": gres_used(node).removesuffix(NULL),
        "tres": tres(node.cpus, node.memory_mib, len(node.gpus)),
        "tres_used": used if node.cpus_used else None,
        "slurmd_version": VERSION,
        **_NOT_SET_OF_NODES,
    }


def _batch_step(job: Job) -> Object:
    """Like sacct's `.batch` row, this has the whole job's use, with a task for each node."""
    record = job.record
    peak = _tres_list({"mem": (record.peak_memory_mib or 0) * _MIB})
    return {
        "step": {"job_id": job.raw_id, "id": "batch", "name": "batch"},
        "state": job.state,
        "exit_code": _ending(job),
        "time": _times(job),
        "nodes": {"count": record.node_count, "range": job.nodes},
        "tasks": {"count": record.node_count},
        "tres": {"allocated": _size(job), "requested": {"max": peak}},
    }


def _times(job: Job) -> Object:
    seconds, rest = divmod(job.record.cpu_time or timedelta(), timedelta(seconds=1))
    return {
        "start": _unix(job.started),
        "end": _unix(job.ended),
        "elapsed": int(job.elapsed.total_seconds()),
        "suspended": 0,
        "total": {"seconds": seconds, "microseconds": rest.microseconds},
        **_not_set({"seconds": 0, "microseconds": 0}, "user system"),
    }


def _ending(job: Job) -> Object:
    status, number = job.ending
    if not number:
        return {"status": "ERROR" if status else "SUCCESS", "return_code": status}
    name = signal.strsignal(number) if number in signal.valid_signals() else None
    signalled = {"signal_id": number, "name": name}
    return {"status": "SIGNALED", "return_code": None, "signal": signalled}


def _size(job: Job) -> list[Object]:
    record = job.record
    counts = record.cpus, record.memory_mib, record.node_count, record.gpus
    return _tres_list(dict(zip(_TRES_IDS, counts, strict=True)))


def _tres_list(counts: dict[str, int]) -> list[Object]:
    parts = ((*key.partition("/"), _TRES_IDS[key], count) for key, count in counts.items() if count)
    return [
        {"type": kind, "name": name or None, "id": id, "count": count}
        for kind, _, name, id, count in parts
    ]


def _at_once(job: Job) -> int:
    limit = job.label("at-once")
    return int(limit) if limit.isdecimal() else 0


def _unix(instant: datetime | None) -> int:
    return int(instant.timestamp()) if instant else 0
