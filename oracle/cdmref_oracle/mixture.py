"""The marginal log-likelihood as one PyTensor operation, which is where sampling spends its time.

Items are cut into runs. Each distinct set of answers to a run (a *piece*) gets its likelihood
once, so a response pattern costs one product per run and no exponential. The tests hold the
value and the gradient to those of `autodiff`, which come from PyMC's own densities.
"""

import inspect
import zlib
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from .arrays import Floats, Indices
from .problem import MISSING, Problem, answer_keys, distinct_rows

_RUN_ITEMS = 7
# Each piece is scaled to a sum of one, and their product again this often, against underflow.
_RUNS_BETWEEN_RESCALINGS = 16


def mixture_data(problem: Problem) -> dict[str, Any]:
    """Collapse the responses to weighted distinct response patterns, each a row of pieces."""
    counted = problem.row_weights > 0
    keys, n_items = answer_keys(problem.answers[counted], _RUN_ITEMS), len(problem.q)
    groups = np.arange(problem.design.n_groups)[:, None]
    first_items = groups * n_items + np.arange(0, n_items, _RUN_ITEMS)
    runs = np.arange(first_items.size).reshape(first_items.shape)
    keys = keys * runs.size + runs[problem.group_of_row[counted]]
    found = np.flatnonzero(np.bincount(keys.ravel("K")))
    digits = (found // runs.size)[:, None] // 3 ** np.arange(_RUN_ITEMS)[::-1] % 3
    piece_of = np.searchsorted(found, keys)
    holders, pattern_of = distinct_rows([problem.group_of_row[counted], *piece_of.T])
    return {
        "pieces": np.column_stack([digits + MISSING, first_items.ravel()[found % runs.size]]),
        "response_patterns": np.ascontiguousarray(piece_of[holders]),
        "pattern_weights": np.bincount(pattern_of, problem.row_weights[counted]),
    }


def _value_and_gradient(
    table: Floats, proportions: Floats, pieces: Indices, patterns: Indices, weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """`table` is item x profile, for one group after another, and `proportions` group x profile.

    A piece is its answers, then the row of its first item. A group's first pieces carry its
    proportions.
    """
    n_items, n_classes = table.shape
    group_items = n_items // len(proportions)
    likelihood = np.empty((len(pieces), n_classes))
    mass = np.zeros((len(pieces), n_classes))
    log_scale = np.empty(len(pieces))
    for piece in range(len(pieces)):
        group, place = divmod(pieces[piece, _RUN_ITEMS], group_items)
        for c in range(n_classes):
            likelihood[piece, c] = 1.0 if place else proportions[group, c]
        for offset in range(_RUN_ITEMS):
            answer, item = pieces[piece, offset], pieces[piece, _RUN_ITEMS] + offset
            if answer != MISSING:
                for c in range(n_classes):
                    likelihood[piece, c] *= (1 - answer) + (2 * answer - 1) * table[item, c]
        scale = 0.0
        for c in range(n_classes):
            scale += likelihood[piece, c]
        log_scale[piece] = np.log(scale)
        for c in range(n_classes):
            likelihood[piece, c] /= scale

    total = 0.0
    joint = np.empty(n_classes)
    for row in range(len(patterns)):
        at = np.uint64(patterns[row, 0])  # an unsigned index needs no test for wrapping round
        for c in range(n_classes):
            joint[c] = likelihood[at, c]
        log_marginal = log_scale[at]
        for run in range(1, patterns.shape[1]):
            at = np.uint64(patterns[row, run])
            log_marginal += log_scale[at]
            for c in range(n_classes):
                joint[c] *= likelihood[at, c]
            if (run + 1) % _RUNS_BETWEEN_RESCALINGS == 0:
                scale = 0.0
                for c in range(n_classes):
                    scale += joint[c]
                log_marginal += np.log(scale)
                for c in range(n_classes):
                    joint[c] /= scale
        marginal = 0.0
        for c in range(n_classes):
            marginal += joint[c]
        total += weights[row] * (log_marginal + np.log(marginal))
        share = weights[row] / marginal
        for run in range(patterns.shape[1]):
            at = np.uint64(patterns[row, run])
            for c in range(n_classes):
                mass[at, c] += share * joint[c]

    counts = np.zeros((2, n_items, n_classes))
    by_class = np.zeros(proportions.shape)
    for piece in range(len(pieces)):
        first = pieces[piece, _RUN_ITEMS]
        for offset in range(_RUN_ITEMS):
            answer = pieces[piece, offset]
            if answer != MISSING:
                for c in range(n_classes):
                    counts[answer, first + offset, c] += mass[piece, c]
        if first % group_items == 0:
            group = first // group_items
            for c in range(n_classes):
                by_class[group, c] += mass[piece, c] / proportions[group, c]
    by_entry = np.empty((n_items, n_classes))
    for item in range(n_items):
        for c in range(n_classes):
            p = table[item, c]
            by_entry[item, c] = counts[1, item, c] / p - counts[0, item, c] / (1 - p)
    return np.array(total), by_entry, by_class


_compiled = numba.njit(error_model="numpy")(_value_and_gradient)


class MixtureLogLikelihood(Op):
    """The log-likelihood and its two gradients. It can be differentiated once."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Any:
        tensors = [pt.as_tensor(value) for value in inputs]
        return Apply(self, tensors, [pt.dscalar(), tensors[0].type(), tensors[1].type()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        for output, value in zip(outputs, _compiled(*inputs), strict=True):
            output[0] = value

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[position < 2] * 3 for position in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if any(cotangent.type != disconnected_type for cotangent in cotangents[1:]):
            raise NotImplementedError("Use cdmref_oracle.hessian for second derivatives.")
        slopes = [cotangents[0] * slope for slope in outputs[1:]]
        return slopes + [disconnected_type() for _ in inputs[2:]]


@register_funcify_default_op_cache_key(MixtureLogLikelihood)
def _to_numba(op: Any, **kwargs: Any) -> tuple[Any, int]:
    # The checksum keeps PyTensor's disk cache from outliving a change to the loop.
    source = f"{_RUN_ITEMS} {_RUNS_BETWEEN_RESCALINGS}{inspect.getsource(_value_and_gradient)}"
    return numba_njit(_value_and_gradient, error_model="numpy"), zlib.crc32(source.encode())
