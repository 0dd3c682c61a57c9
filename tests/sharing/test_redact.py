from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kitlib
from kitlib.sharing.redaction import redact

SAMPLES = Path(__file__).parents[1] / "samples"
ERROR = "\nRuntimeError: CUDA error: misaligned address\n"
pytestmark = pytest.mark.filterwarnings("ignore:Redaction removed")


def case_of(text):
    return kitlib.Case.from_rows({0: text})


def redact_text(text):
    return redact(case_of(text)).case.texts[0]


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ('File "/home/wren/a.py"\nsaved /scratch/wren/run_wren', 'File "~/a.py"\nsaved /scratch/USER/run_USER'),
        ("C:\\Users\\Pine Marten\\a.cu:3", "~\\a.cu:3"),
        ('"C:\\\\Users\\\\wren\\\\a.cu"', '"~\\\\a.cu"'),
        ("/Users/wren or a/b, says wren", "~ or a/b, says USER"),
        ("PS C:\\Users\\Pine Marten> a.exe", "PS ~> a.exe"),
        ("/home/nfs/wren/a.cu, /global/homes/w/wren2/b.cu", "~/a.cu, /global~/b.cu"),
        ("wren@LARCH-7 MINGW64 /c/Users/wren", "USER@HOST MINGW64 /c~"),
        ("[prterun-larch-91@1,3]<stdout>:", "[prterun-HOST-91@1,3]<stdout>:"),
        ("*** JOB 812 ON larch CANCELLED", "*** JOB 812 ON HOST CANCELLED"),
        ("Jul 14 19:15:32 larch NVRM: Xid", "Jul 14 19:15:32 HOST NVRM: Xid"),
        ("ssh wren@larch", "ssh USER@HOST"),
        ("  host      : larch\nUSER=wren", "  host      : HOST\nUSER=USER"),
        ("wren@larch:~/x$ ls\nlarch is down", "USER@HOST:~/x$ ls\nHOST is down"),
        ("[wren@larch build]$ make", "[USER@HOST build]$ make"),
        ("Mar 11 14:02:17 larch kernel: NVRM: Xid", "Mar 11 14:02:17 HOST kernel: NVRM: Xid"),
        ("Computer Name:          LARCH-7", "Computer Name:          HOST"),
        ('"host_name": "larch.example.org", on larch', '"host_name": "HOST", on HOST'),
        ("larch:812:812 [0] NCCL INFO", "HOST:812:812 [0] NCCL INFO"),
        ("[larch:04112] *** Process", "[HOST:04112] *** Process"),
        ('"ID","Host Name"\n"0","larch"', '"ID","Host Name"\n"0","HOST"'),
        ("tcp://wren:secret@pool.example.net:4100/x", "tcp://HOST/x"),
        ("to wren+gpu@example.org.", "to EMAIL."),
        ("at 192.0.2.17:29500 and 2001:db8::7.", "at IP:29500 and IP."),
        ("GPU Board Serial Number: 1320000000417", "GPU Board Serial Number: SERIAL"),
        ("<serial>1320000000417</serial>", "<serial>SERIAL</serial>"),
        ("index, serial\n0, 1320000000417", "index, serial\n0, SERIAL"),
        ("/home/physics/wren/a.cu: physics by wren", "~/a.cu: physics by USER"),
        ("/home/optics/wren/a.cu /home/optics/lark/a.cu", "~/DIR1/a.cu ~/DIR2/a.cu"),
        ("wren@larch:~$ /home/optics/wren/a.out optics", "USER@HOST:~$ ~/a.out optics"),
        ("wren@larch:~$ /home/wren/silt/a.out", "USER@HOST:~$ ~/silt/a.out"),
        ("/home/wren/miniconda3/lib/a.so /home/wren/.local/b", "~/miniconda3/lib/a.so ~/.local/b"),
        ("/mnt/c/Users/Pine Marten/a.cu by Marten", "/mnt/c~/a.cu by USER"),
        ("\x1b[1mplain\x1b[0m\n\x1b[32mwren@larch\x1b[0m:~$ ls", "\x1b[1mplain\x1b[0m\nUSER@HOST:~$ ls"),
        ('"x\\nwren@larch:~$ a\\nwren\\n192.0.2.1"', '"x\\nUSER@HOST:~$ a\\nUSER\\nIP"'),
        ("jo@pc proj % ./a", "USER@HOST proj % ./a"),
        ("wren@larch:~$ ping LARCH.lab.example", "USER@HOST:~$ ping HOST"),
        ("srun: error: gpu[08-10],pine: tasks 0-7\ngpu09 pine", "srun: error: HOST,HOST: tasks 0-7\nHOST HOST"),
        ("/scratch/wren/a.py and /work/07123/lark/b.py", "/scratch/USER/a.py and /work/USER/b.py"),
        ("GPU-5d0c7e21-93ab-4f60-1c2e-77aa04b9e3d1", "GPU-UUID"),
    ],
)
def test_personal_details_go(text, redacted):
    assert redact_text(text) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "Access to 0x7f471e8003e8 is out of bounds; faulted @ 0x7f3a_5c200000",
        "Host Frame: dead::beef::add [0x9ec0] in libcuda.so.580.178.04",
        "NVRM: Xid (PCI:0000:4b:00): 79 at 00000000:4B:00.0 on 2024:03:17:45",
        "nvidia-cublas-cu12==12.1.3.1, cuDNN version 8.9.2.26, VBIOS 96.00.74.00.01",
        "host = out.copy_to_host()\ncopy to host: done\nf(host=out)\nserial = threads",
        "@cuda.jit memcpy@@GLIBC_2.14 a@b.T",
        "python3: can't open\ngpu0: 3 GiB\nrank0: RuntimeError: x\nfloat32: ok\nstderr: ValueError: y",
        "[ProcessGroupNCCL.cpp:563] timeout\n[reduce.cu:1234] failed",
        "    scores = query@keys.T > 0\nmalloc@plt () at a.c:3",
        "/scratch/datasets/a.bin /work/build/a.o /scratch/tmp src/work/queue.cu",
        "2024-03-11T14:02:17+00:00 WARN trainer: slow\n2024-03-11T14:02:17Z loading model: done",
        "[rank3]:12345 steps, and master_addr is unset",
        "https://docs.pytorch.org/docs/stable/notes/cuda.html",
    ],
)
def test_evidence_stays(text):
    assert redact_text(text) == text


