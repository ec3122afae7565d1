"""The data of the agent cards, for Explore and the report."""

from collections.abc import Collection, Sequence

from dash import html

from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.components.agents.cards import CardData
from rlvisitor.components.agents.glyph import GlyphScale
from rlvisitor.components.agents.outcome_rates import has_outcomes
from rlvisitor.components.common.colours import assign_agent_colours
from rlvisitor.components.common.conditions import get_condition_titles
from rlvisitor.components.common.controls import Node


def list_cards(environment: Environment, condition_names: Collection[str] = ()) -> list[CardData]:
    """Return each agent's card, for the first of its conditions that is among `condition_names`.

    Names that the environment lacks, and those of examples, are ignored. If none is left, each card is of its
    default condition.
    """
    colours, titles = assign_agent_colours(environment.agents), get_condition_titles(environment.agents)
    shows_outcomes = has_outcomes(group for agent in environment.agents for group in agent.conditions)
    example_names = {condition.name for condition in environment.conditions if condition.is_example}
    valid_names = (titles.keys() & condition_names) - example_names
    cards = []
    for agent in environment.agents:
        matching_groups = (group for group in agent.conditions if group.name in valid_names)
        group = next(matching_groups, None) if valid_names else agent.default_group
        group = None if group and group.condition.is_example else group
        title = titles.get(group.name) if group and group.episodes else None
        cards.append(CardData(agent, group, title, colours[agent.id], shows_outcomes))
    return cards


def fit_glyph_scale(cards: Sequence[CardData]) -> GlyphScale:
    return GlyphScale.from_groups(card.group for card in cards if card.group)


def build_scale_note(cards: Sequence[CardData]) -> Node:
    """Build a note if the glyphs of `cards` compare different conditions, or else return None."""
    if len({card.condition_title for card in cards} - {None}) < 2:
        return None
    return html.P("The bars compare different conditions.", className="hint scale-note")
