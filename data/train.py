"""Trains a small transformer on batches of changing length, and leaves a memory snapshot.

python train.py SEED SNAPSHOT [ROOM_MIB]

With ROOM_MIB, all the rest of the GPU is taken first, outside PyTorch.
"""

import random
import sys

import torch
from torch import nn
from torch.nn import functional

WIDTH = 1024


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(4 * WIDTH, WIDTH)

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


def train(lengths):
    model = nn.Sequential(Block(), Block(), Block()).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for length in lengths:
        optimizer.zero_grad()
        batch = torch.randn(16, length, WIDTH, device="cuda")
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()


if len(sys.argv) > 3:
    import cupy

    cupy.cuda.runtime.malloc(torch.cuda.mem_get_info()[0] - (int(sys.argv[3]) << 20))
random.seed(int(sys.argv[1]))
torch.cuda.memory._record_memory_history(stacks="python")
try:
    train([random.randrange(300, 1000) for _ in range(8)])
finally:
    torch.cuda.memory._dump_snapshot(sys.argv[2])
