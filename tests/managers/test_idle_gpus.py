"""The idle GPUs of a job's parts, as one."""

from ccs.managers.machine.agent_link import AgentLink
from ccs.managers.machine.idle_gpus import IdleGpus
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.internal.agent_pb2 import Hello

JOB = pb.Attempt(id=7, number=1)


def test_a_repeat_is_news_only_once_each_of_the_jobs_agents_has_confirmed_it():
    first, second = (AgentLink(Hello(nodes=[node], running=[JOB])) for node in ("n1", "n2"))
    stranger, idle = AgentLink(Hello(nodes=["n3"])), IdleGpus(lambda: None)

    def report(link, gpus):
        idle.on_report(link, [pb.Idle(attempt=JOB, gpus=gpus)])
        return [it.gpus for it in idle.take_news()]

    assert [report(first, 2), report(second, 1), report(stranger, 1)] == [[2], [3], []]
    assert [report(first, 2), report(first, 2), report(second, 1)] == [[], [], [3]]
    idle.drop(second, second.running)
    assert report(first, 2) == [2]
