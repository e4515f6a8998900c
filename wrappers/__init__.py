"""Wrappers for any Gymnasium or PettingZoo env, each for single, vector and parallel envs."""

from .box_actions import BoxActions, ParallelBoxActions, VectorBoxActions
from .branches import FlattenBranches, ParallelFlattenBranches, VectorFlattenBranches
from .episode_statistics import VectorEpisodeStatistics
from .flatten import FlattenObservation, ParallelFlattenObservation, VectorFlattenObservation
from .frame_stack import FrameStack, ParallelFrameStack, VectorFrameStack
from .masks import (
    AECMaskInObservation,
    MaskInObservation,
    ParallelMaskInObservation,
    VectorMaskInObservation,
)
from .record_demo import RecordDemo

__all__ = [
    "AECMaskInObservation",
    "BoxActions",
    "FlattenBranches",
    "FlattenObservation",
    "FrameStack",
    "MaskInObservation",
    "ParallelBoxActions",
    "ParallelFlattenBranches",
    "ParallelFlattenObservation",
    "ParallelFrameStack",
    "ParallelMaskInObservation",
    "RecordDemo",
    "VectorBoxActions",
    "VectorEpisodeStatistics",
    "VectorFlattenBranches",
    "VectorFlattenObservation",
    "VectorFrameStack",
    "VectorMaskInObservation",
]
