"""Made the snapshot beside it on an H100, with --benchmark. That cites its lines, so none may move."""

import sys

# ruff: noqa
import torch
import torch.nn.functional as F
from torch import nn

# fmt: off
FIXED = "--fixed" in sys.argv
torch.backends.cudnn.benchmark = "--benchmark" in sys.argv
torch.cuda.memory._record_memory_history()


def block(a, b):
    return nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(), nn.Conv2d(b, b, 3, padding=1), nn.ReLU())


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.middle, self.up = block(3, 64), block(64, 128), block(192, 64)
        self.head = nn.Conv2d(64, 21, 1)

    def forward(self, x):
        skip = self.down(x)
        x = self.middle(F.max_pool2d(skip, 2))
        x = F.interpolate(x, scale_factor=2)
        return self.head(self.up(torch.cat([x, skip], 1)))


class Meter:
    def __init__(self):
        self.total, self.count = 0, 0

    def update(self, value):
        self.total += value
        self.count += 1


def loader(count):
    for _ in range(count):
        yield torch.randn(8, 3, 512, 512, device="cuda"), torch.randint(21, (8, 512, 512), device="cuda")


def validate(model):
    model.eval()
    meter = Meter()
    for images, masks in loader(20):
        loss = F.cross_entropy(model(images), masks)
        meter.update(loss.item() if FIXED else loss)
    return meter.total / meter.count


model = UNet().cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
try:
    for images, masks in loader(4):
        optimizer.zero_grad()
        F.cross_entropy(model(images), masks).backward()
        optimizer.step()
    print("validation loss", float(validate(model)))
finally:
    torch.cuda.memory._dump_snapshot(sys.argv[1])
