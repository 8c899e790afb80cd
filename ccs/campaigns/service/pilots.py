"""The life cycle of pilots, driven by their own calls and by their launchers' reports."""

from ccs.campaigns.service import leases, moved_results, pilot_sizing, task_reports
from ccs.campaigns.service.estimates import troubles
from ccs.campaigns.service.open_campaign import OpenCampaign
from ccs.client.campaigns.service import FINAL
from ccs.model.notation import format_duration
from ccs.rpc.v1 import campaign_pb2 as pb

_TRIES_OF_A_NEW_LAUNCHER = 3
_TRIES_OF_A_PROVEN_LAUNCHER = 20
"""With the pauses between them, these tries take about an hour."""
_LONGEST_REST_SECONDS = 300
_FORGET_SECONDS = 600
_MAX_UNFIT = 1_000
_MAX_UNFIT_AT_FIRST = 10
"""A misspelt program must not send a pilot to every node of a large cluster."""
_MAX_TEXT = 1_000


def exchange(open_campaign: OpenCampaign, request: pb.ExchangeRequest) -> pb.ExchangeResponse:
    flow, campaign, now = open_campaign.flow, open_campaign.campaign, open_campaign.now
    pilot = open_campaign.pilots.get(request.pilot)
    if pilot is None or pilot.state == pb.PILOT_STATE_ENDING:
        return pb.ExchangeResponse(dismissed=True)
    if pilot.state != pb.PILOT_STATE_RUNNING:
        pilot.state, pilot.instance = pb.PILOT_STATE_RUNNING, request.instance
        pilot.node, pilot.start = request.node[:200], now
        pilot.capacity.CopyFrom(pilot.least)
        pilot.capacity.MergeFrom(request.capacity)
        open_campaign.put(pilot)
    if request.instance != pilot.instance or request.sequence < pilot.sequence:
        return pb.ExchangeResponse(dismissed=True)
    is_repeat, pilot.sequence = request.sequence == pilot.sequence, request.sequence
    open_campaign.heard[pilot.number] = now
    pilot.end = now + request.seconds_left
    pilot.idle.CopyFrom(request.idle)
    task_reports.take_in(open_campaign, pilot, request.reports)
    answer = pb.ExchangeResponse()
    if request.leaving:
        _leave(open_campaign, pilot, request)
    elif request.sequence == 1:
        pilot.idle.CopyFrom(pilot.capacity)
        answer.pilot.CopyFrom(pilot)
        answer.definition.CopyFrom(flow.definition)
        answer.definition.stores[:] = moved_results.stores_of(open_campaign)
        answer.definition.pilots.command.ClearField("environment")
    elif is_repeat and (same := leases.leased_before(open_campaign, pilot)):
        answer.leases.extend(same)
    elif campaign.state == pb.CAMPAIGN_STATE_RUNNING and not request.full:
        answer.leases.extend(leases.lease(open_campaign, pilot, request.queued))
    if answer.leases and not _cannot_be_kept_off(open_campaign, pilot):
        campaign.launchers[pilot.launcher].failures = 0
        campaign.launchers[pilot.launcher].error = ""
    answer.drained = not pilot_sizing.has_work_ahead(pilot, flow, campaign, now)
    return answer


def _cannot_be_kept_off(open_campaign: OpenCampaign, pilot: pb.Pilot) -> bool:
    """Whether the next pilot may land on this node even if it is unfit, so leases prove nothing."""
    launcher = open_campaign.campaign.launchers[pilot.launcher]
    some_may_be_fit = launcher.done or open_campaign.flow.definition.pilots.check
    most = _MAX_UNFIT if some_may_be_fit else _MAX_UNFIT_AT_FIRST
    return pilot.node in pilot.exclude or len(launcher.unfit) >= most


def _leave(open_campaign: OpenCampaign, pilot: pb.Pilot, request: pb.ExchangeRequest) -> None:
    launcher = open_campaign.campaign.launchers[pilot.launcher]
    has_passed_by = not (pilot.leases or request.stopped) and any(
        progress.free and pilot_sizing.is_for(pilot, place, open_campaign.flow.steps[place])
        for place, progress in enumerate(open_campaign.campaign.steps)
    )
    if request.unfit and _cannot_be_kept_off(open_campaign, pilot):
        _note_failure(open_campaign, pilot, f"One started on {pilot.node}, which is unfit.")
    elif request.unfit:
        launcher.unfit[pilot.node] = request.unfit[:_MAX_TEXT]
    elif has_passed_by and open_campaign.campaign.state == pb.CAMPAIGN_STATE_RUNNING:
        _note_failure(
            open_campaign, pilot, f"One on {pilot.node} was too small or short for any task."
        )
    task_reports.take_back(open_campaign, pilot, pb.ENDING_RETURNED)
    # A background job that is evicted would come back.
    pilot.state = pb.PILOT_STATE_ENDING if request.stopped else pb.PILOT_STATE_ENDED
    open_campaign.put(pilot)


