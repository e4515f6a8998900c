"""Unity's side in Python: write a `Scene` over NumPy arrays, and use it wherever a build goes."""

from mla_gym.scenes.agents import Agents
from mla_gym.scenes.scene import Scene
from mla_gym.scenes.sensors import BufferSensor, ImageSensor, Sensor, StackingSensor, VectorSensor

__all__ = [
    "Agents",
    "BufferSensor",
    "ImageSensor",
    "Scene",
    "Sensor",
    "StackingSensor",
    "VectorSensor",
]
