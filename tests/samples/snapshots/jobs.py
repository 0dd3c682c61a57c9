"""PyTorch jobs whose snapshots the tests read. `record.py` runs them on a GPU.

    python jobs.py JOB OUT_PREFIX [--cap MIB | --room MIB] [--entries N] [--warm] [--stacks all] [--profile]

`--cap` limits the process. `--room` takes all the rest of the GPU, outside PyTorch.
"""

import argparse
import contextlib
import fcntl
import json
import pickle
import random
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

MIB = 1 << 20


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def attend(self, x):
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        weights = (q @ k.transpose(1, 2)).softmax(-1)
        return weights @ v

    def feed_forward(self, x):
        hidden = self.up(x)
        hidden = functional.gelu(hidden)
        return self.down(hidden)

    def forward(self, x):
        x = x + self.attend(x)
        return x + self.feed_forward(x)


def blocks(width, count):
    return nn.Sequential(*(Block(width) for _ in range(count)))


def train(state):
    """Batches of changing length."""
    state["model"] = model = blocks(512, 2).cuda()
    state["optimizer"] = optimizer = torch.optim.AdamW(model.parameters())
    for length in (210, 350, 280, 490, 330, 640):
        optimizer.zero_grad()
        batch = torch.randn(32, length, 512, device="cuda")
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        yield


def accumulate(state):
    """A model built on the GPU, with mixed precision, checkpoints and gradients that add up over two batches."""
    with torch.device("cuda"):
        state["model"] = model = blocks(1024, 2)
    state["optimizer"] = optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    for step in range(6):
        if step % 2 == 0:
            optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = checkpoint(model, torch.randn(8, 200, 1024, device="cuda"), use_reentrant=False).mean()
        loss.backward()
        if step % 2:
            optimizer.step()
        yield


def wide(state):
    """Too large for its optimizer."""
    state["model"] = model = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(4))).cuda()
    state["optimizer"] = optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        model(torch.randn(8, 4096, device="cuda")).sum().backward()
        optimizer.step()
        yield


def deep(state):
    """One long forward pass, which climbs like a leak and is none."""
    state["model"] = model = blocks(256, 24).cuda()
    for _ in range(2):
        model(torch.randn(32, 256, 256, device="cuda")).mean().backward()
        yield


def evaluate(state, keep=lambda loss: loss):
    """Sums losses that still have their graphs."""
    state["model"] = model = blocks(256, 1).cuda()
    state["total"] = 0
    for _ in range(14):
        batch = torch.randn(16, 256, 256, device="cuda")
        state["total"] += keep(model(batch).square().mean())
        yield


def evaluate_fixed(state):
    return evaluate(state, torch.Tensor.item)


def log_metric(state):
    """Trains, and keeps a second loss that backward never frees."""
    state["model"] = model = blocks(256, 1).cuda()
    state["optimizer"] = optimizer = torch.optim.SGD(model.parameters(), 0.01)
    state["metrics"] = []
    for _ in range(10):
        optimizer.zero_grad()
        model(torch.randn(16, 256, 256, device="cuda")).square().mean().backward()
        optimizer.step()
        state["metrics"].append(model(torch.randn(8, 256, 256, device="cuda")).abs().mean())
        yield


def graphs(state):
    """Two CUDA graphs with a pool each, and then work outside them."""
    state["model"] = model = blocks(512, 1).cuda().requires_grad_(False)
    model(torch.randn(1, 8, 512, device="cuda"))
    state["graphs"] = []
    for rows in (48, 64):
        batch, graph = torch.randn(rows, 512, 512, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out = model(batch)
        graph.replay()
        state["graphs"].append((graph, batch, out))
        yield
    for rows in (16, 40, 56):
        model(torch.randn(rows, 512, 512, device="cuda"))
        yield


def streams(state):
    """Buffers of many sizes on three streams, with the cache emptied halfway."""
    lanes, state["live"] = [torch.cuda.Stream() for _ in range(3)], []
    for step in range(150):
        with torch.cuda.stream(random.choice(lanes)):
            state["live"].append(torch.zeros(int(random.lognormvariate(15.5, 1.6)), dtype=torch.uint8, device="cuda"))
        state["live"][-1].record_stream(torch.cuda.current_stream())
        if len(state["live"]) > 20:
            state["live"].pop(random.randrange(20))
        torch.cuda.synchronize()
        if step == 75:
            torch.cuda.empty_cache()
        yield


def search(state):
    """Halves its batch until one fits."""
    state["model"] = model = blocks(512, 1).cuda()
    for rows in (1024, 256, 128, 32):
        with contextlib.suppress(torch.OutOfMemoryError):
            model(torch.randn(rows, 512, 512, device="cuda")).mean().backward()
        yield


def run(options, state):
    for step, _ in enumerate(globals()[options.job](state)):
        if options.warm and step == 1:
            torch.cuda.memory._record_memory_history(stacks=options.stacks)


def figures(state):
    stats = torch.cuda.memory_stats()
    truth = {f"peak_{name}": stats[f"{name}_bytes.all.peak"] for name in ("requested", "allocated", "reserved")}
    truth["failures"] = stats["num_ooms"]
    if "model" in state:
        parameters = list(state["model"].parameters())
        truth["parameters"] = sum(each.nbytes for each in parameters)
        truth["gradients"] = sum(each.grad.nbytes for each in parameters if each.grad is not None)
    if "optimizer" in state:
        values = [value for each in state["optimizer"].state.values() for value in each.values()]
        truth["optimizer"] = sum(value.nbytes for value in values if value.is_cuda)
    return truth


def dump(path):
    snapshot = torch.cuda.memory._snapshot()
    blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    for holder in [*snapshot["segments"], *blocks, *snapshot["device_traces"][0]]:
        for frame in holder.get("frames", ()):
            frame["filename"] = sys.intern(frame["filename"].replace(sys.prefix, "/home/dev/.venv"))
    Path(path).write_bytes(pickle.dumps(snapshot))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("job")
    parser.add_argument("prefix")
    parser.add_argument("--cap", type=int)
    parser.add_argument("--room", type=int)
    parser.add_argument("--entries", type=int, default=10**6)
    parser.add_argument("--warm", action="store_true")
    parser.add_argument("--stacks", default="python")
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    random.seed(7)
    torch.optim.SGD([torch.zeros(1)])  # Its imports are slow, and need no GPU.
    if options.room:
        import cupy

        fcntl.flock(sys.stdin, fcntl.LOCK_EX)  # One at a time can have the whole GPU.
        cupy.cuda.runtime.malloc(torch.cuda.mem_get_info()[0] - options.room * MIB)
    if options.cap:
        torch.cuda.set_per_process_memory_fraction(options.cap * MIB / torch.cuda.mem_get_info()[1])
    if not options.warm:
        torch.cuda.memory._record_memory_history(stacks=options.stacks, max_entries=options.entries)
    state, truth = {}, {}
    profiler = torch.profiler.profile(profile_memory=True, with_stack=True) if options.profile else None
    with profiler or contextlib.nullcontext():
        try:
            run(options, state)
        except torch.OutOfMemoryError as error:
            truth["error"] = str(error)
    if profiler:
        profiler.export_chrome_trace(f"{options.prefix}.trace.json")
    dump(f"{options.prefix}.pickle")
    Path(f"{options.prefix}.json").write_text(json.dumps(truth | figures(state)))


main()
