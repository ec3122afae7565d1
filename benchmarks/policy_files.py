"""Recording of the same network from a zip, an ONNX file and a state dict."""

import json
from pathlib import Path

import torch
from stable_baselines3 import DQN, PPO

from benchmarks.harness import SEAQUEST_DIRECTORY, print_result, time_command
from benchmarks.vector_recording import build_cartpole_model
from tests.support.onnx_models import Sb3Export, export_module

# For about 100,000 and 20,000 steps.
MLP_EPISODES, CNN_EPISODES = 200, 10


def write_files(model: PPO | DQN, layers: list[torch.nn.Module], directory: Path) -> dict[str, Path]:
    """Save `model` in each format. `layers` are those of its actor, for the state dict."""
    files = {
        "zip": directory / "model.zip",
        "ONNX": directory / "model.onnx",
        "state dict": directory / "model.pt",
    }
    directory.mkdir()
    model.save(files["zip"])
    export_module(Sb3Export(model.policy), files["ONNX"], (1, *(model.observation_space.shape or ())))
    torch.save(torch.nn.Sequential(*layers).state_dict(), files["state dict"])
    return files


def measure_formats(name: str, files: dict[str, Path], episodes: int, options: dict[str, str]) -> None:
    """Print the time of the whole command, and the rate of its steps beyond those of one episode."""
    for format_name, file in files.items():
        arguments = [*options["all"].split(), *options.get(format_name, "").split()]
        results = [
            time_command(
                file.with_name(f"{format_name} {count}"), "record", file, "--episodes", count, *arguments
            )
            for count in (1, episodes)
        ]
        short_steps, steps = (json.loads(result.output)["agents"][0]["steps"] for result in results)
        rate = (steps - short_steps) / (results[1].seconds - results[0].seconds)
        print_result(
            f"{name}, {format_name}",
            f"{steps:,} steps in {results[1].seconds:.1f} s, 1 episode in {results[0].seconds:.1f} s, "
            f"then {rate:,.0f} steps/s",
        )


def run_benchmark(temp_directory: Path) -> None:
    ppo = build_cartpole_model()
    layers = [*ppo.policy.mlp_extractor.policy_net, ppo.policy.action_net]
    options = {"all": "--env CartPole-v1 --workers 1", "state dict": "--activation tanh --outputs logits"}
    measure_formats("MLP", write_files(ppo, layers, temp_directory / "mlp"), MLP_EPISODES, options)
    dqn = DQN.load(SEAQUEST_DIRECTORY / "rl_model_3753600_steps.zip", device="cpu", buffer_size=1)
    extractor = dqn.q_net.features_extractor
    layers = [*extractor.get_submodule("cnn").children(), *extractor.get_submodule("linear").children()]
    files = write_files(dqn, [*layers, *dqn.q_net.q_net.children()], temp_directory / "cnn")
    options = {
        "all": "--env SeaquestNoFrameskip-v4 --workers 1 --greedy",
        "state dict": "--outputs q_values --pixel-max 1",
    }
    measure_formats("CNN", files, CNN_EPISODES, options)
