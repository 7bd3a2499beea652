"""A model of CUDA as PyTorch presents it, for a machine that has no GPU.

Work is queued on streams, and a stream that is `late` runs nothing until something waits for it. A
queued operation refers to memory by its address alone. So if memory is reused too early, or a wait
is missing, the bytes are wrong.

The allocators follow PyTorch's CUDACachingAllocator.cpp and CachingHostAllocator.h. A capture is in
CUDA's global mode, in which an unsafe call on any thread ends it with an error.
"""

import collections
import contextlib
import functools
import random
import threading
import time
import types
import weakref

import numpy as np
import torch

DEVICE = torch.device("cuda", 0)
CYCLES_A_SECOND = 1e9
_plain_to, _plain_empty, _plain_clock = torch.Tensor.to, torch.empty, time.perf_counter
gpu = None  # the Gpu that is installed


def cuda_call(function):
    @functools.wraps(function)
    def call(*arguments, **keywords):
        with gpu.lock:
            gpu.threads.add(threading.current_thread())
            return function(*arguments, **keywords)

    return call


class Event:
    def __init__(self, enable_timing=False, blocking=False):
        self.is_timed, self.stream, self.time = enable_timing, None, None

    @cuda_call
    def record(self, stream=None):
        self.add_to(stream or gpu.current_stream())
        gpu.run_early_streams()

    def add_to(self, stream):
        """Takes no lock, because a destructor calls it."""
        self.stream = stream
        stream.work.append((lambda: setattr(self, "time", stream.time), 0.0, gpu.host_time))

    def reach(self):
        while self.time is None:
            self.stream.run_one()

    @cuda_call
    def query(self):
        gpu.unsafe("cudaEventQuery")
        return self.time is not None

    @cuda_call
    def synchronize(self):
        gpu.unsafe("cudaEventSynchronize")
        self.reach()
        gpu.host_time = max(gpu.host_time, self.time)

    def elapsed_time(self, end):
        assert self.is_timed and end.is_timed and self.query() and end.query()
        return 1000 * (end.time - self.time)


class Stream:
    @cuda_call
    def __init__(self, device=None, priority=0):
        self.device, self.kind = DEVICE, "copies" if priority else "steps"
        self.time = 0.0
        self.work = collections.deque()  # functions, and events to wait for
        gpu.streams.append(self)

    def queue(self, work, seconds=0.0):
        if gpu.graph and self is gpu.graph.stream:
            if isinstance(work, Event):
                gpu.unsafe("a wait for an event outside the graph")
            gpu.graph.work.append(work)
            return
        self.work.append((work, seconds, gpu.host_time))
        gpu.run_early_streams()

    def is_blocked(self):
        return not self.work or getattr(self.work[0][0], "time", 0) is None

    def run_one(self):
        work, seconds, queued_at = self.work.popleft()
        self.time = max(self.time, queued_at) + seconds
        if isinstance(work, Event):
            work.reach()
            self.time = max(self.time, work.time)
        else:
            work()

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    @cuda_call
    def wait_event(self, event):
        self.queue(event)

    def synchronize(self):
        self.record_event().synchronize()


class Graph:
    def __init__(self):
        self.stream, self.work, self.error = Stream(), [], None

    @cuda_call
    def replay(self):
        for work in self.work:
            gpu.current_stream().queue(work)


class Block:
    def __init__(self, capacity, stream):
        self.memory = np.full(capacity, 0xAB, np.uint8)
        self.address = self.memory.ctypes.data
        self.stream = stream  # the only one that may allocate it again, or None for any
        self.size = 0  # that was asked for
        self.uses = set()  # streams that must pass the point at which it is freed
        self.events = []

    def record_uses(self):
        for stream in self.uses:
            self.events.append(event := Event())
            event.add_to(stream)
        self.uses.clear()

    def by_address(self, tensor):
        """The same elements, in a tensor that does not keep this block from being freed."""
        memory = self.memory[tensor.data_ptr() - self.address :]
        return torch.frombuffer(memory, dtype=tensor.dtype).as_strided(
            tensor.shape, tensor.stride()
        )


