"""The checks that a workspace stores: their results so far, their creation, editing and deletion."""

from collections.abc import Callable
from typing import NamedTuple

from rlvisitor.analysis.checks.check_file import (
    CheckFile,
    CheckFileError,
    append_block,
    format_check,
    parse_check_file,
)
from rlvisitor.analysis.checks.spec import MAX_NAME_LENGTH, CheckSpec, describe_unknown_name
from rlvisitor.analysis.checks.suggestions import Fields, find_midpoint, suggest_fields
from rlvisitor.analysis.checks.verdict import CheckVerdict
from rlvisitor.analysis.core.catalog import Catalog, Environment
from rlvisitor.analysis.core.episode import LIFE_LOST
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import make_unique_name
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.app.workflows.checks.evaluation import evaluate_target
from rlvisitor.app.workflows.checks.execution import validate_trust
from rlvisitor.app.workflows.checks.planning import Planner, list_earlier_checkpoints
from rlvisitor.app.workflows.checks.queries import QueryResolver
from rlvisitor.app.workflows.common.validation import validate_options
from rlvisitor.app.workflows.diagnostics.findings import get_findings
from rlvisitor.app.workflows.runs.metrics import list_run_agents
from rlvisitor.app.workflows.runs.step_metrics import list_saved_queries
from rlvisitor.app.workflows.stress.planning import get_stress_test_error
from rlvisitor.cache.derived.step_table import read_step_table
from rlvisitor.cache.repositories.checks import FILE_NAME, CheckRepository
from rlvisitor.cache.store import Store

STALE_EDIT_MESSAGE = "The checks were changed meanwhile. Copy your text, cancel, and edit them again."


class CheckPreview(NamedTuple):
    """A check's results on the stored episodes."""

    check: CheckSpec
    verdicts: tuple[CheckVerdict, ...] = ()
    unrecorded_agents: frozenset[str] = frozenset()
    """The ids of the agents whose verdict needs episodes that running the check would record."""
    error: str | None = None
    """A mistake in the check, which then has no verdicts."""


def read_stored_text(store: Store) -> str:
    return CheckRepository(store).read_text()


def load_stored_checks(store: Store) -> CheckFile:
    """Return the workspace's check file, or raise `CheckFileError`."""
    return CheckRepository(store).load_file()


def preview_checks(store: Store, catalog: Catalog, file: CheckFile) -> list[CheckPreview]:
    """Evaluate each check of `file` without recording anything, and without its `paths`."""
    planner, resolver = Planner(store, catalog, catalog, file), QueryResolver(store, file)
    previews = []
    for check in file.checks:
        try:
            targets = planner.plan_check(check)
            unrecorded_ids = frozenset(item.sample.agent.id for item in targets if item.unrecorded_samples)
            validate_trust(file, check, trust=not unrecorded_ids)
            verdicts = tuple(
                evaluate_target(store, item, resolver.resolve_query(item), {}) for item in targets
            )
            previews.append(CheckPreview(check, verdicts, unrecorded_ids))
        except CheckFileError as error:
            previews.append(CheckPreview(check, error=str(error)))
    return previews


def find_finding(
    store: Store, environment: Environment, kind: str, agent_id: str | None, condition_name: str | None
) -> Finding:
    """Return the most severe finding of `kind`, of the given agent and condition if they are not None."""
    findings = [
        finding
        for finding in get_findings(store, environment, condition_name=condition_name)
        if agent_id in (None, finding.agent)
    ]
    for finding in findings:
        if finding.kind == kind:
            return finding
    raise VisitorError(describe_unknown_name("finding", kind, {finding.kind: None for finding in findings}))


def add_finding_check(store: Store, catalog: Catalog, finding: Finding, name: str | None = None) -> CheckSpec:
    """Store a check that the agent of `finding` fails for as long as it has that fault."""
    environment, agent = catalog.get_agent_environment(finding.agent), catalog.get_agent(finding.agent)
    other = next((item for item in environment.agents if item.id == finding.other), None)
    has_lives = finding.kind == "failure" and LIFE_LOST in read_step_table(store, [agent]).columns
    fields = suggest_fields(finding, agent, other, has_lives)
    last_agents = [run_agents[-1] for run_agents in list_run_agents(environment)]
    needs_policy = fields.keys() & {"perturbation", "episodes", "condition"}
    if all(item.id != agent.id for item in last_agents):
        fields["agents"] = (agent.id,)
    elif any(
        (needs_policy and get_stress_test_error(item))
        or ("max_drop" in fields and not list_earlier_checkpoints(environment, item))
        or ("finding" in fields and item.spec.has_comparable_critic != agent.spec.has_comparable_critic)
        for item in last_agents
    ):
        # The check could never be told on one of the other runs. A run's name can change, unlike its id.
        fields["agents"] = (agent.run_id,)
    return _add_check(store, environment, name, f"No {finding.kind.replace('-', ' ')}", fields)


