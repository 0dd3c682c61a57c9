"""Raw PTX: old, new and damaged."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kitlib

OLD = """\
.version 1.4
.target sm_13, map_f64_to_f32
.entry _Z6tripleiPf (.param .s32 __cudaparm__Z6tripleiPf_n, .param .u64 __cudaparm__Z6tripleiPf_data)
{
    .reg .u16 %rh<3>;
    .reg .u32 %r<6>;
    .reg .u64 %rd<5>;
    .reg .f32 %f<3>;
    .reg .pred %p<2>;
$LDWbegin__Z6tripleiPf:
    mov.u16 %rh1, %ctaid.x;
    mov.u16 %rh2, %ntid.x;
    mul.wide.u16 %r1, %rh1, %rh2;
    cvt.u32.u16 %r2, %tid.x;
    add.u32 %r3, %r2, %r1;
    ld.param.s32 %r4, [__cudaparm__Z6tripleiPf_n];
    setp.le.s32 %p1, %r4, %r3;
    @%p1 bra $Lt_0_1026;
    ld.param.u64 %rd1, [__cudaparm__Z6tripleiPf_data];
    mul.wide.s32 %rd2, %r3, 4;
    add.u64 %rd3, %rd1, %rd2;
    ld.global.f32 %f1, [%rd3+0];
    mul.f32 %f2, %f1, 0f40400000;
    st.global.f32 [%rd3+0], %f2;
$Lt_0_1026:
    exit;
}
"""
RICH = """
__constant__ int table[4] = {1, 2, 3, 4};
__device__ __noinline__ int fold(int* p, int n) { return n ? p[n & 3] + fold(p, n - 1) : 0; }
__global__ void k(int n, float* data) {
    __shared__ int s[32];
    int own[4] = {n, 1, 2, table[n & 3]};
    s[threadIdx.x] = fold(own, n & 7);
    __syncthreads();
    atomicAdd(data, __shfl_down_sync(~0, s[31 - threadIdx.x], 1));
}"""


@pytest.mark.parametrize("text", [OLD, "\ufeff" + OLD.replace("\n", "\r\n")])
def test_ptx_1_4_runs(text):
    data = np.arange(100, dtype=np.float32)
    kernel = kitlib.Kernel.from_ptx(text, "triple")
    assert repr(kernel) == "<Kernel triple(n, data)>"
    assert kitlib.run(kernel, 4, 32, 100, data).findings.empty
    np.testing.assert_array_equal(data, 3 * np.arange(100))


def test_a_register_may_share_its_name_with_a_family():
    text = """.version 8.0 .target sm_80 .visible .entry k(.param .u64 out) {
        .reg .b64 p; .reg .b32 a; .reg .b16 a<2>;
        ld.param.u64 p, [out]; mov.b16 a0, 7; mov.b16 a1, 1; mov.b32 a, {a0, a1}; st.global.b32 [p], a; ret; }"""
    out = np.zeros(1, np.int32)
    kitlib.run(kitlib.Kernel.from_ptx(text), 1, 1, out)
    assert out[0] == 0x10007


def test_without_source_a_finding_points_at_the_ptx():
    case = kitlib.run(kitlib.Kernel.from_ptx(OLD), 4, 32, 101, np.zeros(100, np.float32))
    lines = case.listings.set_index("line")["text"]
    assert [lines[line].split()[0] for line in case.findings["line"]] == ["ld.global.f32", "st.global.f32"]


def test_a_trailing_nul_is_only_a_warning():
    with pytest.warns(kitlib.KitlibWarning, match="NUL"):
        kernel = kitlib.Kernel.from_ptx(OLD + "\0")
    assert kitlib.run(kernel, 1, 1, 1, np.float32([1])).findings.empty


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 << 4", 16),
        ("(0xf0 & 0xcc) | 0xaa", 0xEA),
        ("~0", -1),
        ("1 + 2 * 3 << 1", 14),
        ("10 - 3 - 2", 5),
        ("-(7 / 2)", -3),
        ("-(1 + 2) * (3 ^ 1)", -6),
        ("((1 << 3) - 1) & ~2", 5),
        ("0xff00 >> 4 + 4", 255),
    ],
)
def test_an_operand_may_be_a_constant_expression(expression, value):
    text = OLD.replace("mul.f32 %f2, %f1, 0f40400000;", f"mov.s32 %r5, {expression}; cvt.rn.f32.s32 %f2, %r5;")
    data = np.float32([1])
    kitlib.run(kitlib.Kernel.from_ptx(text.replace("[%rd3+0]", "[%rd3 + 2 * (1 + 1) - 4]")), 1, 1, 1, data)
    assert data[0] == value


@pytest.mark.parametrize(
    "statement",
    [
        "mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f32.e2m1.e2m1.f32 {%r1}, {%r1}, {%r1}, {%r1}",
        "mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%r1}, {%r1}, {%r1}, {%r1}, %r2, 0",
        "wgmma.mma_async.sp.sync.aligned.m64n8k32.f32.f16.f16 {%r1}, %r2, %r2, %r3, 0, 1, 1, 1, 0, 0",
        "cp.async.bulk.tensor.3d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%r1], [%r2, {0}], [%r1]",
        "tcgen05.wait::ld.sync.aligned",
        "ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {%r1, %r2}, [%r2]",
        "stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [%r2], {%r1}",
        "tex.2dms.v4.s32.s32 {%r1, %r1, %r1, %r1}, [%r2, {%r3, %r3, %r3, %r3}]",
        "txq.num_mipmap_levels.b32 %r1, [%r2]",
        "sust.p.1d.b32.trap [%r2, {%r3}], {%r1}",
        "sured.b.add.1d.u32.trap [%r2, {%r3}], %r1",
        "multimem.st.relaxed.sys.b32 [%r2], %r1",
        "alloca.u32 %r1, %r2",
        "vshl.u32.u32.u32.clamp.add %r1, %r2.b0, %r3.h1, %r1",
        "vset4.u32.u32.lt %r1.b10, %r2.b3210, %r3, %r1",
    ],
)
def test_what_the_engine_does_not_run_is_named_and_not_called_bad_ptx(statement):
    kernel = kitlib.Kernel.from_ptx(OLD.replace("exit;", f"{statement};"))
    with pytest.raises(kitlib.NotCheckedError, match=rf"line \d+.*: {statement.split()[0]} is not supported"):
        kitlib.run(kernel, 1, 1, 1, np.float32([1]))


@pytest.mark.parametrize(
    ("good", "bad", "error", "message"),
    [
        ("%r3, %r2, %r1;", "%r3, %r2, %r9;", kitlib.CompileError, "line 15: %r9 is not declared"),
        ("%r3, %r2, %r1;", "%r3, %r2, %r1", kitlib.CompileError, "line 15: expected ';'"),
        ("%r3, %r2, %r1;", "%r3, %r2;", kitlib.CompileError, "line 15: add.u32 takes 3 operands"),
        ("exit;\n}", "exit;", kitlib.CompileError, "ends in the middle"),
        ("mul.f32", "mma.sync.f32", kitlib.NotCheckedError, "line 23: mma.sync.f32 is not supported"),
        ("mul.f32", "mul.strangely.f32", kitlib.NotCheckedError, "line 23: mul.strangely.f32 is not supported"),
        ("%r3, %r2, %r1;", "%r3, %r2, 1 / 0;", kitlib.CompileError, "line 15: kitlib does not work out 1 / 0"),
        ("%r3, %r2, %r1;", "%r3, %r2, ~8 >> 1;", kitlib.CompileError, "line 15: kitlib does not work out -9 >> 1"),
        ("%r3, %r2, %r1;", "%r3, %r2, 1 + 0.5;", kitlib.CompileError, "line 15: only integers"),
        ("%r3, %r2, %r1;", f"%r3, %r2, {'-(' * 1000}1;", kitlib.CompileError, "nest deeper"),
        ("%r3, %r2, %r1;", "%r3, %r2.b0, %r1;", kitlib.NotCheckedError, "uses %r2.b0, which is not supported"),
        ("exit;", "{" * 1000, kitlib.CompileError, "nest deeper"),
    ],
)
def test_bad_ptx_is_refused_with_its_line(good, bad, error, message):
    with pytest.raises(error, match=message):
        kitlib.run(kitlib.Kernel.from_ptx(OLD.replace(good, bad)), 1, 1, 1, np.float32([1]))


@pytest.fixture(scope="module")
def samples():
    return [OLD, kitlib.Kernel.from_cuda(RICH).ptx]


def run_or_refuse(text):
    """The process must survive, and any error must be one of kitlib's own."""
    with suppress(kitlib.KitlibError):
        case = kitlib.run(kitlib.Kernel.from_ptx(text), 2, 32, 5, np.ones(64, np.float32), max_steps=10_000)
        assert len(case.launches) == 1


@settings(max_examples=200)
@given(data=st.data())
def test_damaged_text_runs_or_is_refused(samples, data):
    text = data.draw(st.sampled_from(samples))
    start = data.draw(st.integers(0, len(text)))
    stop = data.draw(st.just(len(text)) | st.integers(start, start + 8))
    run_or_refuse(text[:start] + data.draw(st.text('{}[]();,.%@!-+<>|=:"019afx_ \n', max_size=3)) + text[stop:])


@settings(max_examples=200)
@given(random=st.randoms())
def test_swapped_words_run_or_are_refused(samples, random):
    words = random.choice(samples).replace(",", " , ").replace(";", " ; ").replace("\t", " ").split(" ")
    for mark in random.sample("%.[$", 2):
        alike = [index for index, word in enumerate(words) if mark in word]
        words[random.choice(alike)] = words[random.choice(alike)]
    run_or_refuse(" ".join(words))