class Allocator:
    def __init__(self, call):
        self.call = call
        self.blocks = []
        self.freed = []  # but a stream may still use them
        self.idle = collections.defaultdict(list)
        self.active = self.peak = 0

    def allocate(self, size, stream):
        """Returns a block, and a tensor that frees it."""
        if not gpu.graph:
            self.collect()
        elif stream is None:  # only the device's allocator knows not to ask during a capture
            gpu.unsafe("cudaEventQuery")
        capacity = max(1 << (size - 1).bit_length(), 512)
        if self.idle[stream, capacity]:
            block = self.idle[stream, capacity].pop()
        else:
            if not gpu.is_capturing():
                gpu.unsafe(self.call)
            self.blocks.append(block := Block(capacity, stream))
        block.size = size
        self.active += size
        self.peak = max(self.peak, self.active)
        lease = np.frombuffer(block.memory.data, np.uint8)
        weakref.finalize(lease, self.free, block, gpu)
        return block, torch.from_numpy(lease)

    def free(self, block, owner):
        """Recording an event is allowed during a capture, but the device's allocator defers it."""
        if not owner.graph or block.stream is None:
            block.record_uses()
        self.freed.append(block)

    def collect(self):
        for block in list(self.freed):
            block.record_uses()
            if all(event.time is not None for event in block.events):
                block.events.clear()
                self.freed.remove(block)
                self.idle[block.stream, len(block.memory)].append(block)
                self.active -= block.size

    def block_at(self, address):
        holds = (one for one in self.blocks if 0 <= address - one.address < len(one.memory))
        return next(holds, None)


class DeviceTensor(torch.Tensor):
    """`raw` has the memory's contents, whether or not the work that fills it has run."""

    device, is_cuda, is_cpu = DEVICE, True, False

    @staticmethod
    def like(tensor):
        block, memory = gpu.device_memory.allocate(tensor.nbytes, gpu.current_stream())
        plain = memory.view(tensor.dtype).as_strided(
            tensor.shape, torch.empty_like(tensor).stride()
        )
        result = plain.as_subclass(DeviceTensor)
        result.block, result.raw = block, block.by_address(plain)
        return result

    @cuda_call
    def record_stream(self, stream):
        if stream is not self.block.stream:
            self.block.uses.add(stream)

    def cpu(self):
        gpu.current_stream().synchronize()
        return self.raw.clone()

    def __deepcopy__(self, memo):
        return self.clone()

    @classmethod
    def __torch_function__(cls, function, classes, arguments=(), keywords=None):
        raw = [one.raw if isinstance(one, cls) else one for one in arguments]
        kernel = functools.partial(function, *raw, **keywords or {})
        if function.__name__ in ("__get__", "element_size", "numel"):
            return kernel()
        return launch(kernel, arguments[0] if function.__name__.endswith("_") else None)


@cuda_call
def launch(kernel, changed):
    if changed is not None:
        gpu.current_stream().queue(kernel)
        return changed
    result = DeviceTensor.like(kernel())  # which has the shape, but not yet the values
    target = result.raw
    gpu.current_stream().queue(lambda: target.copy_(kernel()))
    return result


@cuda_call
def copy_to_device(tensor, non_blocking):
    gpu.copies += 1
    if gpu.copies in gpu.failing_copies:
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")
    stream, result = gpu.current_stream(), DeviceTensor.like(tensor)
    if block := gpu.pinned_memory.block_at(tensor.data_ptr()):
        source = block.by_address(tensor)
        # PyTorch finds the block through the storage, so only for its own tensors and their views.
        if tensor.untyped_storage().nbytes() == len(block.memory) and tensor._base is not None:
            block.uses.add(stream)
    else:
        source = tensor.clone()  # the driver stages pageable memory before it returns
        gpu.pageable_bytes += tensor.nbytes
    stream.queue(functools.partial(result.raw.copy_, source))
    if not non_blocking:
        stream.synchronize()
    return result


