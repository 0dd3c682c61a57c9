"""What PyTorch refuses, runs and waits for on a GPU."""

import contextlib
import ctypes
import importlib.util
import runpy
import shutil
import subprocess
import sysconfig
import weakref
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import kitlib

torch = pytest.importorskip("torch", reason="needs PyTorch: install kitlib[triton]")
triton = pytest.importorskip("triton", reason="needs Triton: install kitlib[triton]")
tl = triton.language

PROBE = Path(__file__).with_name("pytorch_probe")
F = torch.nn.functional


@pytest.fixture(scope="module")
def probe():
    return runpy.run_path(str(PROBE / "questions.py"))


@pytest.fixture
def run():
    with kitlib.sanitize() as run:
        yield run


@pytest.fixture
def copy(probe, run):
    """Launches a kernel that copies one element. The run has a launch, and nothing is pending."""
    copy = probe["copy"][(1,)]
    copy(ones(1), ones(1), num_warps=1)
    torch.cuda.synchronize()
    return lambda target, source: copy(target, source, num_warps=1)


def ones(*shape, **options):
    return torch.ones(shape, device="cuda", **options)


def faults(run):
    return run.case.findings.query("severity != 'info'")["kind"].tolist()


def evaluate(code, **names):
    exec(code, {"torch": torch, "np": np, "F": F, "ones": ones, "x": ones(4), "host": torch.ones(4)} | names)


ANSWERS = dict(line.split(": ", 1) for line in (PROBE / "answers_of_an_h200.txt").read_text().splitlines())
RACES = {name for name, answer in ANSWERS.items() if answer.startswith(("seen=0", "read=99"))}


@pytest.mark.parametrize("name", ANSWERS)
def test_the_answer_is_a_gpus_or_a_finding_where_that_shows_a_race(name, probe, run):
    (question,) = (each for each in probe["QUESTIONS"] if each.__name__ == name)
    answer = probe["answer"](question)
    # `after` fills its tensors in the default stream and warms up in another, with no wait between. That is a race too,
    # which a GPU loses if the default stream is busy, but it has no part in the answer.
    races = run.case.hazards
    in_set_up = races["first_operation"].eq("PyTorch's full") & name.startswith("wait_")
    assert in_set_up.any() == name.startswith("wait_")
    assert (~in_set_up).any() == (name in RACES)
    assert name in RACES or answer == f"{name}: {ANSWERS[name]}"


# What a GPU refuses


@pytest.mark.parametrize(
    "code",
    [
        *("x + host", "host.add_(x)", "torch.cat([x, host])", "host[x.long()]", "x.gather(0, host.long())"),
        *("torch.nn.Linear(4, 1)(x)", "x * torch.from_numpy(np.ones(4))", "x - host.pin_memory()"),
        *("host.sum().add_(x.sum())", "torch.equal(x, host)"),
    ],
)
def test_devices_cannot_be_mixed(code, run):
    with pytest.raises(RuntimeError, match="same device"):
        evaluate(code)


@pytest.mark.parametrize("code", ["x.numpy()", "np.asarray(x)"])
def test_numpy_cannot_reach_the_device(code, run):
    with pytest.raises(TypeError, match=r"Tensor\.cpu\(\)"):
        evaluate(code)


@pytest.mark.parametrize(
    ("make", "status"),
    [
        (lambda: torch.from_numpy(np.ones(1, np.float32)), "findings"),
        (lambda: torch.ones(1).pin_memory(), "clean"),
        (lambda: torch.ones(1, pin_memory=True), "clean"),
        (lambda: torch.from_dlpack(ones(2)[1:]), "clean"),
    ],
)
def test_a_kernel_takes_only_memory_that_it_can_reach(make, status, copy, run):
    copy(ones(1), make())
    assert kitlib.status(run) == status


# What a GPU runs


