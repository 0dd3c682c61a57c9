"""CPU tensors that stand in for a GPU's."""

import copy
import io
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import cuda

import kitlib
from kitlib.running.cuda.tensors import Layout

torch = pytest.importorskip("torch", reason="needs PyTorch: install kitlib[triton]")


@pytest.fixture
def run():
    with kitlib.sanitize() as run:
        yield run


def unwritten_reads(run):
    return run.case.findings.query("kind == 'uninitialized_read'")["message"].tolist()


ON_THE_DEVICE = [
    "host.cuda()",
    "host.cuda(0, non_blocking=True)",
    "host.to('cuda:0', torch.half)",
    "host.to(device=0)",
    "host.to(device)",
    "host.type_as(device)",
    "host.pin_memory().to('cuda')",
    "torch.zeros_like(host, device='cuda')",
    "torch.tensor([1], device=device.device)",
    "torch.as_tensor(host.numpy(), device='cuda')",
    "torch.rand(2, device='cuda', generator=torch.Generator('cuda'))",
    "device.new_tensor([1])",
    "device.to(torch.int32)",
    "device[host > 2]",
    "device.sort().indices",
    "deepcopy(device)",
    "torch.vmap(torch.sin)(device)",
    "host.to(torch.device(0))",
    "host.to(torch.accelerator.current_accelerator())",
    "torch.tensor(2.0) * device",
    "torch.nn.functional.one_hot(device.long())",
    "torch.nn.Linear(2, 2).cuda().weight",
    "torch.nn.Linear(2, 2, device='cuda').bias",
]
ON_THE_HOST = [
    "host + 1",
    "device.cpu()",
    "deepcopy(host)",
    "torch.vmap(torch.sin)(host)",
    "device.to(host)",
    "torch.zeros_like(device, device='cpu')",
    "torch.as_tensor(device, device='cpu')",
    "torch.empty(6).copy_(device)",
]


@pytest.mark.parametrize("expression", ON_THE_DEVICE + ON_THE_HOST)
def test_a_tensor_lies_where_it_would_on_a_gpu(expression, run):
    host = torch.arange(6.0)
    tensor = eval(expression, {"torch": torch, "host": host, "device": host.cuda(), "deepcopy": copy.deepcopy})
    assert tensor.is_cuda == (expression in ON_THE_DEVICE)
    assert str(tensor.device) == ("cuda:0" if tensor.is_cuda else "cpu")


def test_a_move_copies_and_a_view_does_not(run):
    host = torch.zeros(4)
    device = host.cuda()
    assert device.cuda() is device
    device[1:].add_(1)
    device.cpu().fill_(9)
    assert host.tolist() == [0, 0, 0, 0]
    assert repr(device) == f"{device}" == "tensor([0., 1., 1., 1.], device='cuda:0')"
    assert device[1:].data_ptr() == device.data_ptr() + 4


def test_the_default_device_applies(run):
    with torch.device("cuda"):
        assert torch.ones(1).is_cuda
        assert not torch.ones(1, device="cpu").is_cuda
    assert not torch.ones(1).is_cuda


def test_inference_mode_and_autocast_apply(run):
    with torch.inference_mode():
        assert torch.ones(2, 2, device="cuda").t().reshape(4).double().is_cuda
    with torch.autocast("cuda"):
        square = torch.ones(2, 2, device="cuda")
        assert (square @ square).dtype == torch.half
    assert (square @ square).dtype == torch.float


def test_a_custom_function_is_told_of_autocast(run):
    class Narrow(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.half)
        def forward(ctx, x):
            return x * 2

    with torch.autocast("cuda", torch.bfloat16):
        assert torch.is_autocast_enabled()
        assert torch.get_autocast_dtype("cuda") == torch.bfloat16
        assert Narrow.apply(torch.ones(2, device="cuda")).dtype == torch.half
    assert not torch.is_autocast_enabled()


