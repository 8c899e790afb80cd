"""The ends of a job's parts, as one."""

import pytest

from ccs.managers.machine.attempt_result import sum_up
from ccs.rpc.internal import work_pb2 as pb


@pytest.mark.parametrize(
    ("other", "stopped"), [(pb.OUTCOME_TIMED_OUT, False), (pb.OUTCOME_LOST, True)]
)
def test_exiting_with_0_hides_no_stop_on_another_node(other, stopped):
    first = pb.Finish(outcome=pb.OUTCOME_EXITED, exit_code=0, ended=10, stopped=stopped)
    assert sum_up(first, [pb.Finish(outcome=other, ended=10)]).outcome == other


def test_the_gpus_of_all_nodes_count():
    first, other = (
        pb.Finish(
            exit_code=0, gpu_totals=pb.GpuTotals(measured_ms=10, busy_ms=n, peak_memory_mib=n)
        )
        for n in (2, 6)
    )
    both = pb.GpuTotals(measured_ms=20, busy_ms=8, peak_memory_mib=6)
    assert sum_up(first, [first, other, pb.Finish()]).gpu_totals == both
