"""The reference model's loss under a shift, and the reasons to withhold an estimate."""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

from leakcheck.analysis.shift.loss_estimates import LossContext, estimate_feed_loss, estimate_reweighted_loss
from leakcheck.analysis.shift.marginals import Marginal
from leakcheck.analysis.shift.obstacles import Obstacle
from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.checks.data._shift_messages import get_loss_name
from leakcheck.core.text import format_list, format_number
from leakcheck.findings import Finding


def add_loss_estimate(
    finding: Finding,
    sample_pair: SamplePair,
    shifted: Sequence[Marginal],
    dated: Sequence[Finding],
    loss_context: LossContext,
) -> Finding:
    """Return `finding` with the reweighted loss under the shifts of `shifted`, or with the reason for having none.

    `dated` are the findings for single periods, whose faults may be too small a part of the sample to show in it.
    """
    current_name, obstacle = sample_pair.split_pair.current_name, loss_context.obstacles.get().overall_obstacle
    if faulty_names := [other.columns[0] for other in dated if "fault" in other.evidence]:
        detail = f"the loss in {current_name} is not estimated, since {faulty_names[0]} has a data fault"
        return replace(finding, details=(*finding.details, detail))
    if obstacle and obstacle.kind != "range":
        detail = f"the loss in {current_name} is not estimated, since {describe_obstacle(obstacle)}"
        return replace(finding, details=(*finding.details, detail))
    if obstacle or not (losses := estimate_reweighted_loss(loss_context, sample_pair)):
        detail = f"too few development rows resemble those of {current_name} to estimate the loss there"
        return replace(finding, details=(*finding.details, detail))
    reference_loss, estimate = losses
    loss_name = get_loss_name(loss_context.target.get())
    details = [
        f"reweighted to match {current_name}, the reference model's {loss_name} goes from "
        f"{format_number(reference_loss)} to {format_number(estimate.mean)} "
        f"(95%: {format_number(estimate.low)} to {format_number(estimate.high)})"
    ]
    evidence = {"loss": loss_name, "known": reference_loss, **asdict(estimate)}
    names = list(dict.fromkeys(marginal.name for marginal in shifted))
    if (feed_loss := reference_loss + estimate_feed_loss(loss_context, sample_pair, names)) > estimate.high:
        details.append(
            f"that holds if the population changed; if the feed did, it could reach {format_number(feed_loss)}"
        )
        evidence["if_feed_changed"] = feed_loss
    return replace(
        finding, details=(*finding.details, *details), evidence={**finding.evidence, "expected_loss": evidence}
    )


def describe_obstacle(obstacle: Obstacle) -> str:
    """Return the clause that completes "there is no estimate, since ...". It holds no data value."""
    names = format_list(obstacle.columns)
    if obstacle.fault:
        return f"{names} {'has' if obstacle.fault.is_conclusive else 'may have'} a data fault"
    if obstacle.kind == "range":
        return f"{names} lies outside its known values"
    if obstacle.kind == "concept":
        return "the relationship between the features and the target has changed"
    if len(obstacle.columns) == 1:
        return f"{names} moved without the columns that correlate with it, as after a change in its feed"
    return f"the dependence between {names} has changed"