@pytest.mark.slow
def test_a_training_step_with_a_loader_a_checkpoint_and_an_optimiser(run):
    model = torch.nn.Linear(2, 1).cuda()
    before = model.bias.item()
    optimiser = torch.optim.Adam(model.parameters())
    for batch in torch.utils.data.DataLoader(torch.ones(4, 2), batch_size=2, pin_memory=True):
        torch.utils.checkpoint.checkpoint(model, batch.cuda(), use_reentrant=False).sum().backward()
        optimiser.step()
    assert model.bias.grad.is_cuda
    assert model.bias.item() < before
    assert set(run.case.findings["severity"]) == {"info"}


@cuda.jit
def number(out):
    out[cuda.grid(1)] = cuda.grid(1)


@pytest.mark.parametrize(("threads", "unwritten"), [(4, 0), (3, 1)])
def test_a_numba_kernel_writes_a_tensor_in_place(threads, unwritten, run):
    tensor = torch.empty(4, 2, device="cuda")
    number[1, threads](tensor[:, 0])
    assert cuda.as_cuda_array(tensor).shape == (4, 2)
    assert run.case.findings.empty
    assert tensor[:, 0].tolist()[:3] == [0, 1, 2]
    assert len(unwritten_reads(run)) == unwritten


def test_a_tensor_shares_the_memory_of_a_numba_array_and_keeps_it_alive(run):
    array = cuda.device_array(6, np.float32)
    tensor = torch.as_tensor(array[2:], device="cuda")
    number[1, 5](array)
    del array
    assert tensor.is_cuda
    assert tensor[:3].tolist() == [2, 3, 4]
    assert not unwritten_reads(run)
    tensor.tolist()
    assert len(unwritten_reads(run)) == 1


def test_a_saved_tensor_loads_onto_the_device(run):
    file = io.BytesIO()
    torch.save(torch.ones(2), file)
    file.seek(0)
    assert torch.load(file, map_location="cuda").is_cuda


