"""A user's trained `torch.nn.Module`, linearized in its last layer. It is left as it was found."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duti.errors import DutiError, translate_errors
from duti.utils.arrays import Floats, Ints
from duti.utils.text import format_count, format_list, quote_value, to_text

BATCH_SIZE = 256
MAX_INPUT_COLUMNS = 1024  # a larger image is pooled, and token ids are hashed to this many indicators
LABEL_KEYS = ("labels", "label")  # of a dataset whose items are keyword arguments, as in transformers
INPUT_REQUIREMENTS = "Give a tensor that it accepts, or a Dataset of (input, label) pairs or of its keywords."


@dataclass(frozen=True, eq=False)
class LinearizedRows:
    """Rows as a network's last linear layer sees them."""

    inputs: Floats  # the network's input, as a matrix
    features: Floats  # that layer's input: (rows, features)
    logits: Floats  # that layer's output: (rows, outputs)
    values: Floats  # the network's output, after any final activation or scaling: (rows, outputs)
    labels: NDArray[Any] | None
    weight_variance: float  # the mean square of that layer's weights

    @classmethod
    def concatenate(cls, parts: Sequence["LinearizedRows"], rows: Ints) -> "LinearizedRows":
        """Return `rows` of all `parts` together, without their inputs and labels."""
        features, logits, values = (
            np.concatenate([getattr(part, name) for part in parts])[rows]
            for name in ("features", "logits", "values")
        )
        return cls(np.zeros((len(rows), 0)), features, logits, values, None, parts[0].weight_variance)

    def compute_outputs(self, classes: NDArray[Any]) -> Floats:
        """Return the logit of each of `classes` or, if there are none, the values.

        A class is the number of its output, or else the outputs are in the classes' sorted order. A single
        logit is that of the second of two classes.
        """
        if not len(classes):
            if (output_count := self.values.shape[1]) > 1:
                raise DutiError(f"model must have one output for numeric labels; got {output_count}.")
            return self.values
        logits = np.pad(self.logits, [(0, 0), (1, 0)]) if self.logits.shape[1] == 1 else self.logits
        names = [to_text(name) for name in classes.tolist()]
        if all(name.isdecimal() and int(name) < logits.shape[1] for name in names):
            return logits[:, list(map(int, names))]
        if len(names) != logits.shape[1]:
            raise DutiError(
                f"model has {format_count(self.logits.shape[1], 'output')}, and the classes are "
                f"{format_list(map(quote_value, names))}. Label each row with the index of its output."
            )
        return logits[:, np.argsort(np.argsort(classes))]


def is_network(model: Any) -> bool:
    """Return whether `model` is a `torch.nn.Module`, without importing torch."""
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def is_torch_dataset(inputs: Any) -> bool:
    return "torch" in sys.modules and isinstance(inputs, sys.modules["torch"].utils.data.Dataset)


def linearize_network(network: Any, inputs: Any, labels: Any = None) -> LinearizedRows:
    """Run `network` on its own device, in evaluation mode.

    `inputs` is a tensor, an array, or a `Dataset` of (input, label) pairs or of keyword arguments. `labels`
    replace those of a dataset.
    """
    import torch

    if not any(isinstance(module, torch.nn.Linear) for module in network.modules()):
        raise DutiError(f"model must end in a torch.nn.Linear layer; {type(network).__name__} has none.")
    parameter, batches, batch_labels = next(network.parameters()), [], []

    def to_input(tensor: Any) -> Any:
        return tensor.to(parameter.device, parameter.dtype if tensor.is_floating_point() else None)

    with (
        translate_errors("model could not be run on the inputs", INPUT_REQUIREMENTS),
        _record_linear_calls(network) as last_call,
        torch.no_grad(),
    ):
        for batch, batch_label in _iter_batches(inputs):
            if isinstance(batch, Mapping):
                output = network(**{name: to_input(tensor) for name, tensor in batch.items()})
            else:
                output = network(to_input(batch))
            arrays = _flatten_input(batch), *_extract_last_layer(last_call, getattr(output, "logits", output))
            batches.append([_to_numpy(array) for array in arrays])
            batch_labels += [] if batch_label is None else [_to_numpy(batch_label)]
    if not batches:
        raise DutiError("The inputs of model have no rows. Give at least one.")
    labels = np.concatenate(batch_labels) if labels is None and batch_labels else _to_numpy(labels)
    flattened, features, logits, values = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
    weight_variance = float(last_call[0].weight.detach().square().mean())
    return LinearizedRows(flattened, features, logits, values, labels, weight_variance)


