"""What Unity writes into a sensor's name: the size of a vector, and the frames of a stack."""

import re

from mla_gym.specs import ObservationSpec

_STACK = re.compile(r"StackingSensor_size(\d+)_")
_SIZE_OF_A_VECTOR = re.compile(r"(?<=^VectorSensor)_size\d+")


def frames_of(sensor: ObservationSpec) -> int:
    """Return how many frames Unity has stacked on the last axis of a sensor."""
    found = _STACK.match(sensor.name)
    frames = int(found[1]) if found else 1
    return frames if frames and sensor.shape[-1] % frames == 0 else 1


def frame_width(sensor: ObservationSpec) -> int:
    """Return how much of a sensor's last axis one frame takes."""
    return sensor.shape[-1] // frames_of(sensor)


def lasting_name(sensor: ObservationSpec) -> str:
    """Return the part of a sensor's name that stays when its size or its stack changes.

    "StackingSensor_size3_VectorSensor_size8" gives "VectorSensor".
    """
    return _SIZE_OF_A_VECTOR.sub("", _STACK.sub("", sensor.name))