def test_notes_lose_the_names_that_the_logs_give_away():
    assert redact(case_of("/home/wren/a.py"), "Ask Wren.").notes == "Ask USER."


@pytest.mark.parametrize(
    "line",
    [
        "\x1b[01;32mosmith@box17\x1b[00m:\x1b[01;34m~/p\x1b[00m$ ./a",
        "\x1b]0;osmith@box17: ~/p\x07^[[01;32mosmith^[[0m@^[[33mbox17^[[00m:~/p$ ./a",
        "osmith@box17 proj % ./a",
        "(base) osmith@box17.local my proj % ./a",
        "box17% ./a",
        "box17:proj osmith$ ./a",
        "osmith@box17 ~/proj> ./a",
        "> osmith@box17 p (main) [1]&gt; ./a",
        "osmith@box17:proj$ ./a",
        "\x1b[32mOSmith@BOX17 \x1b[35mMINGW64 \x1b[33m~/p\x1b[0m",
        "Ola Smith@BOX17 MINGW64 /c/Users/Ola Smith/p",
        "Ola Smith@BOX17 MINGW64 ~/p",
        "┌──(osmith㉿box17)-[~/p]",
        "# osmith @ box17 in ~/p",
        "at /home/physics/osmith/a.cu:3",
        "at /home/optics/osmith/src/a.cu:3",
        "at /home1/07123/osmith/a.cu:3",
        "at /nfs/home/staff/o/osmith/a.cu:3",
        "at /mnt/c/Users/Ola Smith/a.cu:3",
        "at /c/Users/ola van smith/a.cu:3",
        "cd /mnt/c/Users/Ola\\ Smith",
        "at file:///C:/Users/Ola%20Smith/a.cu:3",
        "\x1b[36m10.1.2.3\x1b[0m",
        "[box17.corp.example:12345] *** Process received signal ***",
        "[1,0]<stderr>:[box17:12345:0:12345] Caught signal 11",
        "mpirun noticed that process rank 0 with PID 0 on node box17 exited on signal 6",
        "  Local host:   box17",
        "=   PID 812 RUNNING AT box17",
        "[ 9120.448301] box17 kernel: NVRM: Xid (PCI:0000:03:00): 13, Graphics Exception",
        "[Mon Mar 11 14:02:17 2024] box17 kernel: traps: a.out",
        '{"MESSAGE": "x", "_HOSTNAME": "box17"}',
        "box17: RuntimeError: CUDA error: misaligned address",
        "smithy: RuntimeError: CUDA error: misaligned address",
        "srun: error: box[16-18]: tasks 0-7: Exited with exit code 1\nlost box17",
        "SLURM_JOB_NODELIST=pine,box[03,17]\nlost box17",
        "UserId=osmith(1234) BatchHost=box17",
        "Mar  1 14:02:17 box17 python3: Killed",
        "2024-03-11T14:02:17.123456+01:00 box17 train.sh: Killed",
        "[W socket.cpp:697] [c10d] The client socket has failed to connect to [box17.corp]:29500 (errno: 97).",
        "The client socket has timed out after 600s while trying to connect to (box17, 29500).",
        "recvValue failed on SocketImpl(fd=3, addr=[::ffff:box17]:41234, remote=[smithy]:29500)",
        "The node 'box17_4112_0' has failed to send a keep-alive heartbeat",
        "torchrun --rdzv_endpoint=box17:29400 train.py\n  master_addr : smithy",
        "kernel driver does not appear to be running on this host (box17): /proc/driver/nvidia/version does not exist",
        "retrieving CUDA diagnostic information for host: box17",
        "wandb: Currently logged in as: osmith. Use `wandb login --relogin` to force relogin",
        "[box17:~/run] osmith% ls",
        "at /scratch/osmith/a.cu:3",
        "at /scratch/project_2001/osmith/a.cu:3",
        "at /lustre/fs1/scratch/osmith/a.cu:3",
        "at /pscratch/sd/o/osmith/a.cu:3",
        "at /global/u2/o/osmith/a.cu:3",
        "at /afs/example.org/user/o/osmith/a.cu:3",
        "c:\\users\\ola smith\\a.cu(3)",
        "/home/osmith/a.py and then OSmith",
    ],
)
def test_no_text_or_frame_names_the_user_or_the_host(line):
    case = redact(kitlib.loads(line + ERROR)).case
    kept = "".join([*case.texts.values(), *(frame.to_csv() for frame in case.frames.values() if len(frame))]).lower()
    assert not any(secret in kept for secret in ("smith", "box17", "10.1.2.3"))


