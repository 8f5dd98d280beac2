"""A thread for each device, and one run of a graph of layers on them."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeAlias

import numpy as np

from nonlin.net.devices import Device
from nonlin.net.errors import blame
from nonlin.net.layers.node import Node

Tasks: TypeAlias = SimpleQueue[Callable[[], None] | None]

_QUEUES: weakref.WeakKeyDictionary[Device, Tasks] = weakref.WeakKeyDictionary()
_PATIENCE = 0.1  # seconds, since a wait can miss Ctrl-C, as on Windows

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_QUEUES.clear)


def _queue_of(device: Device) -> Tasks:
    """Its worker starts at the first call, and ends when the device is freed."""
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
    """From what each layer waits for, which must make no cycle."""

    def __init__(self, awaited: Mapping[Node, Sequence[Node]]) -> None:
        self.counts = {layer: len(others) for layer, others in awaited.items()}
        self.first = [layer for layer, others in awaited.items() if not others]
        self.followers: dict[Node, list[Node]] = {layer: [] for layer in awaited}
        for layer, others in awaited.items():
            for other in others:
                self.followers[other].append(layer)


class Sweep:
    """A layer is queued only once it can run, so no worker ever waits for another."""

    def __init__(self, dependencies: Dependencies, work: Callable[[Node], None]) -> None:
        self._dependencies, self._work = dependencies, work
        self._unfinished = dict(dependencies.counts)  # and how many layers each still waits for
        self._running: list[Node] = []
        self._errors: list[BaseException] = []
        self._stopped = False
        self._lock, self._over = threading.Lock(), SimpleQueue[None]()

    def run(self) -> None:
        """After an error or Ctrl-C, the layers that have begun finish, and no other begins."""
        try:
            for layer in self._dependencies.first:
                self._queue(layer)
            self._wait()
        except BaseException as interruption:
            for layer in self.stop():
                blame(interruption, layer.name)
            raise
        if self._errors:
            raise self._errors[0]

    def stop(self) -> list[Node]:
        """Gives the layers that it had to wait for."""
        with self._lock:
            self._stopped, running = True, list(self._running)
        self._wait()
        return running

    def _wait(self) -> None:
        while not self._is_over():
            with suppress(Empty):
                self._over.get(timeout=_PATIENCE)

    def _is_over(self) -> bool:
        return not self._unfinished or (self._stopped and not self._running)

    def _queue(self, layer: Node) -> None:
        _queue_of(layer.device).put(partial(self._take_turn, layer))

    def _take_turn(self, layer: Node) -> None:
        with self._lock:
            if self._stopped:
                return
            self._running.append(layer)
        try:
            self._work(layer)
            with self._lock:
                self._release_followers(layer)
        except BaseException as error:
            blame(error, layer.name)
            self._errors.append(error)
            self._stopped = True
        self._running.remove(layer)
        if self._is_over():
            self._over.put(None)

    def _release_followers(self, layer: Node) -> None:
        for follower in self._dependencies.followers[layer]:
            self._unfinished[follower] -= 1
            if not self._unfinished[follower]:
                self._queue(follower)
        del self._unfinished[layer]