def split_inputs(rows: Any) -> tuple[Any, Any]:
    """Return the inputs and labels of trusted `rows`, which are a `Dataset` or a pair (inputs, labels)."""
    if is_torch_dataset(rows):
        return rows, None
    if not (isinstance(rows, tuple | list) and len(rows) == 2):
        raise DutiError(
            "With tensors or a Dataset for training, give trusted rows and failures as a Dataset or as "
            f"(X, y); got a {type(rows).__name__}."
        )
    return rows[0], rows[1]


def get_input(inputs: Any, index: int) -> NDArray[Any]:
    """Return one row of the `inputs` of `linearize_network`. It is empty if they cannot be indexed."""
    if isinstance(inputs, sys.modules["torch"].utils.data.IterableDataset):
        return np.zeros(0)
    item = inputs[index]
    if isinstance(item, Mapping):
        item = next(value for name, value in item.items() if name not in LABEL_KEYS)
    elif is_torch_dataset(inputs) and isinstance(item, tuple | list):
        item = item[0]
    return np.asarray(_to_numpy(item), float)


def _iter_batches(inputs: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each batch's tensor or keyword arguments, with its labels or None."""
    import torch

    if not is_torch_dataset(inputs):
        tensor = inputs if torch.is_tensor(inputs) else torch.from_numpy(np.array(inputs))
        yield from ((tensor[start : start + BATCH_SIZE], None) for start in range(0, len(tensor), BATCH_SIZE))
        return
    # Without a generator of its own, the loader would advance the user's global random state.
    for batch in torch.utils.data.DataLoader(inputs, BATCH_SIZE, generator=torch.Generator()):
        if isinstance(batch, Mapping):
            keywords = {name: tensor for name, tensor in batch.items() if name not in LABEL_KEYS}
            yield keywords, next((batch[name] for name in LABEL_KEYS if name in batch), None)
        else:
            first, labels, *_ = (batch, None) if torch.is_tensor(batch) else (*batch, None)
            yield first, labels


@contextmanager
def _record_linear_calls(network: Any) -> Iterator[list[Any]]:
    """Put `network` in evaluation mode, and yield a list of the latest linear layer, input and output."""
    import torch

    last_call: list[Any] = []

    def record_call(layer: Any, arguments: tuple[Any, ...], output: Any) -> None:
        last_call[:] = layer, arguments[0], output

    with ExitStack() as stack:
        for module in network.modules():
            stack.callback(setattr, module, "training", module.training)
            if isinstance(module, torch.nn.Linear):
                stack.enter_context(module.register_forward_hook(record_call))
        network.eval()
        yield last_call


def _flatten_input(batch: Any) -> Any:
    """Return one batch of `LinearizedRows.inputs`. Of keyword arguments, the first is the input."""
    import torch

    tensor = next(iter(batch.values())) if isinstance(batch, Mapping) else batch
    if tensor.dtype in (torch.int32, torch.int64):
        buckets = tensor.reshape(len(tensor), -1).long() % MAX_INPUT_COLUMNS
        return torch.zeros(len(tensor), MAX_INPUT_COLUMNS, device=tensor.device).scatter_(1, buckets, 1)
    if tensor.ndim > 2 and tensor[0].numel() > MAX_INPUT_COLUMNS:
        side = max(isqrt(MAX_INPUT_COLUMNS // tensor[0, ..., 0, 0].numel()), 1)
        tensor = torch.nn.functional.adaptive_avg_pool2d(tensor.float(), side)
    return tensor.reshape(len(tensor), -1)


def _extract_last_layer(last_call: list[Any], output: Any) -> tuple[Any, Any, Any]:
    """Return one batch of `LinearizedRows.features`, `logits` and `values`, given the network's `output`."""
    _, features, logits = last_call
    if features.ndim != 2 or getattr(output, "shape", None) not in (logits.shape, logits.shape[:-1]):
        raise DutiError(
            "model must return the output of a torch.nn.Linear layer with input shape (batch, features); "
            f"its last one has input shape {tuple(features.shape)} and output shape {tuple(logits.shape)}."
        )
    return features, logits, output.reshape(logits.shape)


def _to_numpy(values: Any) -> Any:
    """Convert a tensor on any device to an array, and return any other value unchanged."""
    if not sys.modules["torch"].is_tensor(values):
        return values
    is_half_precision = values.is_floating_point() and values.element_size() < 4  # NumPy has no bfloat16
    return (values.float() if is_half_precision else values).numpy(force=True).copy()
