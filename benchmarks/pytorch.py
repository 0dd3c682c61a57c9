"""What the stand-in for PyTorch adds to a small operation. Give another checkout's Python to compare with that."""

import subprocess
import sys
import time
from typing import Any

OPERATIONS = ["x + x", "x.add_(1)", "x @ x", "x[0]", "x.sum().item()", "x.cpu()"]
CALLS = 300
ROUNDS = 7


def microseconds(device: str) -> list[float]:
    """The least CPU time of each operation."""
    import torch

    torch.set_num_threads(1)
    x = torch.ones(8, 8, device=device)

    def once(code: Any) -> float:
        start = time.process_time()
        for _ in range(CALLS):
            eval(code, {"x": x})
        return (time.process_time() - start) / CALLS * 1e6

    return [min(once(compile(text, "operation.py", "eval")) for _ in range(ROUNDS)) for text in OPERATIONS]


def checked() -> list[float]:
    import kitlib

    with kitlib.sanitize():
        return microseconds("cuda")


def main() -> None:
    if sys.argv[1:] == ["--figures"]:
        print(*checked())
        return
    baselines = {"PyTorch alone": microseconds("cpu")}
    for python in sys.argv[1:]:
        figures = subprocess.run([python, __file__, "--figures"], capture_output=True, text=True, check=True).stdout
        baselines[python] = [float(figure) for figure in figures.split()]
    for number, own in enumerate(checked()):
        ratios = ", ".join(f"{own / figures[number]:.2f} times {name}" for name, figures in baselines.items())
        print(f"{OPERATIONS[number]}: {own:.0f} µs, {ratios}")


if __name__ == "__main__":
    main()
