import shutil
import time
from pathlib import Path

import pytest

from kitlib import CompileError, KitlibError, NotCheckedError, ReadError
from kitlib.running.compilers import cache, nvcc


def test_a_build_is_kept_until_one_of_its_inputs_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    header = tmp_path / "size.h"
    builds = []

    def copy(output):
        builds.append(output)
        shutil.copy(header, output)
        return [header]

    for text in ("4", "16"):
        header.write_text(text)
        assert [cache.cached("copy", "recipe", copy).path.read_text() for _ in range(2)] == [text, text]
    assert len(builds) == 2


@pytest.mark.parametrize("damaged", ["inputs.json", "note.txt"])
def test_what_a_power_cut_emptied_is_built_again(damaged, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cache.as_file("note.txt", "text").with_name(damaged).write_text("")
    assert cache.as_file("note.txt", "text").read_text() == "text"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def switch_link(_):
    write("v2/deep/value.h", "#define VALUE 2222")
    Path("late").unlink()
    Path("late").symlink_to("v2")


CHANGES = {
    "a header beside the source": lambda _: write("deep/value.h", "#define VALUE 2222"),
    "a header in an earlier folder": lambda _: write("early/deep/value.h", "#define VALUE 2222"),
    "a header that was asked after": lambda _: write("local.h", "#define VALUE 2222"),
    "a switched link": switch_link,
    "nvcc's environment": lambda patch: patch.setenv("NVCC_APPEND_FLAGS", "-DVALUE=2222"),
    "a file of options": lambda _: write("options", "-DVALUE=2222"),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_a_build_is_outdated_by(change, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("early/deep").mkdir(parents=True)
    Path("late").symlink_to("v1")
    write("v1/deep/value.h", "#define VALUE 1111")
    write("options", "")
    write(
        "main.cu",
        '#if __has_include("local.h")\n#include "local.h"\n#elif !defined(VALUE)\n#include "deep/value.h"\n#endif\n'
        "__global__ void fill(int *p) { *p = VALUE; }",
    )

    def compiled():
        return nvcc.compile_ptx(Path("main.cu"), ["-Iearly", "-I", "late", "--options-file", "options"]).text

    assert "1111" in compiled()
    with monkeypatch.context() as patch:
        write("results.txt", "A file that is no header outdates nothing.")
        patch.setattr(nvcc, "run", None)
        assert "1111" in compiled()
    CHANGES[change](monkeypatch)
    assert "2222" in compiled()


def test_an_interrupted_compiler_leaves_no_process_and_no_file(tmp_path, ctrl_c_after):
    ctrl_c_after(1)
    with pytest.raises(KeyboardInterrupt):
        nvcc.run(["sh", "-c", f"sleep 100 & echo $! $(mktemp) > {tmp_path}/left; wait"])
    pid, file = (tmp_path / "left").read_text().split()
    time.sleep(0.1)
    assert not Path(file).exists()
    assert not Path(f"/proc/{pid}/exe").exists()


def test_a_file_finds_its_headers_and_is_built_again_when_one_changes(tmp_path):
    source = tmp_path / "my folder" / "fill.cu"
    header = source.with_name("the value.h")
    source.parent.mkdir()
    source.write_text("#include <vector>\n#include <the value.h>\n__global__ void fill(int *p) { *p = VALUE; }")
    source.with_name("vector").write_text("a program, not a header")
    for value in ("1234", "56789"):
        header.write_text(f"#define VALUE {value}")
        ptx = nvcc.compile_ptx(source)
        assert value in ptx.text
    assert f'"{ptx.file}"' in ptx.text
    assert ptx.sources == [source, header]


def test_an_error_has_the_compilers_words_and_the_texts_name():
    with pytest.raises(CompileError, match=r'^kernel.cu\(2\): error: identifier "q" is undefined'):
        nvcc.compile_ptx("\n__global__ void fill(int *p) { *q = 1; }")


def test_an_unreadable_file_or_a_missing_host_compiler_is_named(tmp_path, monkeypatch):
    with pytest.raises(ReadError, match="no such file"):
        nvcc.compile_ptx(tmp_path / "gone.cu")
    (tmp_path / "wide.cu").write_text("int main() {}", encoding="utf-16")
    with pytest.raises(ReadError, match="UTF-16"):
        nvcc.compile_ptx(tmp_path / "wide.cu")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NotCheckedError, match=r"apt install g\+\+"):
        nvcc.compile_ptx("__global__ void nothing() {}")


def test_a_files_name_never_reaches_the_shell(tmp_path):
    source = tmp_path / "$(true).cu"
    source.touch()
    with pytest.raises(KitlibError, match="Rename or move"):
        nvcc.compile_ptx(source)
