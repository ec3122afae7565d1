"""LSTM and GRU layers, unrolled over the sequence of one environment step."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from rlvisitor.analysis.agents.onnx.operators.call import Call, Operator
from rlvisitor.analysis.agents.onnx.values import Value, to_common_batch, validate_size

MAX_SEQUENCE_LENGTH = 32
SEQUENCE_LENGTHS_INPUT, FIRST_STATE_INPUT, PEEPHOLE_INPUT = 4, 5, 7

Cell = Callable[[Tensor, list[Tensor]], list[Tensor]]
"""Maps the projected input of a step and the previous states to the next states, the output first."""


def _get_parameters(call: Call, index: int) -> tuple[Tensor, Tensor | None]:
    """Return the weight and bias of the input for `index` 0, or of the hidden state for 1."""
    bias = call[3].to_constant()[0].chunk(2)[index] if call.find_input(3) else None
    return call[1 + index].to_constant()[0], bias


def _unroll_cell(call: Call, cell: Cell, state_count: int) -> list[Value]:
    call.require_attributes(direction="forward", layout=0, clip=None, input_forget=0)
    step_count, row_count, _ = call[0].shape
    if row_count != 1 or step_count > MAX_SEQUENCE_LENGTH:
        raise ValueError(f"expected one sequence of at most {MAX_SEQUENCE_LENGTH} steps")
    if call.get_numbers(SEQUENCE_LENGTHS_INPUT) not in ([], [step_count]) or call.find_input(PEEPHOLE_INPUT):
        raise ValueError("padded sequences and peepholes are not supported")
    size = call[2].shape[2]
    validate_size([step_count, call[1].shape[1]], call.operands)
    zeros = Value(torch.zeros(1, size), (size,))
    initial_states = [call.find_input(FIRST_STATE_INPUT + index) or zeros for index in range(state_count)]
    sequence, *states = to_common_batch([call[0].reshape([call[0].size]), *initial_states], 1)
    weight, bias = _get_parameters(call, 0)
    call.register_layer(call[1], weight, bias, "recurrent_gates")
    outputs = []
    for inputs in sequence.chunk(step_count, 1):
        states = cell(functional.linear(inputs, weight, bias), states)
        outputs.append(states[0])
    all_outputs = Value(torch.cat(outputs, 1), (step_count, 1, 1, size))
    return [all_outputs, *(Value(state, (1, 1, size)) for state in states)]


def _project_state(state: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As `linear`, which would list the projection among the network's layers."""
    product = torch.matmul(state, weight.T)
    return product if bias is None else product + bias


def _apply_lstm(call: Call) -> list[Value]:
    call.require_attributes(activations=[b"Sigmoid", b"Tanh", b"Tanh"])
    weight, bias = _get_parameters(call, 1)

    def compute_states(inputs: Tensor, states: list[Tensor]) -> list[Tensor]:
        gates = inputs + _project_state(states[0], weight, bias)
        input_gate, output_gate, forget_gate, candidate = gates.chunk(4, 1)
        memory = forget_gate.sigmoid() * states[1] + input_gate.sigmoid() * candidate.tanh()
        return [output_gate.sigmoid() * memory.tanh(), memory]

    return _unroll_cell(call, compute_states, 2)


def _apply_gru(call: Call) -> list[Value]:
    call.require_attributes(activations=[b"Sigmoid", b"Tanh"])
    weight, bias = _get_parameters(call, 1)

    def compute_states(inputs: Tensor, states: list[Tensor]) -> list[Tensor]:
        [state], (update_input, reset_input, candidate_input) = states, inputs.chunk(3, 1)
        update_state, reset_state, candidate_state = _project_state(state, weight, bias).chunk(3, 1)
        update, reset = (update_input + update_state).sigmoid(), (reset_input + reset_state).sigmoid()
        if call.get_attribute("linear_before_reset"):
            candidate_state = reset * candidate_state
        else:
            candidate_state = _project_state(reset * state, weight, bias).chunk(3, 1)[2]
        candidate = (candidate_input + candidate_state).tanh()
        return [candidate + update * (state - candidate)]

    return _unroll_cell(call, compute_states, 1)


OPERATORS: dict[str, Operator] = {"GRU": _apply_gru, "LSTM": _apply_lstm}
