"""What each allocation is for, told from where it was made and where it was freed."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd

from kitlib.analysis.memory.lifetimes import BEFORE, UNKNOWN
from kitlib.case.schema import ROLE

ROLES: list[str] = list(ROLE.dtype.categories)
PARAMETERS, GRADIENTS, OPTIMIZER, ACTIVATIONS, TEMPORARY, OTHER = range(len(ROLES))


class Phase(IntEnum):
    """The part of a training step that a stack lies in."""

    OUTSIDE = 0
    BUILDING = 1
    FORWARD = 2
    BACKWARD = 3
    STEP = 4
    NEW_STATE = 5
    ZERO_GRAD = 6


# Frames are matched as "file:function", and a stack has the phase of its innermost frame that matches.
_SIGNS = {
    Phase.ZERO_GRAD: r"torch/(?:optim/|nn/modules/)[\w/]+\.py:zero_grad$|^:Optimizer\.zero_grad#",
    Phase.NEW_STATE: r"torch/optim/\w+\.py:(?:_init_group|load_state_dict|__init__)$",
    Phase.STEP: r"torch/optim/|^:Optimizer\.step#",
    Phase.BUILDING: r"torch/nn/modules/\w+\.py:(?:_apply|__init__)$|torch/nn/parameter\.py:"
    r"|(?:transformers|diffusers)/[\w/]+\.py:(?:from_pretrained|_materialize_copy)$"
    r"|accelerate/utils/modeling\.py:set_module_tensor_to_device$",
    Phase.BACKWARD: r"torch/autograd/\w+\.py:(?:backward|grad|_engine_run_backward)$|torch/_tensor\.py:backward$"
    r"|torch/utils/checkpoint\.py:(?:unpack_hook|backward)$|torch/_functorch/[\w/]+\.py:backward$"
    r"|:torch::autograd::Engine::|^:autograd::engine::",
    Phase.FORWARD: r"torch/nn/modules/module\.py:(?:_call_impl|__call__)$|\.py:forward$",
}
_OWN_STEP = r"torch/optim/\w+\.py:step$"


@dataclass(frozen=True)
class Phases:
    """For each block."""

    born: np.ndarray
    freed: np.ndarray
    run: np.ndarray
    """Numbers each run of allocations in one phase, such as one forward pass."""
    run_end: np.ndarray
    """The position at which the next run starts."""


def phases_of(blocks: pd.DataFrame, backtraces: pd.DataFrame, length: int, is_snapshot: bool) -> Phases:
    of_stack = _phases_of_stacks(backtraces)
    # Backward runs on a thread of its own, for which a snapshot has no Python frames.
    is_training = of_stack.isin([Phase.FORWARD, Phase.BACKWARD, Phase.STEP, Phase.ZERO_GRAD]).any()
    without_stack = Phase.BACKWARD if is_training and is_snapshot else Phase.OUTSIDE

    def of(stacks: pd.Series, is_event: pd.Series) -> np.ndarray:
        known = np.append(of_stack.to_numpy(np.int64), Phase.OUTSIDE)[of_stack.index.get_indexer(pd.Index(stacks))]
        return np.where((stacks == UNKNOWN) & is_event, without_stack, known)

    born = of(blocks["stack"], blocks["born"] != BEFORE)
    freed = of(blocks["freed_by"], blocks["died"] < length)
    stage = np.where(born == Phase.NEW_STATE, Phase.STEP, born)
    # The order of the blocks from before the history is not known, so they are one run.
    run = _runs(np.where(blocks["born"] == BEFORE, UNKNOWN, stage))
    return Phases(born, freed, run, _next_run(blocks, run, length))


def _runs(values: np.ndarray) -> np.ndarray:
    return np.cumsum(np.diff(values, prepend=values[:1]) != 0)


def _next_run(blocks: pd.DataFrame, run: np.ndarray, after_the_last: int) -> np.ndarray:
    return np.append(blocks["born"].to_numpy(), after_the_last)[np.searchsorted(run, run, "right")]


def _phases_of_stacks(backtraces: pd.DataFrame) -> pd.Series:
    frames = backtraces.sort_values(["stack_id", "depth"])
    codes, names = pd.factorize(frames["file"].fillna("") + ":" + frames["function"].fillna(""))
    distinct = pd.Series(names).str.replace("\\", "/")

    def match(pattern: str) -> pd.Series:
        return pd.Series(distinct.str.contains(pattern).to_numpy(bool)[codes], frames["stack_id"].to_numpy("int64"))

    # An optimizer's own step that calls code from elsewhere is running a closure, which is no part of the step.
    calls_elsewhere = (match(r"\.py:") & ~match(r"(?:^|/)torch/")).groupby(level=0).cummax()
    is_around_closure = (match(_OWN_STEP) & calls_elsewhere).groupby(level=0).cummax()
    phase = pd.Series(np.select(list(map(match, _SIGNS.values())), list(_SIGNS), Phase.OUTSIDE), calls_elsewhere.index)
    phase = phase[(phase != Phase.OUTSIDE) & ~is_around_closure]

    innermost = phase[~phase.index.duplicated()]
    # A forward pass inside backward computes a checkpoint again.
    is_recomputed = (innermost == Phase.FORWARD) & innermost.index.isin(phase.index[phase == Phase.BACKWARD])
    return innermost.mask(is_recomputed, Phase.BACKWARD)


def roles_of(blocks: pd.DataFrame, phases: Phases, length: int) -> np.ndarray:
    """Each block's role. One that the format stated stands."""
    born, freed = phases.born, phases.freed
    size, died = blocks["size"].to_numpy(), blocks["died"].to_numpy()
    is_older = blocks["born"].to_numpy() == BEFORE
    is_freed = died < length
    is_brief = is_freed & (died < phases.run_end) & (freed == born) & ~is_older

    parameter_sizes = size[born == Phase.BUILDING]
    fits_a_parameter = np.isin(size, parameter_sizes) if len(parameter_sizes) else phases.run_end < length
    is_line_over = is_freed & (blocks["freed_by"] == blocks["stack"]).to_numpy() & (blocks["stack"] != UNKNOWN)
    # With no later allocation, the block may have been held until the program unwound.
    is_line_over &= died < _next_run(blocks, _runs(blocks["stack"].to_numpy()), BEFORE)
    choices: list[tuple[Any, Any]] = [
        (blocks["role"] != UNKNOWN, blocks["role"]),
        (born == Phase.BUILDING, PARAMETERS),
        (born == Phase.NEW_STATE, OPTIMIZER),
        (is_freed & (freed == Phase.ZERO_GRAD), GRADIENTS),
        (is_brief & (born != Phase.OUTSIDE), TEMPORARY),
        (born == Phase.STEP, OPTIMIZER),
        ((born == Phase.BACKWARD) & fits_a_parameter, GRADIENTS),
        (_is_workspace(blocks, phases, length), OTHER),
        ((born == Phase.BACKWARD) & is_freed, TEMPORARY),
        ((born == Phase.FORWARD) | (is_freed & (freed == Phase.BACKWARD)), ACTIVATIONS),
        (is_line_over, TEMPORARY),
    ]
    roles = np.select([np.asarray(test) for test, _ in choices], [role for _, role in choices], UNKNOWN)
    return np.where(roles == UNKNOWN, _like_their_kin(blocks, roles), roles)


