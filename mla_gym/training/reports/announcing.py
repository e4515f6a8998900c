"""The analytics records with which a behavior's training begins."""

import platform

import torch

from mla_gym import analytics
from mla_gym.training.algorithms.base import Algorithm
from mla_gym.training.config.run_settings import RunSettings
from mla_gym.version import __version__


def announce(learner: Algorithm, settings: RunSettings, parameter_count: int) -> None:
    """Emit what is known of the trainer, and of how a behavior learns."""
    environment = analytics.TrainingEnvironmentStarted(
        mla_gym_version=__version__,
        python_version=platform.python_version(),
        torch_version=str(torch.__version__),
        torch_device=learner.device.type,
        num_instances=settings.instance_count,
        num_parameters=parameter_count,
    )
    network = learner.settings.network_settings
    features = analytics.TrainingFeatures
    in_use = {
        features.BEHAVIORAL_CLONING: learner.settings.behavioral_cloning,
        features.RECURRENT: network.memory,
        features.SELF_PLAY: learner.settings.self_play,
        features.CURRICULUM: settings.curricula,
    }
    names = learner.settings.reward_signals.in_use
    signals = [bit for bit in analytics.RewardSignals if str(bit.name).lower() in names]
    behavior = analytics.TrainingBehaviorStarted(
        behavior_hash=analytics.hash_name(learner.behavior),
        trainer_type=learner.settings.trainer_type,
        reward_signals=analytics.RewardSignals(sum(signals)),
        features=features(sum(feature for feature, is_used in in_use.items() if is_used)),
        visual_encoder=network.vis_encode_type,
        layers=network.num_layers,
        hidden_units=network.hidden_units,
    )
    analytics.emit(environment)
    analytics.emit(behavior)