def drive(open_campaign: OpenCampaign, request: pb.DriveRequest) -> pb.DriveResponse:
    flow, campaign, now = open_campaign.flow, open_campaign.campaign, open_campaign.now
    launcher = campaign.launchers[request.launcher]
    for news in request.news:
        if (pilot := open_campaign.pilots.get(news.number)) and pilot.launcher == request.launcher:
            _on_news(open_campaign, pilot, news)
    if request.error or (request.news and not launcher.failures):
        launcher.error = request.error[:_MAX_TEXT]
    _end_if_hopeless(open_campaign)
    for pilot in list(open_campaign.pilots.values()):
        is_waiting = pilot.state in pilot_sizing.WAITING
        if is_waiting and (
            not pilot_sizing.has_work_ahead(pilot, flow, campaign, now)
            or campaign.launchers[pilot.launcher].unfit.keys() - pilot.exclude
        ):
            dismiss(open_campaign, pilot)
    if campaign.state == pb.CAMPAIGN_STATE_RUNNING and now >= launcher.resting_until:
        most_pending = 1 if launcher.failures else request.most_pending
        present = list(open_campaign.pilots.values())
        new = pilot_sizing.more_pilots(flow, campaign, present, request.launcher, most_pending, now)
        for pilot in new:
            open_campaign.put(pilot)
    own = [pilot for pilot in open_campaign.pilots.values() if pilot.launcher == request.launcher]
    return pb.DriveResponse(pilots=own, dismissed=campaign.state in FINAL and not own)


def _on_news(open_campaign: OpenCampaign, pilot: pb.Pilot, news: pb.PilotNews) -> None:
    before = pilot.SerializeToString()
    if pilot.job and news.job != pilot.job:
        return  # This is a duplicate job. Whichever process calls first is the pilot.
    pilot.job, pilot.extensible_until = news.job[:_MAX_TEXT], news.extensible_until
    if news.state == pb.PILOT_STATE_ENDED:
        if pilot.state == pb.PILOT_STATE_RUNNING:
            said = f"Its pilot's job {pilot.job} ended. {news.message}".strip()
            _lose(open_campaign, pilot, said)
        elif pilot.state != pb.PILOT_STATE_ENDING:
            _note_failure(open_campaign, pilot, news.message or "Its job ended without a word.")
        pilot.state = pb.PILOT_STATE_ENDED
    elif pilot.state in (*pilot_sizing.WAITING, pb.PILOT_STATE_STARTING):
        is_running = news.state == pb.PILOT_STATE_STARTING
        pilot.state = pb.PILOT_STATE_STARTING if is_running else pb.PILOT_STATE_PENDING
        pilot.start, pilot.capacity.cpus = news.start, news.cpus
    if pilot.SerializeToString() != before:
        open_campaign.put(pilot)


def _lose(open_campaign: OpenCampaign, pilot: pb.Pilot, message: str) -> None:
    """Count a lost pilot against its tasks or its launcher, so that losses cannot go on forever."""
    task_reports.take_back(open_campaign, pilot, pb.ENDING_LOST, message)
    if not pilot.leases:
        _note_failure(open_campaign, pilot, f"One on {pilot.node} was lost before its first task.")


def _note_failure(open_campaign: OpenCampaign, pilot: pb.Pilot, message: str) -> None:
    launcher = open_campaign.campaign.launchers[pilot.launcher]
    launcher.error = message[-_MAX_TEXT:]
    if open_campaign.now >= launcher.resting_until:  # Pilots that fail together count once.
        rest = min(2 ** min(launcher.failures, 10), _LONGEST_REST_SECONDS)
        launcher.failures, launcher.resting_until = launcher.failures + 1, open_campaign.now + rest


def _end_if_hopeless(open_campaign: OpenCampaign) -> None:
    def has_given_up(launcher: pb.LauncherProgress) -> bool:
        is_proven = launcher.done and not launcher.unfit
        tries = _TRIES_OF_A_PROVEN_LAUNCHER if is_proven else _TRIES_OF_A_NEW_LAUNCHER
        return launcher.failures >= tries

    campaign = open_campaign.campaign
    if (
        campaign.state == pb.CAMPAIGN_STATE_RUNNING
        and all(map(has_given_up, campaign.launchers))
        and all(pilot.state == pb.PILOT_STATE_ENDING for pilot in open_campaign.pilots.values())
    ):
        give_up(open_campaign, f"No pilot can run. {next(troubles(campaign), '')}")


def give_up(open_campaign: OpenCampaign, reason: str) -> None:
    open_campaign.end(pb.CAMPAIGN_STATE_FAILED, reason)
    for pilot in list(open_campaign.pilots.values()):
        dismiss(open_campaign, pilot)


def dismiss(open_campaign: OpenCampaign, pilot: pb.Pilot) -> None:
    """Take back the pilot's tasks, and have its job terminated."""
    task_reports.take_back(open_campaign, pilot, pb.ENDING_RETURNED)
    pilot.state = pb.PILOT_STATE_ENDING
    open_campaign.put(pilot)


def expire(open_campaign: OpenCampaign) -> None:
    campaign, heard, now = open_campaign.campaign, open_campaign.heard, open_campaign.now
    lease = open_campaign.flow.definition.pilots.lease_seconds
    for pilot in list(open_campaign.pilots.values()):
        is_running = pilot.state == pb.PILOT_STATE_RUNNING
        if is_running and now - heard.setdefault(pilot.number, now) > lease:
            _lose(open_campaign, pilot, f"Its pilot was silent for {format_duration(lease)}.")
            dismiss(open_campaign, pilot)
        elif campaign.state in FINAL and now - campaign.ended > _FORGET_SECONDS:
            pilot.state = pb.PILOT_STATE_ENDED  # No driver is left to report the end.
            open_campaign.put(pilot)
