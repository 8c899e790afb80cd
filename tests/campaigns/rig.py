"""The service's books on a real database, with a clock and pilots that the test moves."""

import hashlib
import itertools

from ccs.campaigns.service import changes, pilots
from ccs.campaigns.service.api import view
from ccs.campaigns.service.transactions import Transactions, list_tasks
from ccs.rpc.v1 import campaign_pb2 as pb
from ccs.rpc.v1.request_pb2 import Command


def step(name, after=(), command=("true",), **more):
    more = {"cpus": 1, "retries": 1} | more
    return pb.Step(name=name, after=after, command=[word.encode() for word in command], **more)


def items(count, place=0, **values):
    return [
        pb.TaskSpec(step=place, name=b"t%d" % number, values={"item": b"%d" % number, **values})
        for number in range(1, count + 1)
    ]


def file(url):
    return pb.File(url=url, size=1, sha256=hashlib.sha256(url).digest())


class Rig:
    def __init__(self, database):
        self.database, self.now = database, 1000.0
        self.restart()

    def restart(self):
        self.transactions = Transactions(self.database, clock=lambda: self.now)

    def start(self, steps, tasks, launchers=("",), user="alice", force=True, **settings):
        settings = {"most": 100, "lease_seconds": 60} | settings
        definition = pb.Definition(
            steps=steps,
            stores=[b"/out"],
            force=force,
            launchers=[pb.LauncherChoice(name=name) for name in launchers],
            pilots=pb.PilotSettings(command=Command(arguments=[b"python"]), **settings),
        )
        self.id = self.transactions.create(pb.CreateCampaignRequest(definition=definition), user)
        self.do(changes.add_tasks, pb.AddTasksRequest(first=1, tasks=tasks))
        self.change("RESUME")

    def do(self, work, *arguments):
        with self.transactions.open(self.id) as open_campaign:
            return work(open_campaign, *arguments)

    def change(self, action, **more):
        self.do(
            changes.change, pb.ChangeCampaignRequest(action=f"CAMPAIGN_ACTION_{action}", **more)
        )

    def drive(self, launcher=0, news=(), most_pending=1):
        request = pb.DriveRequest(launcher=launcher, news=news, most_pending=most_pending)
        return self.do(pilots.drive, request).pilots

    def wanted(self, **more):
        return [each for each in self.drive(**more) if each.state == pb.PILOT_STATE_WANTED]

    def pilot(self, node="n1", cpus=1, seconds=3600, wanted=None, **capacity):
        def hire(open_campaign):
            pilot = pb.Pilot(state=pb.PILOT_STATE_WANTED, least={"cpus": 1}, most_seconds=3600)
            open_campaign.put(pilot)
            return pilot.number

        number = wanted.number if wanted else self.do(hire)
        return FakePilot(self, number, node, pb.Capacity(cpus=cpus, **capacity), seconds)

    def pass_time(self, seconds):
        self.now += seconds
        self.do(pilots.expire)

    @property
    def campaign(self):
        return self.do(view)

    @property
    def state(self):
        return pb.CampaignState.Name(self.campaign.state).rpartition("_")[2].lower()

    def tasks(self):
        return self.do(list_tasks, pb.ListTasksRequest())


class FakePilot:
    def __init__(self, rig, number, node, capacity, seconds):
        self.rig, self.number, self.node, self.capacity = rig, number, node, capacity
        self.end, self.held, self._sequence = rig.now + seconds, {}, itertools.count(1)
        self.exchange()

    def exchange(self, **more):
        self.last = pb.ExchangeRequest(
            pilot=self.number,
            instance=7,
            sequence=next(self._sequence),
            node=self.node,
            capacity=self.capacity,
            seconds_left=self.end - self.rig.now,
            **more,
        )
        return self.repeat()

    def repeat(self):
        request = pb.ExchangeRequest.FromString(self.last.SerializeToString())
        answer = self.rig.do(pilots.exchange, request)
        self.held |= {lease.number: lease for lease in answer.leases}
        return answer

    def lease(self, cpus=None):
        """The names of the tasks that it gets."""
        idle = pb.Capacity.FromString(self.capacity.SerializeToString())
        idle.cpus = cpus or max(0, idle.cpus - len(self.held))
        return [lease.spec.name.decode() for lease in self.exchange(idle=idle).leases]

    def report(self, *numbers, ending="DONE", seconds=10, outputs=None, **attempt):
        reports = []
        for lease in map(self.held.pop, numbers or list(self.held)):
            url = b"/out/%d/%s" % (lease.spec.step, lease.spec.name)
            attempt |= {"start": self.rig.now - seconds, "end": self.rig.now}
            reports.append(
                pb.Report(
                    number=lease.number,
                    serial=lease.serial,
                    attempt=pb.Try(
                        ending=f"ENDING_{ending}", **{"command_seconds": seconds} | attempt
                    ),
                    outputs=[pb.Output(file=file(url))] if outputs is None else outputs,
                )
            )
        return self.exchange(reports=reports, full=True)
