"""Records a reviewer's deployment, or its rollback."""

from collections.abc import Callable

from cotensor.deployments import Deployments, Post
from cotensor.service.messages import NewDeployment
from cotensor.service.retries import Retry
from cotensor.service.reviews import named_design
from cotensor_store.writer import Writer
from cotensor_ui.deployments import DeploymentSummary
from cotensor_world.deployment import Action, Deployment, purpose_of
from cotensor_world.errors import CotensorError, InputError, excerpt
from cotensor_world.records import Role
from cotensor_world.standing import approval_of

_Make = Callable[[Deployments, str, str, NewDeployment, str], Deployment]


def _deployment(found: Deployments, campaign: str, identifier: str, request: NewDeployment, user: str) -> Deployment:
    with found.read(campaign) as history:
        versions, purpose = found.campaigns.versions(history), purpose_of(history.contract)
        approval = approval_of(history, design := named_design(history, versions, identifier), versions)
    device = (request.device or approval.judgement.device.name).strip()
    return Deployment(
        action=Action.DEPLOY, design=design, purpose=purpose, device=device, reviewer=user, reason=request.reason
    )


def _serving(found: Deployments, campaign: str, identifier: str, device: str | None) -> Post:
    prefix = identifier.strip().lower()
    posts = [
        post
        for post in found.involving(identifier)
        for design in post.designs[-1:]
        if post.campaigns[design] == campaign and (campaign.startswith(prefix) or design.startswith(prefix))
    ]
    devices = ", ".join(excerpt(post.device, 120) for post in posts[:8])
    if not (chosen := [post for post in posts if device in (None, post.device)]):
        cause = f"{excerpt(identifier)} is not deployed" + f" on {excerpt(device, 120)}" * bool(device)
        raise CotensorError(cause, f"It serves on {devices}" if posts else "See cotensor deployments")
    if chosen[1:]:
        raise InputError(f"{excerpt(identifier)} serves on {devices}", "Name one with --device", key=("device",))
    return chosen[0]


def _rollback(found: Deployments, campaign: str, identifier: str, request: NewDeployment, user: str) -> Deployment:
    post = _serving(found, campaign, identifier, request.device and request.device.strip())
    changes = {"action": Action.ROLLBACK, "design": post.designs[-1], "restores": next(found.predecessors(post), None)}
    return post.entries[-1][1].model_copy(update={**changes, "reviewer": user, "reason": request.reason})


_RECORDS: dict[Action, _Make] = {Action.DEPLOY: _deployment, Action.ROLLBACK: _rollback}


def move(
    found: Deployments, user: str, action: Action, identifier: str, request: NewDeployment, key: str | None
) -> DeploymentSummary:
    """Deploying the design that already serves there records nothing."""
    if request.device is not None and not (request.device.strip() and request.device.isprintable()):
        cause = "the device's name is blank, or is not one line of text"
        raise InputError(cause, "Give a host name or another label", key=("device",))
    campaigns, retry = found.campaigns, Retry(user, key, f"{action} {identifier}", request)
    campaign = campaigns.reader.resolve(identifier)

    def post_of(record: Deployment) -> Post | None:
        return next((post for post in found.posts(record.purpose) if post.device == record.device), None)

    with campaigns.turn("deployments"):
        earlier = [e.record for e in retry.earlier(campaigns.reader, campaign) if isinstance(e.record, Deployment)]
        record = earlier[0] if earlier else _RECORDS[action](found, campaign, identifier, request, user)
        post = post_of(record)
        if not earlier and not (post and post.entries[-1][1].serving == record.serving):
            Writer(campaigns.database, Role.REVIEWER).append(campaign, [record], key=retry.key)
            post = post_of(record)
    assert post
    return found.summary(post)
