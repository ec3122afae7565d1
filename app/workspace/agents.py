"""Listing, describing and deleting the contents of a workspace."""

import warnings

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.errors import DamageWarning
from rlvisitor.app.workflows.common.validation import IdLike, get_id
from rlvisitor.app.workflows.deletion import Dependant, delete_item, make_condition_item_id, plan_deletion
from rlvisitor.app.workflows.explore.agent_notes import update_agent_notes
from rlvisitor.app.workspace.base import WorkspaceBase
from rlvisitor.cache.episodes.reader import Episode


class AgentMethods(WorkspaceBase):
    """The methods of `Workspace` for stored agents and episodes."""

    def agents(self) -> list[AgentEntry]:
        """List the stored agents. Corrupt files are excluded, with a warning.

        Returns:
            The agents, in training order within each run. Each has an `id` and a list of `episodes`.
        """
        catalog = self.store.load_catalog()
        for message in catalog.load_errors:
            warnings.warn(message, DamageWarning, stacklevel=2)
        return list(catalog.agents)

    def episode(self, episode_id: IdLike) -> Episode:
        """Open a stored episode. Its arrays are read on demand.

        Args:
            episode_id: The episode.

        Returns:
            An episode of T steps, with T+1 `observations` and `frames`, T `actions` and `rewards`, and policy
            outputs such as `arrays["q_values"]`.

        Raises:
            VisitorError: If the episode does not exist or its file is corrupt.
        """
        return self.store.open_episode(get_id(episode_id))

    def describe(
        self, agent_id: IdLike, description: str | None = None, tags: list[str] | None = None
    ) -> None:
        """Set an agent's description, its tags, or both.

        Args:
            agent_id: The agent.
            description: The new description. None leaves it unchanged.
            tags: The tags that replace the current ones. None leaves them unchanged.

        Raises:
            VisitorError: If the agent does not exist, or the description or tags are invalid.
        """
        update_agent_notes(self.store, get_id(agent_id), description, tags)

    def delete(
        self, item_id: IdLike, *, condition: str | None = None, dry_run: bool = False
    ) -> list[Dependant]:
        """Delete an agent with its episodes, an episode, a map, a rollout set or a feedback session.

        Issues a warning for each dependent item that is deleted too, loses steps or stops working.

        Args:
            item_id: The item.
            condition: For an agent, the name of a condition. Only its episodes are deleted; the agent stays.
            dry_run: If True, only list the dependent items, and delete nothing.

        Returns:
            The dependent items, each with `kind`, `id`, `message` and `is_harmed`.

        Raises:
            VisitorError: If the item or the condition does not exist, or the workspace is read-only.
        """
        target_id = (
            get_id(item_id) if condition is None else make_condition_item_id(get_id(item_id), condition)
        )
        dependants = plan_deletion(self.store, [target_id]).dependants
        if not dry_run:
            delete_item(self.store, target_id)
            for dependant in dependants:
                if dependant.is_harmed:
                    warnings.warn(dependant.message, stacklevel=2)
        return dependants
