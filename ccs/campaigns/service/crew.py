"""The lives of pilots, as they and their launchers tell of them."""

from ccs.campaigns.service import leases, reports, staffing
from ccs.campaigns.service.ledger import Ledger
from ccs.campaigns.service.outlook import troubles
from ccs.client.campaigns.service import FINAL
from ccs.model.notation import format_duration
from ccs.rpc.v1 import campaign_pb2 as pb

_TRIES_OF_A_NEW_LAUNCHER = 3
_TRIES_OF_A_PROVEN_LAUNCHER = 20
"""With the rests between them, about an hour."""
_LONGEST_REST_SECONDS = 300
_FORGET_SECONDS = 600
_MAX_UNFIT = 1_000
_MAX_UNFIT_AT_FIRST = 10
"""A misspelt program must not send a pilot to every node of a large cluster."""
_MAX_TEXT = 1_000


def exchange(ledger: Ledger, request: pb.ExchangeRequest) -> pb.ExchangeResponse:
    campaign, pilot = ledger.campaign, ledger.pilots.get(request.pilot)
    if pilot is None or pilot.state == pb.PILOT_STATE_ENDING:
        return pb.ExchangeResponse(dismissed=True)
    if pilot.state != pb.PILOT_STATE_RUNNING:
        pilot.state, pilot.instance = pb.PILOT_STATE_RUNNING, request.instance
        pilot.node, pilot.start = request.node[:200], ledger.now
        pilot.capacity.CopyFrom(pilot.least)
        pilot.capacity.MergeFrom(request.capacity)
        ledger.put(pilot)
    if request.instance != pilot.instance or request.sequence < pilot.sequence:
        return pb.ExchangeResponse(dismissed=True)
    is_repeat, pilot.sequence = request.sequence == pilot.sequence, request.sequence
    ledger.heard[pilot.number], pilot.end = ledger.now, ledger.now + request.seconds_left
    pilot.idle.CopyFrom(request.idle)
    reports.take_in(ledger, pilot, request.reports)
    answer = pb.ExchangeResponse()
    if request.leaving:
        _leave(ledger, pilot, request)
    elif request.sequence == 1:
        pilot.idle.CopyFrom(pilot.capacity)
        answer.pilot.CopyFrom(pilot)
        answer.definition.CopyFrom(ledger.flow.definition)
        answer.definition.pilots.command.ClearField("environment")
    elif is_repeat and (same := leases.leased_before(ledger, pilot)):
        answer.leases.extend(same)
    elif campaign.state == pb.CAMPAIGN_STATE_RUNNING and not request.full:
        answer.leases.extend(leases.lease(ledger, pilot, request.queued))
    if answer.leases and not _cannot_be_kept_off(ledger, pilot):
        campaign.launchers[pilot.launcher].failures = 0
        campaign.launchers[pilot.launcher].error = ""
    answer.drained = not staffing.has_work_ahead(pilot, ledger.flow, campaign, ledger.now)
    return answer


def _cannot_be_kept_off(ledger: Ledger, pilot: pb.Pilot) -> bool:
    """If its node is unfit, the next pilot may land there too. So its leases prove nothing."""
    launcher = ledger.campaign.launchers[pilot.launcher]
    some_may_be_fit = launcher.done or ledger.flow.definition.pilots.check
    most = _MAX_UNFIT if some_may_be_fit else _MAX_UNFIT_AT_FIRST
    return pilot.node in pilot.exclude or len(launcher.unfit) >= most


def _leave(ledger: Ledger, pilot: pb.Pilot, request: pb.ExchangeRequest) -> None:
    launcher = ledger.campaign.launchers[pilot.launcher]
    has_passed_by = not (pilot.leases or request.stopped) and any(
        progress.free and staffing.is_for(pilot, place, ledger.flow.steps[place])
        for place, progress in enumerate(ledger.campaign.steps)
    )
    if request.unfit and _cannot_be_kept_off(ledger, pilot):
        _note_failure(ledger, pilot, f"One started on {pilot.node}, which is unfit.")
    elif request.unfit:
        launcher.unfit[pilot.node] = request.unfit[:_MAX_TEXT]
    elif has_passed_by and ledger.campaign.state == pb.CAMPAIGN_STATE_RUNNING:
        _note_failure(ledger, pilot, f"One on {pilot.node} was too small or short for any task.")
    reports.take_back(ledger, pilot, pb.ENDING_RETURNED)
    # A background job that is evicted would come back.
    pilot.state = pb.PILOT_STATE_ENDING if request.stopped else pb.PILOT_STATE_ENDED
    ledger.put(pilot)


