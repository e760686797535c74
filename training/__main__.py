"""Train the segmentation network on packed cases, and export it for the application."""

import argparse
import random
from pathlib import Path

import torch

from training.cases import load_cases
from training.export import export_model
from training.optimization import load_network, train_network


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument("case_directory", type=Path)
    parser.add_argument("output_directory", type=Path, help="receives checkpoint.pt and segmenter.onnx")
    parser.add_argument("--initial-checkpoint", type=Path, help="by default, random weights")
    parser.add_argument("--seconds", type=float, default=1500, help="0 only exports")
    parser.add_argument("--learning-rate", type=float, default=2.5e-3)
    parser.add_argument("--final-learning-rate", type=float, default=0)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random.seed(options.seed)
    torch.manual_seed(options.seed)
    options.output_directory.mkdir(parents=True, exist_ok=True)
    cases, network = load_cases(options.case_directory), load_network(options.initial_checkpoint)
    if options.seconds > 0:
        learning_rates = options.learning_rate, options.final_learning_rate
        checkpoint_path = options.output_directory / "checkpoint.pt"
        network = train_network(network, cases, checkpoint_path, options.seconds, learning_rates)
    export_model(network, cases, options.output_directory / "segmenter.onnx")


main()