def add_query_check(
    store: Store, catalog: Catalog, environment: Environment, query: str, name: str | None = None
) -> CheckSpec:
    """Store a check that allows half of the highest fraction of steps at which `query` now holds.

    Args:
        query: An expression, or the name of a saved query, whose expression the check then copies.
    """
    expressions = {item.name: item.query[environment.key] for item in list_saved_queries(store, environment)}
    fields: Fields = {"query": expressions.get(query, query), "max": 0.0}
    draft = validate_options(CheckSpec, name="draft", env=environment.key, **fields)
    [preview] = preview_checks(store, catalog, parse_check_file(format_check(draft), FILE_NAME))
    if preview.error:
        raise VisitorError(preview.error.partition(": ")[2])
    fields["max"] = find_midpoint(0, max(verdict.value or 0 for verdict in preview.verdicts))
    return _add_check(store, environment, name, f"Rarely {query}", fields)


def _add_check(
    store: Store, environment: Environment, name: str | None, default_name: str, fields: Fields
) -> CheckSpec:
    """Append a check, unless one with the same `fields` exists and `name` is None. Return the stored one."""
    default_name = default_name[: MAX_NAME_LENGTH - 10]
    check = validate_options(CheckSpec, name=name or default_name, env=environment.title, **fields)

    def append_check(text: str) -> str:
        nonlocal check
        file = parse_check_file(text, FILE_NAME)
        defaults = {"episodes": check.episodes or file.settings.episodes}
        for other in file.checks:
            if other == check.model_copy(update=defaults | {"name": name or other.name}):
                check = other
                return text
        if name in file.locations:
            raise VisitorError(f"A different check is named {name!r}. Delete it, or choose another name.")
        check = check.model_copy(update={"name": make_unique_name(check.name, file.locations)})
        return append_block(text, format_check(check))

    return CheckRepository(store).update_text(append_check).get_check(check.name)


def delete_check(store: Store, name: str) -> CheckSpec:
    """Remove the check `name` with the comments directly above it, and return it."""
    repository = CheckRepository(store)
    check = repository.load_file().get_check(name)
    repository.update_text(lambda text: parse_check_file(text, FILE_NAME).replace_block(name, ""))
    return check


def edit_checks(
    store: Store,
    name: str | None,
    old_text: str,
    new_text: str,
    validate_change: Callable[[str, CheckFile], None],
) -> None:
    """Replace the text of one check or of the whole file, or append `new_text`.

    Args:
        name: The check to replace. None stands for the whole file, and "" appends.
        old_text: What the editor displayed, which must still be stored.
        validate_change: Called with the stored text and the new file. It raises to reject the change.

    Raises:
        VisitorError: If the stored text differs from `old_text`, or `new_text` has a mistake. A line number
            counts from the start of `new_text`.
    """

    def apply_edit(text: str) -> str:
        if name is None:
            if text != old_text:
                raise VisitorError(STALE_EDIT_MESSAGE)
            edited_file = file = parse_check_file(new_text, FILE_NAME)
        else:
            stored_file, edited_file = (
                parse_check_file(text, FILE_NAME),
                parse_check_file(new_text, "The check"),
            )
            if name and (name not in stored_file.locations or stored_file.get_block(name) != old_text):
                raise VisitorError(STALE_EDIT_MESSAGE)
            if edited_file.setting_lines.keys() != {"check"} or not edited_file.checks:
                raise VisitorError("The text must start with [[check]].")
            for check in edited_file.checks:
                if check.name != name and check.name in stored_file.locations:
                    raise edited_file.create_error(check, "name", f"Another check is named {check.name!r}.")
            text_after = stored_file.replace_block(name, new_text) if name else append_block(text, new_text)
            file = parse_check_file(text_after, FILE_NAME)
        validate_change(text, file)
        _validate_references(store, edited_file, text)
        return file.text

    CheckRepository(store).update_text(apply_edit)


def _validate_references(store: Store, file: CheckFile, stored_text: str) -> None:
    """Raise `CheckFileError` if a new or changed check has an invalid query, or names what does not exist."""
    catalog = store.load_catalog()
    planner, resolver = Planner(store, catalog, catalog, file), QueryResolver(store, file)
    for check in file.checks:
        if file.is_inline or file.get_block(check.name) not in stored_text:
            resolver.validate_syntax(check)
            for target in planner.plan_check(check) if catalog.agents else ():
                resolver.resolve_query(target)
