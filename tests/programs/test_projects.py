"""Projects built by their own build files, as the docs say, on a machine with no CUDA toolkit."""

import os
import re
import shutil
from pathlib import Path

import pytest
from scenarios import FOLDER

import kitlib
from kitlib.cli import main
from kitlib.running.compilers import flags, nvcc, removed_names

needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")

KERNEL = """__device__ int limit(int n);
__global__ void fill(int *p, int n) { if (threadIdx.x <= limit(n)) p[threadIdx.x] = 1; }
void launch(int *p) { fill<<<1, 32>>>(p, 20); }
"""
HOST = """#include <cuda_runtime.h>
void launch(int *p);
int main() {
    int *p;
    cudaMalloc(&p, 80);
    launch(p);
    cudaThreadSynchronize();
    cudaFree(p + 1);
    return 0;
}
"""
MAKEFILE = """CUDA_HOME ?= /usr/local/cuda
app: main.o kernel.o limit.o
\tnvcc -arch=sm_60 -dlink kernel.o limit.o -o linked.o
\t$(CXX) -s $^ linked.o -L$(CUDA_HOME)/lib64 -lcudart_static -lcuda -o $@
main.o: main.cpp
\t$(CXX) -I/opt/cuda/include -c $<
%.o: %.cu
\t$(CUDA_HOME)/bin/nvcc -O3 -arch=sm_60 -dc $<
"""
CMAKE = """cmake_minimum_required(VERSION 3.20)
set(CMAKE_CUDA_ARCHITECTURES 60-real 86-real)
set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)
project(app CXX CUDA)
find_package(CUDAToolkit REQUIRED)
add_executable(app main.cpp kernel.cu limit.cu)
target_link_libraries(app CUDA::cudart_static CUDA::cuda_driver)
"""
CTESTS = ["correct", "overrun", "race", "unwritten", "barrier"]


@pytest.fixture(autouse=True)
def no_toolkit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.pathsep.join(part for part in os.get_exec_path() if not Path(part, "nvcc").exists()))
    for name in [name for name in os.environ if "CUDA" in name]:
        monkeypatch.delenv(name)


@pytest.mark.slow
@pytest.mark.filterwarnings("always::kitlib.KitlibWarning")
@pytest.mark.parametrize(
    "command", ["make -j2", pytest.param("cmake -B build && cmake --build build && cp build/app .", marks=needs_cmake)]
)
def test_a_projects_own_flags_give_a_program_with_ptx_and_the_lines_of_both_sides(command, capsys):
    files = {"kernel.cu": KERNEL, "limit.cu": "__device__ int limit(int n) { return n; }", "main.cpp": HOST}
    for name, text in (files | {"Makefile": MAKEFILE, "CMakeLists.txt": CMAKE}).items():
        Path(name).write_text(text)
    assert main(["build", "--", "sh", "-c", command]) == 0
    assert capsys.readouterr().err.count("CUDA 13 dropped sm_60") == 1
    errors = kitlib.run_command(["./app"], backend="cpu").findings.query("severity == 'error'")
    assert {(Path(row.file).name, row.line) for row in errors.itertuples()} == {("kernel.cu", 2), ("main.cpp", 8)}


@pytest.mark.slow
@needs_cmake
def test_ctest_checks_a_whole_project_in_one_run():
    assert main(["build", "--", "cmake", "-S", str(FOLDER / "project"), "-B", "build"]) == 0
    assert main(["build", "--", "cmake", "--build", "build"]) == 0
    case = kitlib.run_command(["ctest", "--test-dir", "build"], backend="cpu")
    assert case.sources["name"].tolist() == [f"kernel_tests {name}" for name in CTESTS]
    kinds = case.findings.query("severity == 'error'").groupby("source_id")["kind"].unique().map(list)
    assert kinds.to_dict() == {1: ["invalid_access"], 2: ["race"], 3: ["uninitialized_read"], 4: ["barrier"]}
    assert "Seen in kernel_tests overrun." in repr(case)


