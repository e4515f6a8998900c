"""The learners: from trajectories to better weights."""

from mla_gym.training.algorithms.base import Learner
from mla_gym.training.algorithms.dqn import DQN
from mla_gym.training.algorithms.poca import POCA
from mla_gym.training.algorithms.ppo import PPO
from mla_gym.training.algorithms.sac import SAC

LEARNERS: dict[str, type[Learner]] = {"ppo": PPO, "poca": POCA, "sac": SAC, "dqn": DQN}
"""The learner of each `trainer_type`."""
