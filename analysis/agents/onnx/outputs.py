"""The identification of a model's outputs, by the user's names, their own names, or shape and position."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rlvisitor.analysis.agents.onnx.inputs import Feed
from rlvisitor.analysis.agents.onnx.values import Value
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ActionSpec

# The first pattern that matches an output's lower-case name gives its role. "" is an output to skip.
ROLE_PATTERNS = {
    "": r".*(log_?prob|neglogp|entropy|_shape$|version_number|memory_size).*",
    "q_values": r"q|qs|q_?val(ue)?s?|action_values?",
    "logits": r"(\w+_)?logits?(_?\d+)?",
    "probabilities": r"(\w+_)?(probs?|probabilities)",
    "log_std": r"(\w+_)?log_?(std|sigma)s?",
    "std": r"(\w+_)?(std|sigma)s?",
    "value": r"v|vf|critic|(state_)?values?(_\w+)?",
    "action": r"mus?|means?|(\w+_)?actions?(_mean)?",
}
SCORE_ROLES = ("q_values", "logits", "probabilities", "scores")
ROLE_ALIASES = {"mean": "action", "actions": "action", "_": "", "skip": ""}
ROLE_TITLES = {
    "action": "the action",
    "log_std": "the log standard deviation",
    "q_values": "Q-values",
    "std": "the standard deviation",
    "value": "the value",
}
CHOICE_OPERATORS = ("ArgMax", "Multinomial")
DENSE_OPERATORS = ("Gemm", "MatMul")


@dataclass
class OutputPlan:
    tensor_names: dict[str, list[str]] = field(default_factory=dict)
    """By role, the graph's tensors that are concatenated for it. The action's role is first."""
    notes: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    has_unit_std: bool = False
    """Whether the graph adds standard normal noise to the action as it is."""


def parse_roles(names: Sequence[str], output_names: Sequence[str]) -> dict[str, str]:
    """Return the role that `--outputs` gives each output, without those that it skips."""
    roles = [ROLE_ALIASES.get(name, name) for name in names]
    valid_roles = [*filter(None, dict.fromkeys([*SCORE_ROLES, *ROLE_PATTERNS]))]
    if unknown_roles := [role for role in roles if role and role not in valid_roles]:
        raise VisitorError(
            f"`outputs` must be among {', '.join(valid_roles)} or skip, got {unknown_roles[0]!r}."
        )
    if len(roles) > len(output_names):
        raise VisitorError(
            f"`outputs` has {len(roles)} names, but the model has {len(output_names)} outputs: "
            f"{', '.join(map(repr, output_names))}."
        )
    return {name: role for name, role in zip(output_names, roles, strict=False) if role}


def match_state_outputs(feeds: Sequence[Feed], outputs: Mapping[str, Value]) -> list[str]:
    """Return the output that holds the next value of each recurrent input: by name, or else by position."""

    def get_stem(name: str) -> str:
        return re.sub(r"\.\d+$|(^|_)(in|out|new|next)(put)?(_|$)", "", name)

    names: list[str] = []
    for feed in feeds:
        matches = [name for name, value in outputs.items() if value.size == feed.size and name not in names]
        if not matches:
            raise VisitorError(
                f"the input {feed.input.title} is not part of the observation, and no output has its size to "
                "carry it as recurrent state."
            )
        # The action usually comes first, and may have the size of a state.
        by_position = matches[
            -min(len(matches), sum(other.size == feed.size for other in feeds[len(names) :]))
        ]
        names.append(
            next((name for name in matches if get_stem(name) == get_stem(feed.input.name)), by_position)
        )
    return names


def plan_outputs(
    outputs: Mapping[str, Value], given_roles: Mapping[str, str], spec: ActionSpec, has_q_network: bool
) -> OutputPlan:
    """Choose the tensors that give the action, its distribution and the value.

    Args:
        outputs: The model's outputs in order, without recurrent state.
        given_roles: The result of `parse_roles`. If it is empty, roles are inferred.
        has_q_network: Whether the names of the weights show that the scores of actions are Q-values.

    Raises:
        VisitorError: If no output fits `spec`, or an output does not fit its role.
    """
    plan = OutputPlan()
    roles = dict(given_roles) or _infer_roles(outputs, spec, plan)
    names = [name for name, role in roles.items() if role == "action" or role in SCORE_ROLES]
    if not names or not _fits_action([outputs[name] for name in names], spec):
        shapes = ", ".join(f"{name!r} {outputs[name].shape}" for name in names or outputs)
        raise VisitorError(
            f"the environment's {spec.kind} actions need an output of size {len(spec.output_names)}"
            f"{'' if spec.kind == 'continuous' else ', or its argmax'}, got {shapes}. "
            "Check --env and --outputs."
        )
    if spec.kind == "continuous":
        if roles[names[0]] != "action":
            raise VisitorError(
                f"`outputs` must name the action for continuous actions, got {roles[names[0]]!r}."
            )
        _plan_gaussian([outputs[name] for name in names], plan)
    else:
        _plan_scores([outputs[name] for name in names], roles[names[0]], spec, has_q_network, plan)
    for name, role in roles.items():
        if role == "value" or (role in ("std", "log_std") and spec.kind == "continuous"):
            if outputs[name].size not in (1, 1 if role == "value" else len(spec.names)):
                raise VisitorError(
                    f"the output {name!r} of shape {outputs[name].shape} cannot be {ROLE_TITLES[role]}."
                )
            plan.tensor_names.setdefault(role, [name])
    return plan


def _infer_roles(outputs: Mapping[str, Value], spec: ActionSpec, plan: OutputPlan) -> dict[str, str]:
    named_roles = {name: _find_named_role(name) for name in outputs}
    variables = {name: value for name, value in outputs.items() if not value.is_constant}
    action_roles = ("action",) if spec.kind == "continuous" else (*SCORE_ROLES, "action")
    groups = ([name for name in variables if named_roles[name] == role] for role in (*action_roles, None))
    action_names = next(filter(None, (_select_action_outputs(names, outputs, spec) for names in groups)), [])
    roles = {name: named_roles[name] or "action" for name in action_names}
    for name, role in named_roles.items():
        if role in ("std", "log_std") or (role == "value" and outputs[name].size == 1):
            roles[name] = role
    unnamed = [name for name in variables if named_roles[name] is None and name not in roles]
    values = [name for name in unnamed if outputs[name].size == 1 and _is_dense_output(outputs[name])]
    # For one continuous action, an output of size 1 could be its deviation, except in SB3's order of action,
    # value and log-probability.
    is_sb3_order = len(outputs) == 3 and values == [*outputs][1:2] and [*outputs][2] in unnamed
    if "value" not in roles.values() and len(values) == 1 and (len(spec.output_names) > 1 or is_sb3_order):
        roles[values[0]] = "value"
    if descriptions := _describe_roles({name: role for name, role in roles.items() if named_roles[name]}):
        plan.notes.append(f"Outputs by name: {descriptions}")
    if descriptions := _describe_roles({name: role for name, role in roles.items() if not named_roles[name]}):
        if unused := [repr(name) for name in unnamed if name not in roles]:
            descriptions += f", and {', '.join(unused)} unused"
        if len(outputs) == 1:
            plan.notes.append(f"The only output: {descriptions}")
        else:
            plan.notices.append(
                f"Outputs assumed from shape and position: {descriptions}. --outputs overrides this"
            )
    return roles


def _find_named_role(name: str) -> str | None:
    return next(
        (role for role, pattern in ROLE_PATTERNS.items() if re.fullmatch(pattern, name.lower()[-80:])), None
    )


def _describe_roles(roles: Mapping[str, str]) -> str:
    return ", ".join(f"{name!r} as {ROLE_TITLES.get(role, role)}" for name, role in roles.items())


def _is_dense_output(value: Value) -> bool:
    origins = [value.origin]
    if value.origin.operator == "Add":
        origins = [operand.origin for operand in value.origin.operands]
    return any(origin.operator in DENSE_OPERATORS for origin in origins)


def _select_action_outputs(names: list[str], outputs: Mapping[str, Value], spec: ActionSpec) -> list[str]:
    """Return the first of `names` that fits `spec`, or else the first run of them, one for each dimension."""
    for count in (1, len(spec.categories) or 1):
        for start in range(len(names)):
            if _fits_action([outputs[name] for name in names[start : start + count]], spec):
                return names[start : start + count]
    return []


def _fits_action(values: list[Value], spec: ActionSpec) -> bool:
    if spec.kind == "continuous":
        if not all(value.tensor.is_floating_point() for value in values):
            return False
        return sum(value.size for value in values) == len(spec.names)
    scores = [item for value in values for item, _ in _find_scores(value)]
    sizes = tuple(item.size for item in scores)
    is_numeric = all(item.tensor.is_floating_point() for item in scores)
    return is_numeric and sizes in ((len(spec.output_names),), spec.categories)


def _find_scores(value: Value, is_logits: bool = False, depth: int = 0) -> list[tuple[Value, bool]]:
    """Return the tensors that a discrete choice is made from, and whether each is known to hold logits."""
    operator, operands = value.origin.operator, value.origin.operands
    if depth > 8:
        return [(value, is_logits)]
    if operator == "Concat" and any(_is_choice(operand) for operand in operands):
        return [
            item for operand in operands[: value.size] for item in _find_scores(operand, False, depth + 1)
        ]
    if _is_choice(value):
        return _find_scores(operands[0], operator == "Multinomial", depth + 1)
    if operator in ("Log", "Round", "Bernoulli") and operands[0].origin.operator in ("Softmax", "Sigmoid"):
        return _find_scores(operands[0].origin.operands[0], True, depth + 1)
    # Logits are defined up to a constant, such as the logsumexp that `Categorical` subtracts.
    is_shift = is_logits and operator == "Sub" and operands[1].size == 1 < value.size
    if operator in ("Softmax", "LogSoftmax") or is_shift:
        return _find_scores(operands[0], True, depth + 1)
    return [(value, is_logits)]


def _is_choice(value: Value) -> bool:
    origin = value.origin
    return (origin.operands[0].origin if origin.operator == "Cast" else origin).operator in CHOICE_OPERATORS


def _plan_scores(
    values: list[Value], role: str, spec: ActionSpec, has_q_network: bool, plan: OutputPlan
) -> None:
    scores = [item for value in values for item in _find_scores(value)]
    if all(is_logits for _, is_logits in scores) and role != "q_values":
        role = "logits"
    elif role == "action" and spec.kind != "discrete":
        role = "logits"
        plan.notices.append(f"The scores of the {spec.kind} actions are assumed to be logits")
    elif role == "action" and has_q_network:
        role = "q_values"
        plan.notes.append("The scores of the actions are Q-values, from the names of the weights")
    elif role == "action":
        role = "scores"
        plan.notices.append(
            "The file does not say whether its scores are Q-values or logits, so no probabilities or "
            "Q-values are recorded. Pass --outputs q_values or --outputs logits"
        )
    if spec.kind != "discrete" and role in ("q_values", "scores"):
        raise VisitorError(
            f"`outputs` must name logits or probabilities for {spec.kind} actions, got {role!r}."
        )
    if scores[0][0].origin is not values[0].origin:
        plan.notes.append(f"{ROLE_TITLES.get(role, role.title())} taken from before the argmax or softmax")
    plan.tensor_names[role] = [value.origin.name for value, _ in scores]


def _is_noise(value: Value) -> bool:
    return value.origin.operator.startswith("RandomNormal") and not value.is_constant


def _plan_gaussian(values: list[Value], plan: OutputPlan) -> None:
    """Split an action of the form mean + std * noise into its parameters."""
    plan.tensor_names["action"] = [value.origin.name for value in values]
    if len(values) > 1 or values[0].origin.operator != "Add":
        return
    for mean, product in (values[0].origin.operands, values[0].origin.operands[::-1]):
        if mean.size != values[0].size:
            continue
        if _is_noise(product):
            plan.tensor_names["action"], plan.has_unit_std = [mean.origin.name], True
        elif product.origin.operator == "Mul":
            for std, noise in (product.origin.operands, product.origin.operands[::-1]):
                if _is_noise(noise):
                    plan.tensor_names |= {"action": [mean.origin.name], "std": [std.origin.name]}
