"""The streams in which a backward pass runs, and the waits that autograd puts between them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from kitlib.running.frontends.pytorch.streams import BACKWARD_PASS, HISTORY, Stream, current_stream, set_stream

Node = Any
"""Of autograd's graph."""
_ACCUMULATION = 2**64 - 1
"""The sequence number of every node that adds to a leaf's gradient."""


@contextmanager
def in_forward_streams(outputs: Sequence[Any]) -> Iterator[None]:
    """It follows the work of the caller's stream, and that stream then follows it."""
    caller = current_stream()
    backward = _BackwardPass(outputs if HISTORY.streams != [caller] else ())
    others = dict.fromkeys(stream for stream in backward.streams.values() if stream != caller)
    with ExitStack() as end:
        for stream in others:
            stream.wait_stream(caller)
            end.callback(caller.wait_stream, stream)
        for node in backward.streams if others else ():
            end.enter_context(node.register_hook(backward.hand_on))
        end.callback(set_stream, caller)
        end.callback(BACKWARD_PASS.reset, BACKWARD_PASS.set(backward.follow_node))
        yield


class _BackwardPass:
    """Each node runs in the stream of its forward operation, and waits only for the nodes that give it gradients."""

    def __init__(self, outputs: Sequence[Any]) -> None:
        self.streams: dict[Node, Stream] = {}
        self._running: Node | None = None
        self._fed: set[Node] = set()
        first_uses: dict[Node, int] = {}
        pending = [output.grad_fn if isinstance(output, torch.Tensor) else output.node for output in outputs]
        for node in pending:
            if node and node not in self.streams and (number := node._sequence_nr()) != _ACCUMULATION:
                self.streams[node] = HISTORY.stream_of(number)
                pending += (consumers := _consumers(node))
                for leaf in (each for each in consumers if each._sequence_nr() == _ACCUMULATION):
                    first_uses[leaf] = min(number, first_uses.get(leaf, number))
        # A leaf's node keeps the stream in which it was made for as long as any graph holds it.
        for leaf, number in first_uses.items():
            self.streams[leaf] = leaf.metadata.setdefault(__name__, HISTORY.stream_of(number))

    def follow_node(self) -> None:
        node = torch._C._current_autograd_node()
        if node is self._running or node not in self.streams:
            return
        finished, self._running = self._running, node
        for consumer in _consumers(finished) if finished else ():
            _wait(self.streams[consumer], self.streams[finished])
        set_stream(self.streams[node])

    def hand_on(self, *gradients: Any) -> None:
        """After each node. Autograd then adds its gradients to those that other nodes have given the same consumer."""
        stream = current_stream()
        for consumer in _consumers(self._running):
            if consumer in self._fed:
                _wait(stream, self.streams[consumer])
            self._fed.add(consumer)


def _consumers(node: Node) -> list[Node]:
    return [consumer for consumer, _ in node.next_functions if consumer]


def _wait(stream: Stream, other: Stream) -> None:
    if stream != other:
        stream.wait_stream(other)
