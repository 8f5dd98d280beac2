"""A worker for each device, and one run of a graph of layers on them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeAlias

import numpy as np

from nonlin import system
from nonlin.net.devices import Device
from nonlin.net.errors import blame
from nonlin.net.layers.node import Node

Tasks: TypeAlias = SimpleQueue[Callable[[], None] | None]

_QUEUES: weakref.WeakKeyDictionary[Device, Tasks] = weakref.WeakKeyDictionary()
_PATIENCE = 0.1  # seconds, since a wait can miss Ctrl-C, as on Windows

system.at_fork(after_in_child=_QUEUES.clear)


def _queue_of(device: Device) -> Tasks:
    """Return a device's work queue. Its worker starts now, and ends when the device is freed."""
    tasks = _QUEUES.get(device)
    if tasks is None:
        own: Tasks = SimpleQueue()
        weakref.finalize(device, own.put, None)
        name = f"nonlin {device.name}"
        threading.Thread(target=_serve, args=[own], name=name, daemon=True).start()
        if (tasks := _QUEUES.setdefault(device, own)) is not own:
            own.put(None)
    return tasks


def _serve(tasks: Tasks) -> None:
    with np.errstate(all="ignore"):
        while task := tasks.get():
            task()
            del task  # it holds the device


class Dependencies:
    """The layers that each layer waits for, and their inverse. They must form no cycle."""

    def __init__(self, awaited: Mapping[Node, Sequence[Node]]) -> None:
        self.counts = {layer: len(others) for layer, others in awaited.items()}
        self.first = [layer for layer, others in awaited.items() if not others]
        self.followers: dict[Node, list[Node]] = {layer: [] for layer in awaited}
        for layer, others in awaited.items():
            for other in others:
                self.followers[other].append(layer)


class Traversal:
    """Does some work for each layer, on its device's worker, in the order of the dependencies.

    A layer is queued only once it can run, so no worker ever waits for another. The calling thread
    is the worker of `home`. If it only woke other workers, two would start on one core.
    """

    def __init__(
        self, dependencies: Dependencies, work: Callable[[Node], None], home: Device | None
    ) -> None:
        self._dependencies, self._work, self._home = dependencies, work, home
        self._unfinished = dict(dependencies.counts)  # and how many layers each still waits for
        self._running: list[Node] = []  # on other threads than the caller's
        self._errors: list[BaseException] = []
        self._lock, self._stopped = threading.Lock(), False
        self._for_caller: SimpleQueue[Node | None] = SimpleQueue()

    def run(self) -> None:
        """Do all the work. After an error or Ctrl-C, only the layers that have begun finish."""
        try:
            for layer in self._dependencies.first:
                self._queue(layer)
            self._serve_home()
        except BaseException as error:
            waited_for = sorted(layer.name for layer in self.stop())
            # One that came from a layer has that layer's name already.
            if isinstance(error, KeyboardInterrupt) and waited_for and error not in self._errors:
                blame(error, *waited_for)
            raise
        if self._errors:
            raise self._errors[0]

    def stop(self) -> list[Node]:
        """Let no more layers begin, and return those that were still running, once they end."""
        with self._lock:
            self._stopped, running = True, list(self._running)
        self._serve_home()
        return running

    def _serve_home(self) -> None:
        while not self._is_over():
            try:
                layer = self._for_caller.get(timeout=_PATIENCE)
            except Empty:
                continue
            if layer and not self._stopped:
                self._complete(layer)

    def _is_over(self) -> bool:
        return not self._unfinished or (self._stopped and not self._running)

    def _queue(self, layer: Node) -> None:
        if layer.device is self._home:
            self._for_caller.put(layer)
        else:
            _queue_of(layer.device).put(partial(self._complete_elsewhere, layer))

    def _complete_elsewhere(self, layer: Node) -> None:
        with self._lock:
            if self._stopped:
                return
            self._running.append(layer)
        with suppress(BaseException):  # the caller raises it
            self._complete(layer)
        self._running.remove(layer)
        if self._is_over():
            self._for_caller.put(None)

    def _complete(self, layer: Node) -> None:
        try:
            self._work(layer)
            self._queue_followers(layer)
        except BaseException as error:
            blame(error, layer.name)
            with self._lock:
                self._errors.append(error)
                self._stopped = True
            raise

    def _queue_followers(self, layer: Node) -> None:
        with self._lock:
            for follower in self._dependencies.followers[layer]:
                self._unfinished[follower] -= 1
                if not self._unfinished[follower]:
                    self._queue(follower)
            del self._unfinished[layer]