@pytest.mark.parametrize(
    "code",
    [
        *("x + host.sum()", "x[host.long()]", "x[:] = host", "x[[0, 1]] = 2", "x.numpy(force=True)"),
        "assert host.pin_memory().is_pinned() and not host.is_pinned() and not host.pin_memory().is_cuda",
        "assert torch.version.cuda.split('.')[0].isdigit()",
        "with torch.Stream() as s: assert torch._C._cuda_getCurrentRawStream(0) == s.cuda_stream != 0",
        "assert isinstance(torch.cuda.current_stream(), torch.Stream) and torch.Event().query()",
        "y = torch.from_dlpack(x[1:]); assert y.is_cuda and y.data_ptr() == x.data_ptr() + 4",
        "a = ones(1, 2049).half(); assert torch.mm(a, a.t(), out_dtype=torch.float32).item() == 2049",
        "from torch.nn.attention import *\n"
        "with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION): F.scaled_dot_product_attention(*ones(3, 1, 1, 2, 8))",
        "torch.nn.LSTM(4, 2).cuda()(x[None])[0].sum().backward()",
        "torch.nn.BatchNorm1d(2).cuda()(x.view(2, 2)).sum().backward()",
        "m = torch.nn.TransformerEncoderLayer(4, 2, 8).cuda()\n"
        "with torch.autocast('cuda'): F.cross_entropy(m(x[None]), ones(1).long()).backward()",
        "x.requires_grad_(); s = torch.amp.GradScaler(); o = torch.optim.AdamW([x], fused=True)\n"
        "s.scale(x.sum()).backward(); s.step(o); s.update()",
        "with torch.cuda.graph(torch.cuda.CUDAGraph()): F.one_hot(x.long(), num_classes=3)",
        "torch.cuda.make_graphed_callables(torch.nn.Linear(4, 2).cuda(), (x,))(ones(4)).sum().backward()",
        "torch.testing.assert_close(x.half(), x.half())",
    ],
)
def test_it_runs_with_no_finding(code, run):
    evaluate(code)
    assert not faults(run)


@pytest.mark.parametrize(("name", "arguments"), [("neg", ()), ("softmax.int", (0,))])
def test_an_operator_that_is_overridden_for_cuda_runs_its_kernel(name, arguments, copy, run):
    def override(x, *args):
        out = torch.empty_like(x)
        copy(out, x)
        return out

    function = getattr(torch, name.partition(".")[0])
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(name, override, "CUDA")
        assert function(ones(1) * 7, *arguments).item() == 7
        assert function(torch.ones(1) * 7, *arguments).item() != 7
    assert function(ones(1) * 7, *arguments).item() != 7
    assert kitlib.status(run) == "clean"


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
def test_autocast_reaches_inside_a_function_and_leaves_a_given_type(mode, run):
    with mode(), torch.autocast("cuda", torch.bfloat16):
        x = F.linear(ones(2, 2), ones(2, 2))
        assert x.dtype == x.sum(dtype=torch.bfloat16).dtype == torch.bfloat16
        assert F.normalize(x).dtype == F.cross_entropy(x, ones(2).long()).dtype == torch.float32
        assert torch.addcmul(x, x, ones(2, 2)).dtype == torch.float32


def test_halves_are_added_up_in_float32(run):
    bias = torch.zeros(2, dtype=torch.half, device="cuda", requires_grad=True)
    F.layer_norm(ones(6000, 2).half(), (2,), ones(2).half(), bias).backward(ones(6000, 2).half() / 8)
    assert bias.grad.tolist() == [750, 750]


def test_the_devices_generator_has_a_seed_and_an_offset(run):
    generator = torch.cuda.default_generators[0]
    torch.manual_seed(3)
    state = torch.cuda.get_rng_state()
    first = torch.rand(4, device="cuda")
    assert state.view(torch.int64).tolist() == [3, 0]
    assert generator.get_offset() > 0
    assert not torch.equal(first, torch.rand(4, device="cuda"))
    generator.set_state(state)
    assert torch.equal(first, torch.rand(4, device="cuda"))
    assert torch.equal(first, torch.rand(4, device="cuda", generator=torch.Generator("cuda").manual_seed(3)))


