"""The site's scripts, which run like jobs and beside them."""

from ccs.engine.events import AttemptId, Decisions, DeployScript
from ccs.managers.planning.orders import orders_for
from ccs.rpc.internal import work_pb2 as pb
from tests.agent.rig import until


def order_chore(rig, id, text, limit=60):
    script = rig.work / f"chore-{id}.sh"
    script.write_text(text)
    chore = DeployScript(AttemptId(id, 1, "setup n1/a.b"), "n1", "image", str(script), limit)
    (order,) = orders_for(Decisions(deploy_scripts=[chore]), None).starts
    rig.apply(starts=[order])
    return order


def log(rig):
    file = rig.home.log("deploy-n1")
    return file.read_text() if file.exists() else ""


def test_a_chore_is_not_its_job_and_runs_once_through_restarts(rig):
    job = rig.start("sleep 600")
    id = job.attempt.id
    script = "echo $CCS_NODE $CCS_DEPLOYMENT $CCS_JOB_ID; until [ -e go ]; do sleep 0.02; done"
    chore = order_chore(rig, id, f"{script}; exit 3")
    until(lambda: "image" in log(rig))
    rig.kill_agent()
    rig.restart_fleet()
    rig.resync(starts=[job, chore])
    rig.start_agent()
    until(rig.attached)
    (rig.work / "go").touch()

    assert (rig.finish(chore).attempt, rig.finish(chore).exit_code) == (chore.attempt, 3)
    assert log(rig).splitlines()[1:] == [f"n1 image {id}"]
    rig.apply(forgets=[chore.attempt])
    until(lambda: [path.name for path in rig.attempts.iterdir()] == [f"{id}.1"])


def test_a_chore_is_killed_at_its_limit(rig):
    finish = rig.finish(order_chore(rig, 100, "trap '' TERM; sleep 600", limit=1))
    assert (finish.outcome, finish.exit_code) == (pb.OUTCOME_TIMED_OUT, 137)
