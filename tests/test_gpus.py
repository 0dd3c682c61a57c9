import pytest

from kitlib.reference.gpus import GPUS, find_gpu, largest_block, launch_violations, limits, resident_blocks


@pytest.mark.parametrize(
    ("name", "listed"),
    [
        ("NVIDIA A100-SXM4-80GB", "A100 80GB"),
        ("a100", "A100 40GB"),
        ("Tesla V100-PCIE-32GB", "Tesla V100 32GB"),
        ("NVIDIA H100 PCIe", "H100 PCIe"),
        ("Tesla P100-PCIE-12GB", "Tesla P100 12GB"),
        ("RTX 3080 12GB", "GeForce RTX 3080 12GB"),
        ("RTX 3080 10 GB", "GeForce RTX 3080"),
        ("RTX 3060 8GB", "GeForce RTX 3060 8GB"),
        ("NVIDIA GeForce RTX 3060", "GeForce RTX 3060"),
        ("NVIDIA H100 NVL", "H100 NVL"),
        ("NVIDIA L40", "L40"),
        ("NVIDIA GeForce RTX 5070", "GeForce RTX 5070"),
        ("NVIDIA GH200 480GB", "GH200"),
        ("NVIDIA GH200 144G HBM3e", "GH200 144G"),
        ("NVIDIA H20-3e", "H20-3e"),
        ("NVIDIA A800-SXM4-80GB", "A800 80GB"),
        ("NVIDIA B300 SXM6 AC", "B300"),
        ("RTX PRO 6000", "RTX PRO 6000 Blackwell"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX PRO 6000 Blackwell"),
        ("gtx 1080 ti", "GeForce GTX 1080 Ti"),
    ],
)
def test_a_gpu_is_found_under_the_names_that_tools_print(name, listed):
    assert find_gpu(name).name == listed


def test_every_gpu_is_found_under_its_own_name():
    assert [find_gpu(gpu.name) for gpu in GPUS] == GPUS


@pytest.mark.parametrize("name", ["GeForce RTX 3060 Laptop GPU", "GeForce GTX 960 4GB", "GeForce", ""])
def test_an_unlisted_variant_is_not_taken_for_its_relative(name):
    assert find_gpu(name) is None


@pytest.mark.parametrize(
    ("launch", "words"),
    [
        (((1, 65_536, 1), (1, 1, 1)), "grid's y"),
        (((0, 1, 1), (1, 1, 1)), "grid's x"),
        (((1, 1, 1), (64, 32, 1)), "2,048 threads"),
        (((1, 1, 1), (1024, 1, 1), 0, 65), "66,560 registers"),
        (((1, 1, 1), (1, 1, 1), 49_153), "shared memory"),
    ],
)
def test_each_limit_is_held(launch, words):
    (broken,) = launch_violations(limits("6.1"), *launch)
    assert words in broken


def test_a_launch_at_the_limits_is_allowed():
    assert launch_violations(limits("6.1"), (2**31 - 1, 65_535, 1), (1024, 1, 1), 49_152, 64) == []


@pytest.mark.parametrize(("registers", "threads"), [(32, 1024), (64, 1024), (65, 896), (111, 512), (255, 256)])
def test_registers_are_rounded_as_the_gpu_rounds_them(registers, threads):
    assert largest_block(limits("8.0"), registers) == threads
    assert launch_violations(limits("8.0"), [1], [threads], 0, registers) == []
    assert launch_violations(limits("8.0"), [1], [threads + 1], 0, registers)


@pytest.mark.parametrize(
    ("capability", "block", "blocks"),
    [
        ("9.0", (32,), 32),
        ("9.0", (1024,), 2),
        ("7.5", (1024,), 1),
        ("8.6", (32,), 16),
        ("8.9", (32,), 24),
        ("8.6", (256,), 6),
        ("8.0", (256, 41 * 1024), 3),
        ("8.0", (256, 40 * 1024), 4),
        ("8.0", (128, 0, 111), 4),
        ("8.0", (544, 0, 111), 0),
        ("6.1", (32, 49 * 1024), 0),
    ],
)
def test_residency_follows_the_compute_capability(capability, block, blocks):
    assert resident_blocks(limits(capability), *block) == blocks
