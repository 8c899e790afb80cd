"""The blocks of keys and values that `scontrol show` prints."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import ccs
from ccs.client.results import Node
from ccs.compat.slurm.job_fields import MIN_JOB_AGE, NOTICES, NULL, Job, tres
from ccs.compat.slurm.job_filters import folded, in_queue
from ccs.compat.slurm.sinfo_fields import gres, is_unlimited, members, oversubscribe, state
from ccs.model.hosts import expand_hosts, fold_hosts
from ccs.model.limits import MAX_ARRAY_SIZE
from ccs.model.states import State
from ccs.model.terms import Kind
from ccs.parsing.slurm.getopt import VERSION
from ccs.parsing.slurm.notation import format_duration, format_instant

Block: TypeAlias = list[dict[str, object]]

_NODE_STATES = {"drained": "IDLE+DRAIN", "draining": "MIXED+DRAIN"}


def config(client: "ccs.Client") -> dict[str, object]:
    island = client.island()
    return {
        "ClusterName": island.name,
        "KillWait": f"{island.kill_grace.total_seconds():.0f} sec",
        "MaxArraySize": MAX_ARRAY_SIZE,
        "MinJobAge": f"{MIN_JOB_AGE.total_seconds():.0f} sec",
        "SchedulerType": f"ccs/{island.policy}",
        "SLURM_VERSION": VERSION,
    }


def _jobs(client: "ccs.Client", id: str | None) -> Iterator[Block]:
    return map(_job, folded(in_queue(client, [id] if id else [], {})))


def _job(job: Job) -> Block:
    record, (uid, gid, group) = job.record, job.owner
    array = {"ArrayJobId": record.array_id, "ArrayTaskId": job.index} if record.array_id else {}
    start, end = (format_instant(instant, "Unknown") for instant in (job.start, job.end))
    notices: dict[str, object] = {"SystemComment": job.label(NOTICES)}
    stdin, stdout, stderr = job.files
    latest: dict[str, object] = {"LatestStartTime": format_instant(record.latest_start, "None")}
    return [
        {"JobId": job.queue_id, **array, "JobName": record.name},
        {"UserId": f"{record.user}({uid})", "GroupId": f"{group}({gid})"},
        {"Priority": record.priority, "Account": record.account or NULL, "QOS": job.label("qos")},
        {"JobState": job.state, "Reason": job.reason, "Dependency": job.dependency},
        {
            "Requeue": int(record.requeue > 0),
            "Restarts": job.restarts,
            "BatchFlag": int(not record.interactive),
            "ExitCode": job.exit_code,
        },
        {
            "RunTime": format_duration(job.elapsed, full=True),
            "TimeLimit": format_duration(record.time_limit, full=True),
        },
        {"SubmitTime": format_instant(record.submitted)},
        {"StartTime": start, "EndTime": end, "Deadline": format_instant(record.deadline)},
        *([latest] if job.is_pending else []),
        {"Partition": record.partition, "Reservation": record.inside or NULL},
        {
            "ReqNodeList": fold_hosts(record.on) or NULL,
            "ExcNodeList": fold_hosts(record.exclude) or NULL,
        },
        {"NodeList": job.nodes or NULL},
        {"SchedNodeList": job.planned_nodes} if job.is_pending else {"BatchHost": job.batch_host},
        {"NumNodes": record.node_count, "NumCPUs": record.cpus, "NumTasks": job.tasks},
        {"CPUs/Task": record.cpus_per_task or 1, "MinMemoryNode": job.memory_per_node},
        {"TRES": job.tres},
        {"Features": job.features or NULL, "Licenses": job.licences},
        {"Command": job.command},
        {"WorkDir": job.story.directory or NULL},
        {"Comment": job.label("comment")},
        *([notices] if NOTICES in record.labels else []),
        {"StdErr": stderr or NULL},
        {"StdIn": stdin or NULL},
        {"StdOut": stdout or NULL},
    ]


def _total(nodes: Sequence[Node], count: int = 0) -> str:
    cpus, memory = sum(node.cpus for node in nodes), sum(node.memory_mib for node in nodes)
    return tres(cpus, memory, sum(len(node.gpus) for node in nodes), count) or NULL


def _partitions(client: "ccs.Client", name: str | None) -> Iterator[Block]:
    all_nodes = client.nodes()
    for place, partition in enumerate(client.island().partitions):
        nodes, most = members(partition, all_nodes), partition.max_time
        if name in (None, partition.name):
            limit = "UNLIMITED" if is_unlimited(most) else format_duration(most, full=True)
            yield [
                {"PartitionName": partition.name},
                {"Default": "NO" if place else "YES"},
                {"DefaultTime": format_duration(partition.default_time, full=True)},
                {"MaxNodes": "UNLIMITED", "MaxTime": limit},
                {"Nodes": fold_hosts(node.name for node in nodes) or NULL},
                {"PriorityTier": partition.priority + 1, "OverSubscribe": oversubscribe(partition)},
                {"State": "UP", "TotalCPUs": sum(n.cpus for n in nodes), "TotalNodes": len(nodes)},
                {"DefMemPerCPU": min((n.memory_mib // n.cpus for n in nodes), default=0)},
                {"TRES": _total(nodes, len(nodes))},
            ]


def _nodes(client: "ccs.Client", names: str | None) -> Iterator[Block]:
    wanted = set(expand_hosts(names)) if names else None
    for node in client.nodes():
        if wanted is None or node.name in wanted:
            used = tres(node.cpus_used, node.memory_used_mib, node.gpus_used)
            yield [
                {"NodeName": node.name},
                {"CPUAlloc": node.cpus_used, "CPUTot": node.cpus},
                {"AvailableFeatures": ",".join(node.features) or NULL},
                {"Gres": gres(node)},
                {"NodeAddr": node.address or node.name, "NodeHostName": node.name},
                {"RealMemory": node.memory_mib, "AllocMem": node.memory_used_mib},
                {"State": _NODE_STATES.get(state(node), state(node).upper())},
                {"Partitions": ",".join([node.partition, *node.also_in])},
                {"CfgTRES": _total([node])},
                {"AllocTRES": used if node.cpus_used else ""},
                {"Reason": node.reason or NULL},
            ]


def _reservations(client: "ccs.Client", name: str | None) -> Iterator[Block]:
    for record in client.list():
        if record.kind is Kind.RESERVATION and name in (None, record.name, record.ref):
            yield [
                {
                    "ReservationName": record.name or record.ref,
                    "StartTime": format_instant(record.start, "Unknown"),
                    "EndTime": format_instant(record.end, "Unknown"),
                    "Duration": format_duration(record.time_limit, full=True),
                },
                {"Nodes": fold_hosts(record.nodes) or NULL, "NodeCnt": record.node_count},
                {"PartitionName": record.partition, "Flags": "MAINT" * record.maintenance or NULL},
                {"TRES": tres(record.cpus, record.memory_mib, record.gpus)},
                {
                    "Users": ",".join([record.user, *record.users]),
                    "Accounts": ",".join(record.accounts) or NULL,
                    "State": "ACTIVE" if record.state is State.RUNNING else "INACTIVE",
                },
            ]


KINDS: dict[str, Callable[["ccs.Client", str | None], Iterator[Block]]] = {
    "jobs": _jobs,
    "nodes": _nodes,
    "partitions": _partitions,
    "reservations": _reservations,
}
