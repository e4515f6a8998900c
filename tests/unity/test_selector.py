import socket
from unittest import mock

from mla_gym.unity import selector as module


def test_only_a_prompt_player_is_polled_for(closing, monkeypatch):
    monkeypatch.setattr(module, "_MOST_SECONDS_AWAKE", 0.2)
    ours, theirs = map(closing, socket.socketpair())
    selector = module.SharedSelector()
    received = []
    selector.watch(ours, lambda: received.append(ours.recv(1)), writable=False)

    def timeouts_of_a_wait():
        with mock.patch.object(selector, "_selector", wraps=selector._selector) as spy:
            selector.serve(0.25)
        return [call.args[0] for call in spy.select.call_args_list]

    theirs.send(b"a")
    assert timeouts_of_a_wait() == [0.25] and received == [b"a"]
    *polls, sleep = timeouts_of_a_wait()
    assert set(polls) == {0} and sleep == 0.25
    assert timeouts_of_a_wait() == [0.25]
