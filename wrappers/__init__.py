"""Wrappers for any Gymnasium or PettingZoo env, each for single, vector and parallel envs."""

from .box_actions import BoxActions, ParallelBoxActions, VectorBoxActions
from .flatten import FlattenObservation, ParallelFlattenObservation, VectorFlattenObservation
from .frame_stack import FrameStack, ParallelFrameStack, VectorFrameStack
from .record_demo import RecordDemo

__all__ = [
    "BoxActions",
    "FlattenObservation",
    "FrameStack",
    "ParallelBoxActions",
    "ParallelFlattenObservation",
    "ParallelFrameStack",
    "RecordDemo",
    "VectorBoxActions",
    "VectorFlattenObservation",
    "VectorFrameStack",
]
