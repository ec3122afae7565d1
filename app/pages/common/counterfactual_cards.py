"""The counterfactual card and the generator prompt, which Explore and Highlights share."""

from collections.abc import Mapping
from urllib.parse import urlencode

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import GeneratorRequest
from rlvisitor.app.presenters.counterfactuals import render_counterfactual_images
from rlvisitor.app.workflows.explanations.counterfactuals import Counterfactual, StepRef, is_generator_missing
from rlvisitor.app.workflows.explanations.image_counterfactuals import is_generator_outdated
from rlvisitor.components.common.controls import Node
from rlvisitor.components.explanations.counterfactual_card import (
    StateLink,
    build_counterfactual_card,
    build_train_generator_prompt,
)


def build_linked_counterfactual_card(
    context: DashboardContext,
    agent: AgentEntry,
    counterfactual: Counterfactual,
    explore_query: Mapping[str, list[str]],
) -> Node:
    """Build a card whose links open Explore with the parameters in `explore_query`."""

    def build_state_link(step: StepRef, title: str, target: str) -> StateLink:
        info = context.store.open_episode(step.episode).info
        params = {**explore_query, **step.model_dump(), "panel": "otherwise", "target": target}
        return StateLink(
            caption=f"{title}\n{info.title}, step {step.t:,}",
            image_url=context.get_frame_url(info, step.t),
            url=f"{context.prefix}explore?{urlencode(params, doseq=True)}",
        )

    preferred, target, nearest = counterfactual.preferred, counterfactual.target, counterfactual.nearest
    images, summary = render_counterfactual_images(counterfactual, agent), counterfactual.summary
    if images:
        summary += f" {counterfactual.changed_share:.2%} of the pixels differ."
    return build_counterfactual_card(
        f"{preferred} → {target}",
        summary,
        [(change.name, change.before, change.after, change.deviations) for change in counterfactual.changes],
        images,
        build_state_link(counterfactual.step, "This state", target),
        build_state_link(nearest, f"Nearest with {target}", preferred) if nearest else None,
    )


def build_generator_prompt(context: DashboardContext, agent: AgentEntry) -> Node:
    """Build a prompt to train the agent's generator if that is missing or outdated, or else return None."""
    is_outdated = is_generator_outdated(context.store, agent)
    if not (is_outdated or is_generator_missing(context.store, agent)):
        return None
    is_training = context.job_queue.has_active_job(GeneratorRequest(agent_id=agent.id))
    return build_train_generator_prompt(agent.id, is_training, is_retraining=is_outdated)
