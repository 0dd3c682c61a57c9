"""The driver API and cuBLAS."""

import pytest
from scenarios import FOLDER, causes, found, marked, rules, run

import kitlib
from kitlib.running.compilers import nvcc

LIBRARIES = ["-lcublas", "-lcublasLt", "-lcuda"]


def scenario(*args):
    return run("library_bugs.cu", *args, options=LIBRARIES)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [("driver_calls", []), ("driver_calls", ["--default-stream", "per-thread"]), ("blas_calls", [])],
)
def test_answers_and_results_are_an_h200s(name, options, capsys):
    case = run(f"{name}.cu", options=[*options, *LIBRARIES])
    assert capsys.readouterr().out == (FOLDER / f"{name}.txt").read_text()
    assert set(case.findings["kind"]) <= {"api_error", "invalid_free", "out_of_memory"}


@pytest.mark.parametrize(("name", "expected"), causes("library_bugs.cu").items())
def test_a_mistake_is_found_on_the_users_line_and_has_one_cause(name, expected):
    case = scenario(name)
    assert found(case) == marked("library_bugs.cu", name)
    assert rules(case) == expected


def test_a_wrong_leading_dimension_is_named():
    (message,) = scenario("leading_dimension_too_large").findings["message"]
    assert "lda = 10" in message
    assert message.endswith("With a leading dimension of 6 it would fit")


def test_a_routine_that_kitlib_lacks_stops_the_run_only_when_it_is_called():
    assert kitlib.status(scenario("_right")) == "clean"
    stopped = scenario("_right", "solve")
    assert kitlib.status(stopped) == "not checked"
    assert "calls cublasStrsm," in stopped.findings["message"].iloc[0]


@pytest.mark.parametrize(("count", "status"), [(["64"], "clean"), (["65"], "findings"), ([], "not checked")])
def test_a_routine_is_checked_work_where_no_kernel_is_launched(count, status):
    assert kitlib.status(scenario("_no_kernel", *count)) == status


@pytest.mark.parametrize("form", ["-ptx", "-fatbin"])
def test_a_loaded_modules_fault_is_on_its_own_line(form, tmp_path):
    source = tmp_path / "number.cu"
    source.write_text(
        'extern "C" __global__ void number(int *p) {\n    p[threadIdx.x] = 1;\n}\n__global__ void other() {}'
    )
    image = nvcc.compile_file(source, [form, *nvcc.for_cpu([])], ".image").path
    case = scenario("_module", str(image), "number")
    assert case.findings[["kind", "file", "line"]].values.tolist() == [["invalid_access", str(source), 2]]
    assert "It has _Z5otherv" in scenario("_module", str(image), "other").findings["message"].iloc[0]