@pytest.mark.slow
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_draws_the_same_numbers_twice(is_reentrant, run):
    x = ones(64, requires_grad=True)
    y = torch.utils.checkpoint.checkpoint(F.dropout, x, use_reentrant=is_reentrant)
    y.sum().backward()
    assert torch.equal(x.grad, y)


def test_a_graph_does_its_work_only_when_it_is_replayed(copy, run):
    x, total, graph = ones(1), ones(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        scratch = torch.empty_like(x)
        copy(scratch, x * 2)
        total += scratch
        out = total + 100
        del scratch
    assert total.item() == 1
    for value in (3, 4):
        x.fill_(value)
        graph.replay()
    assert out.item() == 115
    assert kitlib.status(run) == "clean"


def test_a_graph_can_hold_a_backward_pass(run):
    weight, x, graph = ones(2, requires_grad=True), ones(2), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        (weight * x).sum().backward()
    x.fill_(5)
    graph.replay()
    assert weight.grad.tolist() == [5, 5]
    assert not faults(run)


def test_a_graphs_result_is_unwritten_until_it_is_replayed(run):
    x = ones(1)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        out = x * 2
    out.item()
    assert faults(run) == ["uninitialized_read"]


@pytest.mark.parametrize("code", ["x.sum().item()", "x.cpu()", "x.tolist()", "x[x > 0]"])
def test_a_wait_breaks_a_capture(code, run):
    x = ones(4)
    with pytest.raises(RuntimeError, match="StreamCapture"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        evaluate(code, x=x)
    assert faults(run) == ["api_error"]


@triton.jit
def keep_thirds(values, kept, IS_COMPACT: tl.constexpr):
    offsets = tl.arange(0, 256)
    value = tl.load(values + offsets)
    wanted = (value % 3 == 0).to(tl.int32)
    counts = tl.cumsum(wanted, 0)
    tl.store(kept + (counts - 1 if IS_COMPACT else offsets), counts, mask=wanted == 1)


@pytest.mark.parametrize("is_compact", [True, False])
def test_only_a_compactions_output_may_be_copied_whole(is_compact, run):
    values = torch.arange(256, dtype=torch.int32, device="cuda")
    kept = torch.empty_like(values)
    keep_thirds[(1,)](values, kept, is_compact)
    kept.cpu()
    assert faults(run) == ([] if is_compact else ["uninitialized_read"])


# Streams


@pytest.mark.parametrize(
    ("on_side", "on_default", "races"),
    [
        ("x.mul_(2)", "x.sum()", True),
        ("x.mul_(2)", "x.tolist()", True),
        ("x.mul_(2)", "torch.cuda.current_stream().wait_stream(side); x.sum()", False),
        ("x.mul_(2)", "torch.zeros_like(x)", False),
        ("x.sum()", "x.sum()", False),
        ("x[::2].zero_()", "x[1::2].zero_()", False),
        ("x[::2].zero_()", "x[2:].zero_()", True),
        ("x[index] = 3", "x[index + 1]", False),
        ("x[index] = 3", "x[index]", True),
        ("x.copy_(pinned, non_blocking=True)", "pinned.zero_()", True),
        ("x.copy_(pinned)", "pinned.zero_()", False),
        ("pinned.copy_(x, non_blocking=True)", "pinned.numpy()", True),
        ("pinned.copy_(x, non_blocking=True)", "side.synchronize(); pinned.sum()", False),
    ],
)
def test_pytorchs_operations_race_where_they_share_bytes(on_side, on_default, races, run):
    names = {"x": ones(4), "index": ones(1).long(), "pinned": torch.ones(4).pin_memory(), "side": torch.cuda.Stream()}
    torch.cuda.synchronize()
    with torch.cuda.stream(names["side"]):
        exec(on_side, names)
    exec(on_default, names | {"torch": torch})
    assert faults(run) == ["race"] * races


@pytest.mark.parametrize(
    ("drop", "races"),
    [
        ("del x", True),
        ("x.record_stream(main); del x", True),
        ("x.record_stream(side); del x", False),
        ("del x; main.wait_stream(side)", False),
        ("x.record_stream(third); del x", True),
        ("x.record_stream(third); x.record_stream(side); del x", False),
        ("third.wait_stream(side); x.record_stream(third); del x", False),
        ("x.record_stream(third); del x; third.wait_stream(side)", True),
    ],
)
def test_a_tensor_that_another_stream_uses_is_dropped(drop, races, copy, run):
    names = {"x": ones(1), "out": ones(1), "main": torch.cuda.current_stream(), "side": torch.cuda.Stream()}
    names["side"].wait_stream(names["main"])
    with names["side"]:
        copy(names["out"], names["x"])
    names["third"] = torch.cuda.Stream()
    exec(drop, names)
    ones(1)
    assert faults(run) == ["race"] * races
    assert not races or "record_stream" in kitlib.diagnose(run)["advice"][0]


def test_a_backward_pass_over_two_streams_orders_itself(run):
    x, side = ones(4, requires_grad=True), torch.cuda.Stream()
    for _ in range(2):
        side.wait_stream(torch.cuda.current_stream())
        with side:
            y = x.exp()
        torch.cuda.current_stream().wait_stream(side)
        (y * y).sum().backward()
        x.grad.sum()
    assert not faults(run)


class Doubling(torch.autograd.Function):
    """Its backward step goes through a workspace."""

    @staticmethod
    def forward(ctx, x, workspace):
        ctx.workspace = workspace
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return ctx.workspace.copy_(gradient) * 2, None


@pytest.mark.parametrize(("is_chain", "is_shared"), [(False, False), (False, True), (True, True)])
def test_backward_steps_in_two_streams_wait_only_for_their_gradients(is_chain, is_shared, run):
    x, workspaces, main = ones(4, requires_grad=True), ones(2, 4), torch.cuda.current_stream()
    results = [x * 1]
    for number, side in enumerate([torch.cuda.Stream(), torch.cuda.Stream()]):
        side.wait_stream(main)
        with side:
            given = results[-1] if is_chain else results[0]
            results.append(Doubling.apply(given, workspaces[0 if is_shared else number]).view(4))
        main.wait_stream(side)
    (results[2] if is_chain else results[1] + results[2]).sum().backward()
    assert x.grad.tolist() == [4] * 4
    assert set(faults(run)) == ({"race"} if is_shared and not is_chain else set())


def test_branches_in_two_streams_may_share_their_weights(run):
    layer, x, main = torch.nn.Linear(4, 4).cuda(), ones(2, 4), torch.cuda.current_stream()
    sides = [torch.cuda.Stream(), torch.cuda.Stream()]
    for together in (True, False):
        losses = []
        for side in sides:
            side.wait_stream(main)
            with side:
                losses.append(layer(x).sum())
        for side, loss in () if together else zip(sides, losses, strict=True):
            with side:
                loss.backward()
        for side in sides:
            main.wait_stream(side)
        if together:
            sum(losses).backward()
    assert layer.bias.grad.tolist() == [8] * 4
    assert not faults(run)


# What did not run


def assert_not_checked(run, words):
    assert kitlib.status(run) == "not checked"
    assert words in str(run.case)


def test_a_run_with_no_launch_is_not_checked(run):
    ones(4).sum().item()
    assert_not_checked(run, "No kernel was launched")


def test_a_compiled_function_is_not_checked_once_it_is_called(copy, run):
    double = torch.compile(mode="max-autotune")(lambda x: x * 2)
    assert kitlib.status(run) == "clean"
    assert double(ones(1)).item() == 2
    assert_not_checked(run, "torch.compile")


@pytest.mark.slow
def test_so_is_one_that_was_compiled_before_the_block():
    double = torch.compile(lambda x: x * 2)
    with kitlib.sanitize() as run:
        assert double(ones(1)).item() == 2
    assert_not_checked(run, "torch.compile")


def test_an_override_that_cpu_tensors_cannot_reach_is_not_checked(copy, run):
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("neg", torch.clone, "AutogradCUDA")
        ones(1).neg()
    assert_not_checked(run, "AutogradCUDA")


@pytest.mark.slow
def test_an_extension_with_kernels_is_not_built(run, tmp_path):
    from torch.utils.cpp_extension import load_inline

    with pytest.raises(kitlib.NotCheckedError):
        load_inline("mine", "", cuda_sources="__global__ void k() {}", build_directory=tmp_path)
    assert_not_checked(run, "core dump")


EXTENSION = """
#include <Python.h>
static PyObject *same(PyObject *module, PyObject *x) { return Py_NewRef(x); }
static PyMethodDef methods[] = {{"same", same, METH_O, DOC}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "NAME", 0, -1, methods};
PyMODINIT_FUNC PyInit_NAME(void) { return PyModule_Create(&module); }
"""
EXTENSIONS = {
    "bound_to_torch": '#define DOC "same(arg0: torch.Tensor) -> torch.Tensor"',
    "with_kernels": '#define DOC 0\n__attribute__((section(".nv_fatbin"))) char kernels[8] = "a";',
    "for_the_host": "#define DOC 0",
}


def built(name, folder):
    headers = Path(sysconfig.get_path("include"))
    if not (shutil.which("cc") and (headers / "Python.h").exists()):
        pytest.skip("needs a C compiler and Python's headers")
    build = ["cc", "-shared", "-fPIC", f"-I{headers}", "-xc", "-", "-o", folder / f"{name}.so"]
    subprocess.run(build, input=EXTENSIONS[name] + EXTENSION.replace("NAME", name), text=True, check=True)
    spec = importlib.util.spec_from_file_location(name, folder / f"{name}.so")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.same


@pytest.mark.parametrize("name", EXTENSIONS)
def test_an_extensions_function_is_seen_under_any_name(name, probe, tmp_path):
    same = built(name, tmp_path)
    for argument in (lambda x: [x], lambda x: x.data_ptr()):
        with kitlib.sanitize() as run:
            probe["copy"][(1,)](ones(1), x := ones(1), num_warps=1)
            assert (same(2**50), kitlib.status(run)) == (2**50, "clean")
            with contextlib.suppress(kitlib.NotCheckedError):
                same(argument(x))
        assert kitlib.status(run) == ("clean" if name == "for_the_host" else "not checked")
    assert same(x) is x


@pytest.mark.slow
def test_the_search_for_extensions_keeps_no_tensor_alive():
    importlib.import_module("torch.utils.cpp_extension")
    tensor = torch.ones(1)
    reference = weakref.ref(tensor)
    with kitlib.sanitize():
        del tensor
        assert reference() is None


def test_a_library_that_ctypes_has_loaded_takes_no_pointer_to_the_device():
    early = ctypes.CDLL(None).labs
    with kitlib.sanitize():
        for absolute in (early, ctypes.CDLL(None).labs):
            assert absolute(ctypes.c_long(-3)) == 3
            with pytest.raises(kitlib.NotCheckedError, match="labs"):
                absolute(ctypes.c_void_p((x := ones(1)).data_ptr()))
    assert (early(ctypes.c_long(-3)), x.item()) == (3, 1)


def test_an_extension_that_is_loaded_in_the_block_takes_only_the_hosts_tensors(copy, run, tmp_path):
    same = built("bound_to_torch", tmp_path)
    assert same(torch.ones(1)) == 1
    with pytest.raises(kitlib.NotCheckedError):
        same(ones(1))
    assert_not_checked(run, "core dump")
