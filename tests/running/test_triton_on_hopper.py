"""What Triton compiles to on compute capability 9.0: tensor maps, wgmma, clusters and dependent launches."""

import pytest

import kitlib

torch = pytest.importorskip("torch", reason="needs PyTorch: install kitlib[triton]")
triton = pytest.importorskip("triton", reason="needs Triton: install kitlib[triton]")
tl = triton.language
TensorDescriptor = pytest.importorskip("triton.tools.tensor_descriptor").TensorDescriptor
gdc_wait = pytest.importorskip("triton.language.extra.cuda").gdc_wait


def causes(run):
    return kitlib.diagnose(run)["rule"].tolist()


@triton.jit
def double_in_place(tiles):
    corner = [tl.program_id(0) * 16, 0]
    tiles.store(corner, tiles.load(corner) * 2)


@pytest.mark.parametrize(("rows", "expected"), [(20, []), (32, ["tensor_map_too_large"])])
def test_a_descriptor_must_not_be_larger_than_its_tensor(rows, expected):
    with kitlib.sanitize() as run:
        matrix = torch.ones(20, 16, device="cuda")
        double_in_place[(2,)](TensorDescriptor(matrix, [rows, 16], [16, 1], [16, 16]))
        assert matrix.cpu().eq(2).all()
    assert causes(run) == expected


@triton.jit
def product(a, b, c, n):
    rows, columns = tl.program_id(0) * 128 + tl.arange(0, 128), tl.arange(0, 32)
    left = tl.load(a + rows[:, None] * 32 + columns[None, :], mask=rows[:, None] < n)
    total = tl.dot(left, tl.load(b + columns[:, None] * 32 + columns[None, :]))
    tl.store(c + rows[:, None] * 32 + columns[None, :], total - tl.max(total, 0)[None, :])


def test_a_program_of_two_blocks_multiplies_reduces_and_keeps_its_number():
    a, b = torch.randint(-3, 4, (256, 32)).float(), torch.randint(-3, 4, (32, 32)).float()
    with kitlib.sanitize() as run:
        c = torch.empty(256, 32, device="cuda")
        assert "wgmma" in product[(2,)](a.half().cuda(), b.half().cuda(), c, 256, num_ctas=2).asm["ptx"]
        assert torch.equal(c[128:].cpu(), a[128:] @ b - (a[128:] @ b).amax(0))
    assert kitlib.status(run) == "clean"
    with kitlib.sanitize() as run:
        product[(2,)](a.half().cuda(), b.half().cuda(), torch.empty(255, 32, device="cuda"), 256, num_ctas=2)
    assert "Program 1 stores" in run.case.findings["message"][0]


@triton.jit
def increment(source, target, WAITS: tl.constexpr):
    if WAITS:
        gdc_wait()
    i = tl.arange(0, 128)
    tl.store(target + i, tl.load(source + i) + 1)


@pytest.mark.parametrize("waits", [True, False])
def test_a_dependent_launch_must_wait(waits):
    with kitlib.sanitize() as run:
        first, second, third = (torch.zeros(128, device="cuda") for _ in range(3))
        increment[(1,)](first, second, waits, launch_pdl=True)
        increment[(1,)](second, third, waits, launch_pdl=True)
    assert causes(run) == ([] if waits else ["missing_dependency_wait"])


@pytest.mark.parametrize(("device", "architecture"), [(None, 90), ("Tesla T4", 75), ("L4", 89), ("B200", 90)])
def test_triton_compiles_for_what_pytorch_reports(device, architecture):
    with kitlib.sanitize(device=device):
        numbers = torch.zeros(128, device="cuda")
        assert increment[(1,)](numbers, numbers, False).metadata.target.arch == architecture
        assert torch.cuda.get_device_capability() == divmod(architecture, 10)