def drive(ledger: Ledger, request: pb.DriveRequest) -> pb.DriveResponse:
    campaign, launcher = ledger.campaign, ledger.campaign.launchers[request.launcher]
    for news in request.news:
        if (pilot := ledger.pilots.get(news.number)) and pilot.launcher == request.launcher:
            _hear(ledger, pilot, news)
    if request.error or (request.news and not launcher.failures):
        launcher.error = request.error[:_MAX_TEXT]
    _end_if_hopeless(ledger)
    for pilot in list(ledger.pilots.values()):
        is_waiting = pilot.state in staffing.WAITING
        if is_waiting and (
            not staffing.has_work_ahead(pilot, ledger.flow, campaign, ledger.now)
            or campaign.launchers[pilot.launcher].unfit.keys() - pilot.exclude
        ):
            dismiss(ledger, pilot)
    if campaign.state == pb.CAMPAIGN_STATE_RUNNING and ledger.now >= launcher.resting_until:
        most_pending = 1 if launcher.failures else request.most_pending
        present = list(ledger.pilots.values())
        for pilot in staffing.more_pilots(
            ledger.flow, campaign, present, request.launcher, most_pending, ledger.now
        ):
            ledger.put(pilot)
    own = [pilot for pilot in ledger.pilots.values() if pilot.launcher == request.launcher]
    return pb.DriveResponse(pilots=own, dismissed=campaign.state in FINAL and not own)


def _hear(ledger: Ledger, pilot: pb.Pilot, news: pb.PilotNews) -> None:
    before = pilot.SerializeToString()
    if pilot.job and news.job != pilot.job:
        return  # Of a second start. Whichever process calls first is the pilot.
    pilot.job = news.job[:_MAX_TEXT]
    if news.state == pb.PILOT_STATE_ENDED:
        if pilot.state == pb.PILOT_STATE_RUNNING:
            said = f"Its pilot's job {pilot.job} ended. {news.message}".strip()
            _lose(ledger, pilot, said)
        elif pilot.state != pb.PILOT_STATE_ENDING:
            _note_failure(ledger, pilot, news.message or "Its job ended without a word.")
        pilot.state = pb.PILOT_STATE_ENDED
    elif pilot.state in (*staffing.WAITING, pb.PILOT_STATE_STARTING):
        is_running = news.state == pb.PILOT_STATE_STARTING
        pilot.state = pb.PILOT_STATE_STARTING if is_running else pb.PILOT_STATE_PENDING
        pilot.start, pilot.capacity.cpus = news.start, news.cpus
    if pilot.SerializeToString() != before:
        ledger.put(pilot)


def _lose(ledger: Ledger, pilot: pb.Pilot, message: str) -> None:
    """It counts against its tasks, or else against its launcher. Either way it cannot go on."""
    reports.take_back(ledger, pilot, pb.ENDING_LOST, message)
    if not pilot.leases:
        _note_failure(ledger, pilot, f"One on {pilot.node} was lost before its first task.")


def _note_failure(ledger: Ledger, pilot: pb.Pilot, message: str) -> None:
    launcher = ledger.campaign.launchers[pilot.launcher]
    launcher.error = message[-_MAX_TEXT:]
    if ledger.now >= launcher.resting_until:  # Those that fail together count once.
        rest = min(2 ** min(launcher.failures, 10), _LONGEST_REST_SECONDS)
        launcher.failures, launcher.resting_until = launcher.failures + 1, ledger.now + rest


def _end_if_hopeless(ledger: Ledger) -> None:
    def has_given_up(launcher: pb.LauncherProgress) -> bool:
        is_proven = launcher.done and not launcher.unfit
        tries = _TRIES_OF_A_PROVEN_LAUNCHER if is_proven else _TRIES_OF_A_NEW_LAUNCHER
        return launcher.failures >= tries

    campaign = ledger.campaign
    if (
        campaign.state == pb.CAMPAIGN_STATE_RUNNING
        and all(map(has_given_up, campaign.launchers))
        and all(pilot.state == pb.PILOT_STATE_ENDING for pilot in ledger.pilots.values())
    ):
        give_up(ledger, f"No pilot can run. {next(troubles(campaign), '')}")


def give_up(ledger: Ledger, reason: str) -> None:
    ledger.end(pb.CAMPAIGN_STATE_FAILED, reason)
    for pilot in list(ledger.pilots.values()):
        dismiss(ledger, pilot)


def dismiss(ledger: Ledger, pilot: pb.Pilot) -> None:
    """Have its job terminated."""
    reports.take_back(ledger, pilot, pb.ENDING_RETURNED)
    pilot.state = pb.PILOT_STATE_ENDING
    ledger.put(pilot)


def expire(ledger: Ledger) -> None:
    campaign, lease = ledger.campaign, ledger.flow.definition.pilots.lease_seconds
    for pilot in list(ledger.pilots.values()):
        is_running = pilot.state == pb.PILOT_STATE_RUNNING
        if is_running and ledger.now - ledger.heard.setdefault(pilot.number, ledger.now) > lease:
            _lose(ledger, pilot, f"Its pilot was silent for {format_duration(lease)}.")
            dismiss(ledger, pilot)
        elif campaign.state in FINAL and ledger.now - campaign.ended > _FORGET_SECONDS:
            pilot.state = pb.PILOT_STATE_ENDED  # Nobody drives its launcher.
            ledger.put(pilot)
