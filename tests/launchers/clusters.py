"""The same demands on each real cluster. Its scripts must run inside the cluster's namespace."""

import json
import sys
from dataclasses import asdict
from functools import partial

from ccs import launchers
from ccs.launchers import Order
from tests.harness import CCS, wait_for


def run_script(cluster, name, script, /, **request):
    path = launchers.find(name).file(script)
    text = json.dumps({"options": {"cpus": "2"}, **request})
    env = {"CCS_PYTHON": sys.executable, "SQUEUE_NAMES": "other", "SCANCEL_NAME": "other"}
    return json.loads(cluster.run(path, input=text, env=env).stdout)


def start_open_ended(cluster, name, options=None, **more):
    """Returns the job's id."""
    output = str(cluster.workdir / "open.log")
    order = Order("open", ["sleep", "600"], "/", output, 60, 3600, open_ended=True, **more)
    request = asdict(order) | ({"options": options} if options else {})
    return run_script(cluster, name, "start", **request)["id"]


def check_contract(cluster, name, node, while_running=lambda id: None):
    call = partial(run_script, cluster, name)

    def state(id):
        return call("status", ids=[id])["jobs"].get(id, {"state": "ended"})["state"]

    script = 'echo "$1" $SECRET $CCS_NODE $CCS_CPUS $((CCS_TIME_LIMIT > 60)) $PWD; sleep 600'
    order = Order(
        name="1 odd: name",
        command=["sh", "-c", script, "sh", "a 'b' $(c)\n#SBATCH -x\n#$ -x"],
        directory=str(cluster.workdir),
        output=str(cluster.workdir / "a 100%j.log"),
        seconds=60,
        most_seconds=600,
        most_cpus=8,
        environment={"SECRET": "s3cret"},
    )
    id = call("start", **asdict(order))["id"]
    wait_for(lambda: state(id) == "running", 90)
    said = wait_for(lambda: call("log", id=id, output=order.output)["text"], 90)
    assert said == f"{order.command[-1]} s3cret {node} 2 1 {cluster.workdir}\n"
    while_running(id)
    call("terminate", ids=[id])
    wait_for(lambda: state(id) == "ended", 90)
    call("terminate", ids=[id, "999"])


def farm_on(cluster, island, *launchers, script="echo {item}"):
    """Returns the campaign's id."""
    options = [word for launcher in launchers for word in ("--launcher", launcher)]
    line = [CCS, "map", "--json", "--range", "1-12", *options, "--", "sh", "-c", script]
    return json.loads(cluster.run(*line, env=island.env | cluster.env).stdout)["id"]