@pytest.mark.slow
def test_the_compilers_warnings_reach_a_run_through_libraries(capsys):
    Path("scale.cu").write_text("__device__ float gain;\nvoid set_gain(float to) { gain = to; }\n")
    Path("unused.cu").write_text("__device__ int mode;\nvoid set_mode(int to) { mode = to; }\n")
    Path("main.cu").write_text("""void set_gain(float);
        __global__ void fill(int *p) { int n; *p = n; }
        int main() { int *p; cudaMalloc(&p, 4); set_gain(2); fill<<<1, 1>>>(p); cudaFree(p); }""")
    steps = "nvcc -c scale.cu && nvcc -c unused.cu && ar rcs libs.a scale.o unused.o && nvcc main.cu libs.a -o app"
    assert main(["build", "--", "sh", "-c", steps]) == 0
    findings = kitlib.run_command(["sh", "-c", "./app; ./app"], backend="cpu").findings.query("severity == 'warning'")
    assert sorted((Path(row.file).name, row.line, row.reason) for row in findings.itertuples()) == [
        ("main.cu", 2, "used_before_set"),
        ("scale.cu", 2, "host_writes_variable"),
    ]


@pytest.mark.slow
def test_a_projects_variables_have_names_though_its_kernel_is_in_a_header(monkeypatch):
    for folder in ("include", "src"):
        Path(folder).mkdir()
    Path("include/fill.cuh").write_text("""__global__ void fill(int *p) {
        int cell = threadIdx.x * STEP;
        p[cell] = 1;
    }""")
    Path("src/main.cu").write_text("""#include "fill.cuh"
        int main() { int *p; cudaMalloc(&p, 80); fill<<<1, 8>>>(p); cudaFree(p); }""")
    steps = "nvcc -O3 -Iinclude -DSTEP=3 -MD -MF main.d -c src/main.cu && nvcc main.o -o app"
    assert main(["build", "--", "sh", "-c", steps]) == 0
    monkeypatch.chdir("src")
    assert kitlib.trace(kitlib.run_command(["../app"], backend="cpu")).variables()["cell"] == 21


def test_the_options_for_compiling_again_hold_in_any_folder(tmp_path):
    Path("inc").mkdir()
    options = "-ccbin g++ -Iinc -isystem=inc -DN=2 -arch=sm_80 -MD -MT a.o -MF a.d -x cu -dc a.cu -o a.o -lineinfo"
    kept = ["-ccbin", "g++", "-I", f"{tmp_path}/inc", "-isystem", f"{tmp_path}/inc", "-DN=2", "-rdc=true"]
    assert flags.for_compiling_again(options.split()) == {f"{tmp_path}/a.cu": kept}


def test_a_failed_build_gives_its_status_and_the_fix(capsys):
    Path("old.cu").write_text("__global__ void k(int *p) { *p = __shfl_down(*p, 1); }")
    assert main(["build", "--", "sh", "-c", "nvcc -c old.cu || exit 7"]) == 7
    assert "Use __shfl_down_sync" in capsys.readouterr().err


def test_an_old_cmakes_probe_sees_the_architectures_that_it_asked_for(capsys):
    Path("CMakeCUDACompilerId.cu").touch()
    choices = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in (60, 70)]
    assert main(["build", "--", "nvcc", "--dryrun", *choices, "CMakeCUDACompilerId.cu"]) == 0
    assert re.findall(r"-arch compute_(\d+)", capsys.readouterr().err) == ["60", "70"]