def to(tensor, *arguments, non_blocking=False, **keywords):
    if arguments and arguments[0] in (DEVICE, "cuda"):
        return tensor if tensor.is_cuda else copy_to_device(tensor, non_blocking)
    return _plain_to(tensor, *arguments, non_blocking=non_blocking, **keywords)


def empty(*arguments, pin_memory=False, **keywords):
    tensor = _plain_empty(*arguments, **keywords)
    return pinned_like(tensor) if pin_memory else tensor


@cuda_call
def pinned_like(tensor):
    _, memory = gpu.pinned_memory.allocate(tensor.nbytes, None)
    gpu.on_pinning()
    return memory[: tensor.nbytes].view(tensor.dtype).view(tensor.shape)


class Gpu:
    """`late` is "copies", "steps", "both" or "random". Copies are on streams of high priority."""

    def __init__(self, monkeypatch, late):
        global gpu
        gpu, self.lock = self, threading.RLock()
        self.late, self.random = late, random.Random(0)
        self.threads = set()  # that have called CUDA
        self.streams = []
        self.graph = None  # that is being captured
        self.device_memory, self.pinned_memory = Allocator("cudaMalloc"), Allocator("cudaHostAlloc")
        self.host_time = 0.0  # it passes only while the host waits for the GPU
        self.copies = self.pageable_bytes = 0
        self.failing_copies = set()
        self.on_pinning = lambda: None
        self._default, self._local = Stream(), threading.local()
        self.threads.clear()

        properties = types.SimpleNamespace(pci_domain_id=0, pci_bus_id=0xDC, pci_device_id=0)
        memory = self.device_memory
        calls = {
            "current_device": lambda: 0,
            "device_count": lambda: 1,
            "current_stream": self.current_stream,
            "get_device_name": lambda device=None: "a model",
            "get_device_properties": lambda device: properties,
            "is_current_stream_capturing": self.is_capturing,
            "synchronize": self.synchronize,
            "_sleep": lambda cycles: self.current_stream().queue(int, cycles / CYCLES_A_SECOND),
            "memory_stats": lambda: {"active_bytes.all.peak": memory.peak},
            "reset_peak_memory_stats": lambda: setattr(memory, "peak", memory.active),
        }
        others = {"Event": Event, "Stream": Stream, "CUDAGraph": Graph, "graph": self.capture}
        others |= {"stream": self.on_stream, "is_initialized": lambda: bool(self.threads)}
        for name, value in ({name: cuda_call(one) for name, one in calls.items()} | others).items():
            monkeypatch.setattr(torch.cuda, name, value)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch, "empty", empty)
        monkeypatch.setattr(torch.Tensor, "to", to)
        monkeypatch.setattr(time, "perf_counter", lambda: _plain_clock() + self.host_time)

    def current_stream(self, device=None):
        return getattr(self._local, "stream", self._default)

    @contextlib.contextmanager
    def on_stream(self, stream):
        before, self._local.stream = self.current_stream(), stream
        try:
            yield
        finally:
            self._local.stream = before

    def run_early_streams(self):
        for stream in self.streams:
            is_late = self.late in (stream.kind, "both")
            while not (is_late or stream.is_blocked()):
                if self.late == "random" and self.random.random() < 0.6:
                    break
                stream.run_one()

    def synchronize(self):
        for stream in self.streams:
            stream.synchronize()

    def is_capturing(self):
        return bool(self.graph) and self.current_stream() is self.graph.stream

    def unsafe(self, call):
        if self.graph:
            self.graph.error = f"{call} on {threading.current_thread().name} during a capture"
            raise RuntimeError(self.graph.error)

    @contextlib.contextmanager
    def capture(self, graph):
        torch.cuda.synchronize()
        self.graph = graph
        try:
            with self.on_stream(graph.stream):
                yield
        finally:
            self.graph = None
        if graph.error:
            raise RuntimeError(graph.error)