def test_a_backward_pass_keeps_each_gradient_on_its_side(run):
    class Pair(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2, x * 3

        @staticmethod
        def backward(ctx, used, unused):
            assert used.is_cuda and unused.is_cuda
            return used * torch.full((3,), 2.0, device="cuda")

    host = torch.ones(3, requires_grad=True)
    device = torch.ones(3, device="cuda", requires_grad=True)
    Pair.apply(host.cuda() * device)[0][1:].cpu().sum().cuda().backward()
    assert host.grad.tolist() == device.grad.tolist() == [0, 2, 2]
    assert device.grad.is_cuda
    assert not host.grad.is_cuda


@pytest.mark.slow
def test_a_custom_operator_and_a_compiled_function_run_as_written(run):
    @torch.library.custom_op("kitlib_tests::shift", mutates_args=(), device_types="cuda")
    def shift(x: torch.Tensor) -> torch.Tensor:
        return x + torch.ones(2, device="cuda")

    assert torch.compile(shift)(torch.ones(2, device="cuda")).tolist() == [2, 2]


def test_a_thread_has_the_device_too(run):
    results = []
    thread = threading.Thread(target=lambda: results.append(torch.ones(1, device="cuda").is_cuda))
    thread.start()
    thread.join()
    assert results == [True]


def test_a_tensor_stays_on_the_device_from_one_block_to_the_next_and_nothing_stays_patched():
    before = [dict(vars(owner)) for owner in (torch.cuda, torch.autograd, torch.autocast, threading.Thread)]
    with kitlib.sanitize():
        tensor = torch.ones(2, device="cuda")
    assert before == [dict(vars(owner)) for owner in (torch.cuda, torch.autograd, torch.autocast, threading.Thread)]
    assert not tensor.is_cuda
    assert np.asarray(tensor).tolist() == [1, 1]
    with kitlib.sanitize():
        assert tensor.is_cuda


def test_the_gpu_is_the_one_chosen_and_its_memory_is_a_limit():
    with kitlib.sanitize(device="Tesla T4") as run:
        assert torch.cuda.is_available()
        assert torch.cuda.get_device_capability() == (7, 5)
        assert torch.cuda.get_device_properties("cuda").multi_processor_count == 40
        first = torch.empty(10 * 2**30, dtype=torch.int8, device="cuda")
        assert torch.cuda.memory_allocated() == first.numel()
        del first
        assert torch.cuda.memory_allocated() == 0
        torch.empty(20 * 2**30, dtype=torch.int8, device="cuda")
    assert kitlib.problems(run)["kind"].tolist() == ["out_of_memory"]


def test_the_peak_of_memory_lasts_until_it_is_reset(run):
    kept = torch.empty(100, dtype=torch.int8, device="cuda")
    torch.empty(1000, dtype=torch.int8, device="cuda")
    assert torch.cuda.max_memory_allocated() == 1100
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == kept.numel()


def test_what_comes_from_a_sparse_tensor_is_not_taken_for_the_hosts(run):
    from kitlib.running.frontends.pytorch import storages

    assert not storages.is_left_on_host(torch.ones(4, device="cuda").to_sparse().to_dense())


def test_every_way_to_ask_about_memory_agrees(run):
    kept = torch.empty(100, dtype=torch.int8, device="cuda")
    assert torch.cuda.memory.memory_allocated() == kept.numel()
    assert torch.cuda.memory_stats()["allocated_bytes.all.peak"] == kept.numel()
    assert "100 bytes now" in torch.cuda.memory_summary()


@pytest.mark.parametrize(
    "statement",
    [
        "torch.cuda.set_per_process_memory_fraction(0.5)",
        "torch.cuda.set_sync_debug_mode('warn')",
        "torch.cuda.cudart().cudaProfilerStart()",
        "torch.cuda.Stream(priority=torch.cuda.Stream.priority_range()[1])",
        "torch.nn.DataParallel(torch.nn.Linear(2, 1).cuda())(torch.ones(3, 2)).sum().backward()",
        "with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile: torch.ones(1)\n"
        "profile.key_averages().table(sort_by='cuda_time_total')",
    ],
)
def test_what_a_script_does_around_its_kernels_runs(statement, run):
    exec(statement)
    assert kitlib.problems(run).query("severity != 'info'").empty


@pytest.mark.parametrize(("is_awaited", "status"), [(True, "clean"), (False, "findings")])
def test_an_external_stream_is_the_stream_that_it_wraps(is_awaited, status, run):
    array = cuda.device_array(4)
    stream = cuda.stream()
    number[1, 4, stream](array)
    if is_awaited:
        torch.cuda.ExternalStream(int(stream.handle)).synchronize()
    number[1, 4, cuda.stream()](array)
    assert kitlib.status(run) == status


def test_a_second_gpu_is_not_checked(run):
    with pytest.raises(kitlib.NotCheckedError):
        torch.ones(1, device="cuda:1")
    assert kitlib.status(run) == "not checked"


def test_pytorchs_own_operations_get_one_note(run):
    torch.ones(2).sum()
    assert run.case.findings.empty
    (torch.ones(2, device="cuda") + 1).sum()
    assert run.case.findings[["severity", "reason"]].values.tolist() == [["info", "ran_on_host"]]


WRITES = {
    "pass": 12,
    "x.zero_()": 0,
    "x.normal_()": 0,
    "x[1] = 5": 8,
    "x[:, ::2] = 5": 6,
    "x[torch.tensor([0, 2])] = torch.ones(4).cuda()": 4,
    "x.masked_fill_(torch.eye(3, 4, dtype=torch.bool).cuda(), 1)": 9,
    "x.scatter_(1, torch.zeros(3, 1, dtype=torch.long).cuda(), 1.0)": 9,
    "x.index_copy_(0, torch.tensor([1]).cuda(), torch.ones(1, 4).cuda())": 8,
    "torch.add(torch.ones(4, device='cuda'), 1, out=x[0])": 8,
    "x.copy_(torch.ones(4))": 0,
    "x.copy_(torch.empty(4, device='cuda'))": 12,
    "x[0] = 1; x = deepcopy(x)": 8,
    "x[0] = 1; x.index_add_(0, torch.arange(3).cuda(), torch.ones_like(x))": 8,
    "x.scatter_add_(0, torch.zeros_like(x).long(), torch.ones_like(x))": 12,
    "x.index_put_((torch.arange(3).cuda(),), torch.ones_like(x), accumulate=True)": 12,
    "x.scatter_reduce_(1, torch.arange(4).cuda().expand(3, 4), torch.ones_like(x), 'amax')": 12,
    "x.scatter_reduce_(1, torch.arange(4).cuda().expand(3, 4), torch.ones_like(x), 'amax', include_self=False)": 0,
    "x = torch.addmm(x, torch.ones(3, 1, device='cuda'), torch.ones(1, 4, device='cuda'), beta=0)": 0,
    "x[0] = 1; x = x.t().contiguous().double()": 8,
    "x[0] = 1; x = torch.cat([x, torch.ones_like(x)], 1)": 8,
    "x[0] = 1; x = torch.cat([x, torch.ones_like(x)])[3:]": 0,
    "x[0] = 1; x = torch.stack([x[0], x[1], x[0]], dim=1)": 4,
    "x[0] = 1; x = x.flip(0)[2]": 0,
    "x[0] = 1; x = x.roll(1, 0)[0]": 4,
    "x[0] = 1; x = x.repeat(2, 1)": 16,
    "x[0] = 1; x = x[torch.tensor([0, 0, 1])]": 4,
    "x[0] = 1; x = torch.where(torch.eye(3, 4).cuda() > 0, x, 0)": 2,
    "x[0] = 1; x = x.triu()": 5,
    "x[0] = 1; x = torch.nn.functional.pad(x, (1, 1), value=3.0)": 8,
    "x[0] = 1; x = torch.nn.functional.embedding(torch.tensor([0, 2]).cuda(), x)": 4,
    "x[0] = 1; x = torch.cat([x, x], out=torch.empty(6, 4, device='cuda'))": 16,
    "x = torch.zeros_like(x).index_copy_(0, torch.tensor([1]).cuda(), x[:1])": 4,
    "x.zero_().resize_(5, 4)": 8,
    "x[0] = 1; x.resize_(5, 4)": 16,
    "x = torch.add(torch.ones(20, device='cuda'), 1, out=x.resize_(0))": 0,
}


@pytest.mark.parametrize("statement", WRITES)
def test_an_empty_tensor_is_unwritten_until_something_writes_it(statement, run):
    names = {"torch": torch, "x": torch.empty(3, 4, device="cuda"), "deepcopy": copy.deepcopy}
    exec(statement, names)
    assert not unwritten_reads(run)
    names["x"].cpu()
    counts = [int(message.split()[6]) for message in unwritten_reads(run)]
    assert counts == ([WRITES[statement]] if WRITES[statement] else [])


READS = [
    *("x.sum()", "x + 1", "x[3].item()", "x.tolist()", "repr(x)", "x.mul_(0)", "x @ x", "x.topk(1)"),
    *("x.log_softmax(0)", "torch.layer_norm(x, [4])", "torch.nn.Linear(4, 1).cuda()(x)"),
    *("torch.nn.functional.mse_loss(x, torch.ones_like(x))", "torch.conv1d(x[None], x.new_ones(1, 1, 2))"),
    "torch.nn.functional.scaled_dot_product_attention(x.view(1, 1, 2, 2), *x.new_ones(2, 1, 1, 2, 2))",
]


@pytest.mark.parametrize("read", READS)
def test_reading_what_is_unwritten_is_one_finding(read, run):
    x = torch.empty(4, device="cuda")
    x[:3] = 1
    x[:3].sum()
    torch.where(torch.arange(4, device="cuda") < 3, x, 0).sum()
    assert not unwritten_reads(run)
    eval(read, {"torch": torch, "x": x})
    assert len(unwritten_reads(run)) == 1
    assert "torch.zeros" in kitlib.diagnose(run)["advice"][0]


def test_a_huge_empty_tensor_costs_nothing(run):
    huge = torch.empty(40, 2**30, device="cuda")
    huge[:, :4] = 1
    assert huge[:, 1].sum() == 40
    assert not unwritten_reads(run)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.data())
def test_a_views_layout_finds_each_of_its_elements(shape, data):
    view = torch.zeros([2 * length for length in shape])
    view = view[tuple(slice(data.draw(st.integers(0, 1)), None, data.draw(st.integers(1, 2))) for _ in shape)]
    layout = Layout.of(view.permute(data.draw(st.permutations(range(len(shape))))))
    for indices in np.ndindex(layout.shape):
        assert layout.indices_at(layout.offset_of(indices)) == list(indices)
