"""A crew with a worker for each instance, in other processes or on other machines.

No worker waits for another. Their replies are taken in the order of their instances, so neither
their timing nor their places change the result.
"""

import collections
import dataclasses
import functools
import logging
import pickle
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple

from mla_gym.errors import LaunchError, PlayerExitedError, warn
from mla_gym.evaluation.scores import Scores
from mla_gym.policies.interface import PolicyLike
from mla_gym.session import SEED_STRIDE
from mla_gym.training.workers.crew import Crew
from mla_gym.training.workers.hosts import Host, Reply, Site, Task
from mla_gym.training.workers.orders import Harvest, Introduction, Launch, Orders
from mla_gym.training.workers.worker import Worker

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.05  # how soon Ctrl-C is noticed on Windows
_SECONDS_TO_LEAVE = 2  # besides those in which a build may save


class _Call(NamedTuple):
    """A task that the host for some instances has got, and its replies to come."""

    instances: range
    host: Host
    replies: Sequence[futures.Future[bytes]]


class RemoteCrew(Crew):
    """Starts its hosts at once, and replaces any that dies.

    Args:
        launch: How to start the game. It must be fit to pickle.
        site: Where the hosts run.
    """

    overlaps = True
    plays_alone = True

    def __init__(self, launch: Launch, site: Site) -> None:
        self.busy_share = site.busy_share
        self._launch = launch
        self._site = site
        self._hosts: dict[range, Host] = {}
        self._launches: list[_Call] = []  # that have not been heard of yet
        self._rounds = collections.deque[list[_Call]]()
        self._orders: Orders | None = None  # the latest, unless a host has been replaced since
        self._parameters: Mapping[str, Any] = {}
        self._losses = collections.Counter[range]()  # since each host's last harvest
        self._replacements = 0
        try:
            self._start(site.shares, launch)
        except BaseException:
            self.close()
            raise

    def meet(self) -> Introduction:
        introductions = self._take_launches(lambda: False)
        behaviors = {name: each for own, _ in introductions for name, each in own.items()}
        return introductions[0]._replace(behaviors=behaviors)

    def order(self, orders: Orders) -> None:
        news = orders.after(self._orders) if self._orders else orders
        self._orders = orders
        self._parameters = orders.parameters
        task = functools.partial(Worker.collect, orders=news.share(self._launch.instances))
        self._rounds.append(self._call(task, self._hosts))

    def harvest(self, must_stop: Callable[[], bool]) -> Harvest:
        calls = self._rounds.popleft()
        self._take_launches(must_stop)
        harvest = Harvest.join(self._take(calls, must_stop))
        for call in filter(_was_answered, calls):
            del self._losses[call.instances]
        return harvest

    def score(
        self, policies: Mapping[str, PolicyLike], behaviors: Collection[str], episodes: int
    ) -> list[dict[str, Scores]]:
        task = functools.partial(
            Worker.score, policies=policies, behaviors=behaviors, episodes=episodes
        )
        scores = []
        unscored = list(self._hosts)
        while unscored:
            self._take_launches(lambda: False)
            calls = self._call(task, unscored)
            scores += self._take(calls, lambda: False)
            unscored = [call.instances for call in calls if not _was_answered(call)]
        return scores

    def close(self) -> None:
        is_interrupted = isinstance(sys.exception(), KeyboardInterrupt)
        seconds_to_save = 0 if is_interrupted else self._launch.options["timeout_wait"]
        deadline = time.monotonic() + _SECONDS_TO_LEAVE + seconds_to_save
        try:
            for host in self._hosts.values():
                host.dismiss()
            for host in self._hosts.values():
                host.close(max(0, deadline - time.monotonic()))
        except BaseException:  # an interrupt may shorten the wait, but must not spare a host
            for host in self._hosts.values():
                host.close(0)
            raise

    def _start(self, shares: Sequence[range], launch: Launch) -> None:
        self._hosts.update(self._site.start(shares))
        self._launches += self._call(functools.partial(Worker.launch, launch=launch), shares)

    def _call(self, task: Task, shares: Iterable[range]) -> list[_Call]:
        packed = self._site.pack(task)
        return [_Call(each, self._hosts[each], self._hosts[each].submit(packed)) for each in shares]

    def _take_launches(self, meanwhile: Callable[[], object]) -> list[Introduction]:
        launches, self._launches = self._launches, []
        return self._take(launches, meanwhile)

    def _take(self, calls: Sequence[_Call], meanwhile: Callable[[], object]) -> list[Any]:
        """Return what the workers give, by instance. Those of a lost host give nothing."""
        wait_for([reply for call in calls for reply in call.replies], meanwhile)
        replies: dict[int, futures.Future[bytes]] = {}
        for call in calls:
            if _was_answered(call):
                replies |= dict(zip(call.instances, call.replies, strict=True))
            elif call.host is self._hosts[call.instances]:
                self._replace(call)
        pickles = [replies[instance].result() for instance in sorted(replies)]
        logger.debug("The workers have sent %d bytes.", sum(map(len, pickles)))
        return list(map(_value_of, pickles))

    def _replace(self, call: _Call) -> None:
        """Start a host in the place of a lost one, or raise if that has been tried enough."""
        cause = next(filter(None, (reply.exception() for reply in call.replies)))
        loss = f"The worker for the instances {list(call.instances)} is lost. {cause}"
        if not (self._orders or self._replacements):
            raise LaunchError(loss)
        self._losses[call.instances] += 1
        options = dict(self._launch.options)
        if self._losses[call.instances] > options["max_restarts"]:
            raise PlayerExitedError(loss)
        count = (
            f"{self._losses[call.instances]} of at most {options['max_restarts']} times in a row"
        )
        warn(f"Replacing a worker, {count}. {loss}")
        call.host.close(0)
        self._replacements += 1
        self._orders = None
        options["parameters"] = {**options["parameters"], **self._parameters}
        if options["seed"] is not None:  # with which it would play its first episodes again
            options["seed"] += SEED_STRIDE * self._replacements
        self._start([call.instances], dataclasses.replace(self._launch, options=options))


def wait_for(awaited: Collection[futures.Future[Any]], meanwhile: Callable[[], object]) -> None:
    """Wait until all futures are done, and call a function several times a second until then."""
    while futures.wait(awaited, _POLL_SECONDS).not_done:
        meanwhile()


def _was_answered(call: _Call) -> bool:
    return not any(reply.exception() for reply in call.replies)


def _value_of(pickled: bytes) -> Any:
    reply: Reply = pickle.loads(pickled)
    for remark in reply.remarks:
        remark()
    if reply.error:
        raise reply.error
    return reply.value
