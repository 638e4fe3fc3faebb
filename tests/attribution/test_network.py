"""A trained `torch.nn.Module` in `explain`, `debug` and `correction_path`."""

import copy

import numpy as np
import pytest

import duti

WRONG_ROWS = np.arange(3, 240, 20)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def images(torch):
    """Return noisy 6 x 6 images of three classes, with their true and given labels."""
    generator, truth = torch.Generator().manual_seed(0), torch.arange(240) % 3
    templates = torch.randn(3, 1, 6, 6, generator=generator)
    given = truth.clone()
    given[WRONG_ROWS] = (truth[WRONG_ROWS] + 1) % 3
    return templates[truth] + torch.randn(240, 1, 6, 6, generator=generator) / 2, truth, given


def train_network(torch, inputs, labels, step_count):
    torch.manual_seed(0)
    layers = torch.nn.Flatten(), torch.nn.Linear(36, 32), torch.nn.BatchNorm1d(32), torch.nn.ReLU()
    network = torch.nn.Sequential(*layers, torch.nn.Linear(32, 3))
    for _ in range(step_count):
        network.zero_grad()
        torch.nn.functional.cross_entropy(network(inputs), labels).backward()
        for parameter in network.parameters():
            parameter.data -= parameter.grad
    return network


@pytest.fixture(scope="module")
def memorizing_network(torch, images):
    return train_network(torch, images[0], images[2], 300)


def test_explain_cites_the_memorized_label_and_leaves_the_network_unchanged(
    torch, images, memorizing_network
):
    (inputs, truth, given), network = images, memorizing_network
    network[3].eval()
    state, modes = copy.deepcopy(network.state_dict()), [module.training for module in network.modules()]
    random_state = torch.get_rng_state()
    dataset, failures = (
        torch.utils.data.TensorDataset(inputs, given),
        (inputs[[3, 23]] + 0.01, truth[[3, 23]]),
    )
    explanation = duti.explain(dataset, failures=failures, model=network)

    assert explanation.failures["cause"].to_list() == ["labels"] * 2
    assert explanation.causes.group_by("failure", maintain_order=True).first()["id"].to_list() == [3, 23]
    assert set(explanation.causes["id"]) <= set(WRONG_ROWS)
    assert "last layer" in explanation.evidence
    assert explanation.to_html().count("<img") == 2 + len(explanation.causes)
    assert all(torch.equal(value, network.state_dict()[name]) for name, value in state.items())
    assert [module.training for module in network.modules()] == modes
    assert not network[-1]._forward_hooks and torch.equal(torch.get_rng_state(), random_state)


def test_debug_finds_the_labels_that_a_network_has_memorized(images, memorizing_network):
    inputs, truth, given = images
    result = duti.debug(inputs, given, model=memorizing_network)
    assert result.corrected(accept_flagged=True).tolist() == truth.tolist()
    assert "memorized" in " ".join(result.notes)


def test_large_images_and_keyword_arguments_are_accepted(torch, images, memorizing_network):
    class Wrapper(torch.nn.Sequential):
        def forward(self, pixel_values):
            return super().forward(pixel_values)

    class Records(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            return dict(zip(["pixel_values", "labels"], super().__getitem__(index), strict=True))

    (inputs, truth, given), network = images, Wrapper(torch.nn.AvgPool2d(6), memorizing_network)
    large = torch.nn.functional.interpolate(inputs, scale_factor=6)
    explanation = duti.explain(Records(large, given), failures=Records(large[[3]], truth[[3]]), model=network)
    assert explanation.causes["id"][0] == 3 and "memorized" in " ".join(explanation.notes)


def test_debug_uses_the_features_of_a_network_that_has_not_memorized(torch, images):
    inputs, truth, given = images
    result = duti.debug(inputs, given, model=train_network(torch, inputs, given, 3))
    assert result.corrected(accept_flagged=True).tolist() == truth.tolist()
    assert "last layer as features" in " ".join(result.notes)


def test_the_correction_path_runs_on_the_last_layer(torch, images):
    inputs, truth, given = images
    network, trusted = (
        train_network(torch, inputs, given, 3),
        torch.utils.data.TensorDataset(inputs[60:90], truth[60:90]),
    )
    path = duti.correction_path(inputs, given, trusted, model=network, lam=0.1, budget=len(WRONG_ROWS))
    assert sorted(path.ranking[: len(WRONG_ROWS)]) == WRONG_ROWS.tolist()
    assert path.classes.tolist() == [0, 1, 2]


def test_a_regression_network_takes_a_table(torch):
    rng = np.random.default_rng(0)
    size = rng.uniform(1, 2, 200)
    price = 3 * size + rng.normal(size=200) / 20 + 100 * (np.arange(200) < 2)
    network, (slope, intercept) = torch.nn.Linear(1, 1), np.polyfit(size, price, 1)
    network.weight.data[:], network.bias.data[:] = slope, intercept
    failures = {"size": [size[:2].mean()], "price": [3 * size[:2].mean()]}
    explanation = duti.explain({"size": size, "price": price}, "price", failures, model=network)
    assert explanation.failures["fixed"].to_list() == [True]
    assert sorted(explanation.causes["id"]) == [0, 1]


def test_unsupported_networks_are_named(torch, images, memorizing_network):
    inputs, _, given = images
    with pytest.raises(duti.DutiError, match=r"must end in a torch\.nn\.Linear"):
        duti.debug(inputs, given, model=torch.nn.Conv2d(1, 3, 6))
    with pytest.raises(duti.DutiError, match="could not be run"):
        duti.debug(inputs[..., :5], given, model=memorizing_network)
    with pytest.raises(duti.DutiError, match=r"could not be run.*or a Dataset"):
        duti.debug(torch.utils.data.DataLoader(inputs), given, model=memorizing_network)
    with pytest.raises(duti.DutiError, match="one output for numeric labels"):
        duti.debug(inputs[:40], torch.arange(40) / 7, model=memorizing_network, task="regression")
    with pytest.raises(duti.DutiError, match="has 3 outputs"):
        duti.debug(inputs, given + 5 * (given == 2) * (torch.arange(240) % 2), model=memorizing_network)
    assert memorizing_network.training