def _is_workspace(blocks: pd.DataFrame, phases: Phases, length: int) -> np.ndarray:
    """A library such as cuBLAS takes its workspace in its first call, and keeps it when the others are freed."""
    is_kept = (blocks["died"] == length).to_numpy() & (phases.born == Phase.FORWARD)
    if not is_kept.any():
        return is_kept
    kin = blocks.assign(run=phases.run, is_freed=blocks["died"] < length)
    kin = kin[kin["stack"].isin(kin["stack"][is_kept])]
    of_stack = kin.groupby("stack")
    is_first = (kin["run"] == of_stack["run"].transform("min")) & ~kin.duplicated(["stack", "size"], keep=False)
    last_backward = blocks["born"][phases.born == Phase.BACKWARD].max()
    is_left_over = is_first & (of_stack["is_freed"].transform("any") | (kin["born"] < last_backward))
    return is_kept & is_left_over.reindex(blocks.index, fill_value=False).to_numpy()


def _like_their_kin(blocks: pd.DataFrame, roles: np.ndarray) -> np.ndarray:
    """A block whose end tells nothing, as after a failure, is an activation if others from its stack were."""
    saving_stacks = blocks["stack"][(roles == ACTIVATIONS) & (blocks["stack"] != UNKNOWN)].unique()
    return np.where(blocks["stack"].isin(saving_stacks), ACTIVATIONS, OTHER)