def test_a_name_that_a_console_cut_in_two_goes():
    lines = [f"=========     at {kernel * 45}+0x10 in /home/osmith/a.cu:3" for kernel in "abc"]
    wrapped = "".join(f"{line[:80]}\n{line[80:]}\n" for line in lines)
    assert "/osm\nith/" in wrapped
    assert redact_text(wrapped) == "".join(line.replace("/home/osmith", "~") + "\n\n" for line in lines)


def test_source_code_is_not_taken_for_a_wrapped_log():
    code = "// The copy that should bring the result back says cudaMemcpyHostToDevice still.\n#include <stdio.h>\n"
    assert code.index("\n") == 80
    assert redact(kitlib.loads(code, name="a.cu")).case.texts[0] == code


def test_a_host_named_after_its_gpu_leaves_the_gpu_s_name():
    assert redact_text("wren@tesla:~$ nvidia-smi -L\nTesla T4") == "USER@HOST:~$ nvidia-smi -L\nTesla T4"


@pytest.mark.parametrize("write", [kitlib.save, kitlib.report])
def test_the_user_is_told_which_names_were_removed(write, tmp_path):
    case = kitlib.loads("wren@larch:~$ ./a" + ERROR)
    with pytest.warns(kitlib.KitlibWarning, match=r"names: wren \(user\), larch \(host\)\.") as told:
        write(case, tmp_path / "a.md", redact=True)
    assert told[0].filename == __file__
    assert "wren" not in (tmp_path / "a.md").read_text(errors="replace")


def test_the_user_is_told_if_no_name_was_found(tmp_path):
    with pytest.warns(kitlib.KitlibWarning, match="removed no name"):
        kitlib.save(kitlib.loads(ERROR), tmp_path / "a.kitcase", redact=True)


@pytest.mark.parametrize(
    ("link", "redacted"),
    [
        ("https://github.com/wren/silt/issues/1", None),
        ("[the thread](https://forum.example.org/users/lark/7?a=b)", None),
        ("http://larch:8888/lab", "http://HOST/lab"),
        ("http://10.1.2.3/wren", "http://HOST/USER"),
        ("https://wiki.corp.example.com/x", "https://HOST/x"),
        ("https://ci.optics.example.edu/x", "https://HOST/x"),
        ("https://wren:secret@github.com/x", "https://HOST/x"),
    ],
)
def test_public_links_in_the_notes_stay_and_private_ones_do_not(link, redacted):
    case = case_of("wren@larch.optics.example.edu:~$ ./a")
    assert redact(case, f"See {link}, lark and wren.").notes == f"See {redacted or link}, lark and USER."


def test_a_commonplace_name_goes_only_from_the_home_path():
    assert redact_text("/home/dev/a opens /dev/nvidia0") == "~/a opens /dev/nvidia0"


def test_a_name_learnt_in_one_place_goes_from_every_frame_and_text(tmp_path):
    log = kitlib.load(SAMPLES / "wild" / "log_checkcudaerrors_code77.log")
    case = log + kitlib.Case.from_rows(sources=[{"source_id": 0, "name": "from_tavi.log"}])
    opened = kitlib.load(kitlib.save(case, tmp_path / "a.kitcase", redact=True))
    assert "tavi" in case.texts[0]
    assert "tavi" not in opened.texts[0] + "".join(frame.to_csv() for frame in opened.frames.values())
    assert opened.findings["file"][0] == "~/DIR1/src/settle.cu"


@pytest.mark.parametrize("name", ["memcheck_session_details.log", "memcheck_overrun.xml", "nvidia_smi_query.log"])
def test_a_redacted_text_still_holds_the_same_evidence(name):
    case = redact(kitlib.load(SAMPLES / "h100" / name)).case
    again = kitlib.loads(case.texts[0])
    pd.testing.assert_frame_equal(case.findings, again.findings)
    pd.testing.assert_frame_equal(case.devices, again.devices)


@given(st.lists(st.sampled_from(["/home/", "C:\\Users\\", "wren", "@", ":", "//", "\n", "\r", " ", "host=", ",", "."])))
def test_lines_keep_their_numbers(pieces):
    text = "".join(pieces)
    assert redact_text(text).count("\n") == text.count("\n")