@pytest.mark.parametrize(
    ("options", "targets", "dropped"),
    [
        ("", ["90"], []),
        ("-arch=native", ["90"], []),
        ("-arch sm_35", ["75"], ["sm_35"]),
        ("--gpu-architecture=compute_61 --gpu-code=sm_61,sm_86", ["75"], ["sm_61"]),
        ("-gencode arch=compute_90a,code=sm_90a", ["90a"], []),
        (
            "-gencode=arch=compute_70,code=[sm_70,compute_70] -gencode arch=compute_100,code=lto_100",
            ["75", "100"],
            ["sm_70"],
        ),
    ],
)
def test_each_architecture_gets_ptx(options, targets, dropped):
    given = flags.checkable(["-O2", *options.split(), "-cudart", "static", "-Xlinker", "-s", "-dlto", "-Xlinker", "-x"])
    ptx = [f"-gencode=arch=compute_{name},code=compute_{name}" for name in targets]
    assert given == (
        [*ptx, "-cudart=shared", "-Xcompiler=-gdwarf-4,-g1", "-lineinfo", "-O2", "-Xlinker", "-x"],
        dropped,
    )


def test_a_program_for_cuda_12_runs_with_its_own_flags(capsys):
    options = ["-gencode", "arch=compute_52,code=sm_52", "-cudart=static", "-std=c++11", "-lcuda"]
    with pytest.warns(kitlib.KitlibWarning, match="dropped sm_52, so kitlib built for sm_75"):
        case = kitlib.run_file(FOLDER / "cuda12_names.cu", options=options)
    assert capsys.readouterr().out == "1 1 15\n"
    assert kitlib.status(case) == "clean"


@pytest.mark.slow
def test_an_old_dialect_is_raised_only_where_the_toolkits_headers_need_it():
    Path("new.cu").write_text("#include <cuda/std/type_traits>")
    Path("old.cu").write_text("#include <cstddef>\nusing namespace std;\ntypedef char byte;\nbyte value;")
    for name in ("new.cu", "old.cu"):
        assert main(["build", "--", "nvcc", "--std", "c++11", "-ptx", name]) == 0
        assert ".version" in nvcc.compile_ptx(Path(name), ["-std=c++11"]).text


def test_a_name_that_cannot_be_kept_gets_its_fix():
    with pytest.raises(kitlib.CompileError, match="Make an object with cudaCreateTextureObject"):
        nvcc.compile_ptx("texture<float, 2> image;")


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("sort_by_key", "sort.h"),
        ("reduce", "reduce.h"),
        ("transform_reduce", "transform_reduce.h"),
        ("max_element", "extrema.h"),
        ("lower_bound", "binary_search.h"),
        ("make_tuple", "tuple.h"),
        ("host_vector", "host_vector.h"),
        ("device", "execution_policy.h"),
        ("make_zip_iterator", "iterator/zip_iterator.h"),
    ],
)
def test_a_missing_name_of_thrusts_gets_its_header(name, header):
    (fix,) = removed_names.fixes(f'a.cu(3): error: namespace "thrust" has no member "{name}"', nvcc.toolkit())
    assert f"#include <thrust/{header}>" in fix


CONFIGURE = "cmake -B build {} && cmake --build build && cp build/app ."


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "is_refused"),
    [
        ("nvcc app.cu -o app", False),
        ("nvcc -arch=sm_90 app.cu -o app", True),
        pytest.param(CONFIGURE.format(""), False, marks=needs_cmake),
        pytest.param(CONFIGURE.format("-DCMAKE_CUDA_ARCHITECTURES=90"), True, marks=needs_cmake),
    ],
)
def test_an_older_gpu_refuses_a_build_for_hopper_only_if_the_project_asked_for_that(command, is_refused):
    Path("app.cu").write_text("__global__ void k() {}\nint main() { k<<<1, 1>>>(); }")
    project = "cmake_minimum_required(VERSION 3.20)\nproject(app CUDA)\nadd_executable(app app.cu)"
    Path("CMakeLists.txt").write_text(project)
    assert main(["build", "--", "sh", "-c", command]) == 0
    findings = kitlib.run_command(["./app"], backend="cpu", device="A100 80GB").findings
    assert ("cudaErrorNoKernelImageForDevice" in set(findings["error_name"])) == is_refused
    assert is_refused or findings["reason"].tolist() == ["nearest_target"]
