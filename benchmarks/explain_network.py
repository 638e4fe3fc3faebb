"""Compare `duti.explain` with dattri's influence functions, on a small network with a relabelled cluster.

python benchmarks/explain_network.py [--seeds N] [--steps N]      # needs `pip install --no-deps dattri`

A network learns 1,200 digits, of which a cluster of 30 has another label and 4% have a random one. Up to ten
held-out digits that it gets wrong, and gets right when trained on the true labels, are its failures.
Precision is the fraction of the cited rows whose labels are wrong. An influence function cites each failure's
most harmful rows: ten, and in the last column only as many as duti cited for it.
"""

import argparse
import time

import numpy as np
import torch
from dattri.algorithm.influence_function import IFAttributorCG, IFAttributorExplicit
from dattri.task import AttributionTask
from sklearn.datasets import load_digits
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import duti

TRAINING_ROWS, CLUSTER_ROWS, FLIP_RATE, MAX_FAILURES, MAX_CITED_ROWS = 1200, 30, 0.04, 10, 10
DAMPING = 0.01
PEERS = {"dattri, explicit Hessian": IFAttributorExplicit, "dattri, conjugate gradients": IFAttributorCG}


def corrupt_labels(images: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    flipped = (truth + torch.randint_like(truth, 1, 10)) % 10
    given = torch.where(torch.rand(len(truth)) < FLIP_RATE, flipped, truth)
    distances = (images - images[0]).square().sum(dim=1) + 1e9 * (truth != truth[0])
    given[distances.argsort()[:CLUSTER_ROWS]] = (truth[0] + 1) % 10
    return given


def train_network(images: torch.Tensor, labels: torch.Tensor, step_count: int) -> torch.nn.Module:
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.02, weight_decay=1e-4)
    for _ in range(step_count):
        optimizer.zero_grad()
        cross_entropy(network(images), labels).backward()
        optimizer.step()
    return network


def cite_with_duti(
    network: torch.nn.Module, train: TensorDataset, failures: TensorDataset
) -> list[np.ndarray]:
    causes = duti.explain(train, failures=failures, model=network, max_rows=MAX_CITED_ROWS).causes
    return [causes.filter(failure=index)["id"].to_numpy() for index in range(len(failures))]


def cite_with_peer(
    attributor_class: type, network: torch.nn.Module, train: TensorDataset, failures: TensorDataset
) -> list[np.ndarray]:
    def compute_loss(parameters: dict, batch: tuple) -> torch.Tensor:
        return cross_entropy(torch.func.functional_call(network, parameters, batch[0]), batch[1])

    task = AttributionTask(compute_loss, network, network.state_dict())
    attributor = attributor_class(task, regularization=DAMPING)
    loader = DataLoader(train, batch_size=len(train))
    attributor.cache(loader)
    with torch.no_grad():
        scores = attributor.attribute(loader, DataLoader(failures, batch_size=len(failures)))
    return list(scores.T.argsort(dim=1)[:, :MAX_CITED_ROWS].numpy())  # a harmful row has a negative score


def measure_methods(seed: int, step_count: int) -> dict[str, list[float]]:
    """Return each method's seconds, precision, and precision at duti's number of rows."""
    pixels, digits = load_digits(return_X_y=True)
    torch.manual_seed(seed)
    order = torch.randperm(len(digits))
    images, test_images = (torch.tensor(pixels).float() / 16)[order].tensor_split([TRAINING_ROWS])
    truth, test_truth = torch.tensor(digits)[order].tensor_split([TRAINING_ROWS])
    given = corrupt_labels(images, truth)
    network, clean_network = (train_network(images, labels, step_count) for labels in (given, truth))
    is_right, is_right_if_clean = (
        each(test_images).argmax(1) == test_truth for each in (network, clean_network)
    )
    rows = (~is_right & is_right_if_clean).nonzero()[:MAX_FAILURES, 0]
    arguments = network, TensorDataset(images, given), TensorDataset(test_images[rows], test_truth[rows])

    citations, scores = {}, {}
    for name in ("duti", *PEERS):
        start = time.perf_counter()
        citations[name] = (
            cite_with_peer(PEERS[name], *arguments) if name in PEERS else cite_with_duti(*arguments)
        )
        seconds = time.perf_counter() - start
        matched = [each[: len(own)] for each, own in zip(citations[name], citations["duti"], strict=True)]
        is_wrong = (given != truth).numpy()
        scores[name] = [
            seconds,
            *(is_wrong[np.unique(np.concatenate(each))].mean() for each in (citations[name], matched)),
        ]
    return scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=150, help="of full-batch training")
    options = parser.parse_args()
    measure_methods(options.seeds, options.steps)  # imports and first calls are not timed
    runs = [measure_methods(seed, options.steps) for seed in range(options.seeds)]
    print("| Method | Seconds | Precision | Precision at duti's count |\n|---|---|---|---|")
    for name in runs[0]:
        print(f"| {name} |", *(f"{value:.2f} |" for value in np.mean([run[name] for run in runs], axis=0)))
