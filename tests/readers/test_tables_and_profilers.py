"""Launch and GPU tables that no sample shows."""

import io
import json

import pandas as pd
import pytest
from reading import H100, MIB, assert_rows, content

import kitlib

LAUNCHES = [{"kernel": "fill", "grid": [40, 2, 1], "block": [64, 1, 1]}, {"kernel": "sum", "grid": 1280, "block": 256}]
WANTED = [
    {"kernel": "fill", "grid_dim_x": 40, "grid_dim_y": 2, "block_dim_x": 64},
    {"kernel": "sum", "grid_dim_x": 1280, "block_dim_x": 256},
]


@pytest.mark.parametrize(
    "text",
    [
        'kernel,grid,block\nfill,"(40, 2, 1)",64\nsum,1280,256',
        "kernel,grid,block\nfill,(40,2,1),(64,1,1)\n\nsum,1.28E+03,256.0\nTotal,1360,320\n",
        "My launches\n\nKernel Name;Grid Size;Block Size\nfill;40x2;64\n;;\nsum;1280;256\nThanks, all, again\n",
        "block_x\tgrid_x\tgrid_y\tname\n64\t40\t2\tfill\nprogram output\n256\t1,280\t1\tsum\n",
        "|    | kernel | grid | block |\n|---:|:--|--|--|\n| 0 | fill | 40x2 | 64 |\n| 1 | sum | 1280 | 256 |\n",
        pd.DataFrame(LAUNCHES).to_csv(),
        pd.DataFrame(LAUNCHES).to_csv(sep="\t"),
        pd.DataFrame(LAUNCHES).to_json(),
        json.dumps(LAUNCHES),
        json.dumps({"launches": LAUNCHES}),
        "\n".join(map(json.dumps, LAUNCHES)),
        f"Here they are:\n```json\n{json.dumps(LAUNCHES, indent=2)}\n```\n",
    ],
)
def test_a_users_own_table(text):
    assert_rows(kitlib.loads(text).launches, *WANTED)


@pytest.mark.parametrize("cell", ['"128,128"', "1.024", "about 40"])
def test_an_ambiguous_cell_is_named_and_left_out(cell):
    with pytest.warns(kitlib.KitlibWarning, match="line 2: grid_dim .* is unreadable or ambiguous"):
        case = kitlib.loads(f"kernel,grid,block\nfill,{cell},64\n")
    assert_rows(case.launches, {"grid_dim_x": None, "block_dim_x": 64})


@pytest.mark.parametrize("cell", ["4E+01", "4.0E+01"])
def test_a_number_as_a_spreadsheet_shortens_it(cell):
    assert_rows(kitlib.loads(f"kernel,grid,block\nfill,{cell},64\n").launches, {"grid_dim_x": 40})


def test_a_missing_column_is_named():
    with pytest.warns(kitlib.KitlibWarning) as warned:
        kitlib.loads("kernel,grid\nfill,40\n")
    assert "line 1: a table of launches needs a block column" in str(warned[0].message)


@pytest.mark.parametrize(
    "text",
    [
        'kernel,grid,block,notes\nfill,40,64,"too wide\n\nsee, ""this"" one"\nsum,8,32,fine\n',
        'notes;kernel;grid;block;more\n"one\ntwo";fill;40;64;"three\nfour"\n;sum;8;32;\n',
        'kernel,grid,block,"my\nnotes"\nfill,40,64,\nsum,8,32,\n',
    ],
)
def test_cells_of_several_lines(text):
    case = kitlib.loads(text)
    assert_rows(case.launches, {"kernel": "fill", "block_dim_x": 64}, {"kernel": "sum", "log_line": text.count("\n")})


def test_a_quotation_mark_that_is_never_closed_costs_one_row():
    with pytest.warns(kitlib.KitlibWarning, match="line 2: .* unclosed quotation"):
        case = kitlib.loads('kernel,grid,block,device\nfill,40,64,"0\n"sum",8,32,1.0\n')
    assert_rows(case.launches, {"kernel": "sum", "device": 1})


def test_nvprof_csv():
    case = kitlib.loads(
        '==7== Profiling result:\n"Start","Grid X","Grid Y","Block X","Registers Per Thread","Static SMem",'
        '"Dynamic SMem","Device","Name"\nus,,,,,KB,B,,\n0.1,,,,,,,"Tesla T4 (1)","[CUDA memset]"\n'
        '0.2,40,2,64,27,2.000000,16,"Tesla T4 (1)","fill(int*, int)"\n'
    )
    wanted = {"kernel": "fill(int*, int)", "grid_dim_y": 2, "registers": 27, "shared_bytes": 2064, "device": 1}
    assert_rows(case.launches, wanted)


def test_ncu_before_it_printed_dimensions():
    case = kitlib.loads(
        "  fill(int*), 2021-Mar-02 10:11:12, Context 1, Stream 7\n    Block Size          1,024\n"
        "    Grid Size           4,096\n    Static Shared Memory Per Block    Kbyte/block    8.19\n"
    )
    assert_rows(case.launches, {"grid_dim_x": 4096, "grid_dim_y": None, "block_dim_x": 1024, "shared_bytes": 8190})


def test_ncus_three_forms_agree():
    forms = [
        content(kitlib.load(H100 / name))["launches"] for name in ("ncu_text.log", "ncu_raw.csv", "ncu_details.csv")
    ]
    assert forms[0] == forms[1] == forms[2]


@pytest.mark.parametrize("column", ["Metric Name", "Metric Value"])
def test_ncus_details_without_a_column_are_still_one_row_for_each_launch(column):
    text = (H100 / "ncu_details.csv").read_text()
    details = pd.read_csv(io.StringIO(text[text.index('"ID"') :]), dtype=str)
    launches = kitlib.loads(details.drop(columns=column).to_csv(index=False)).launches
    assert len(launches) == details["ID"].nunique()
    assert launches["shared_bytes"].isna().all()


def test_old_ptxas_counts_parameters_as_shared_memory():
    text = "ptxas info : Compiling entry function '_Z1k'\nptxas info : Used 9 registers, 256+16 bytes smem\n"
    assert_rows(kitlib.loads(text).launches, {"registers": 9, "shared_bytes": 272})


def test_nvidia_smi_csv_without_units():
    case = kitlib.loads("index, memory.used [MiB], memory.total [MiB]\n0, 5, [N/A]\n1, 7, 100")
    assert_rows(case.devices, {"used_bytes": 5 * MIB, "total_bytes": None}, {"device": 1, "total_bytes": 100 * MIB})


def test_nvidia_smi_csv_cut_inside_a_number():
    case = kitlib.loads("memory.used [MiB], memory.free [MiB]\n5 MiB, 700 MiB\n6 MiB, 69")
    assert_rows(case.devices, {"free_bytes": 700 * MIB}, {"used_bytes": 6 * MIB, "free_bytes": None})


@pytest.mark.parametrize(("attached", "indices"), [(2, [0, 1]), (8, [None, None])])
def test_a_query_is_numbered_only_if_it_lists_every_gpu(attached, indices):
    gpu = "GPU 00000000:{}:00.0\n  FB Memory Usage\n    Total : 100 MiB\n  BAR1 Memory Usage\n    Total : 256 MiB\n"
    case = kitlib.loads(f"Attached GPUs  : {attached}\n" + gpu.format("3B") + gpu.format("AF"))
    assert_rows(case.devices, *({"device": index, "total_bytes": 100 * MIB} for index in indices))


def test_a_table_without_its_time_does_not_borrow_the_last_ones():
    table = (H100 / "nvidia_smi.log").read_text()
    times = kitlib.loads(table + table.partition("\n")[2]).devices["time"]
    assert times[0] == pd.Timestamp("2026-12-25 16:07:27Z")
    assert pd.isna(times[1])


def test_a_trace_as_a_bare_list_with_a_failed_allocation():
    memory = {"Device Type": 1, "Device Id": 0, "Addr": 4096}
    events = [
        {"ph": "i", "name": "[OutOfMemory]", "ts": 9, "args": memory | {"Bytes": 900}},
        {"ph": "i", "name": "[memory]", "ts": 5, "args": memory | {"Bytes": -512}},
        {"ph": "X", "cat": "Kernel", "name": "fill", "ts": 1, "args": {"grid": [4, 1, 1], "block": [32, 1, 1]}},
    ]
    case = kitlib.loads(json.dumps(events))
    assert_rows(case.memory_events, {"action": "free", "bytes": 512}, {"action": "oom", "sequence": 1})
    assert_rows(case.findings, {"kind": "out_of_memory", "bytes": 900})
    assert_rows(case.launches, {"kernel": "fill", "grid_dim_x": 4})


def test_rows_of_one_width_are_not_taken_for_a_wrapped_line():
    metrics = {"Block Size": "256", "Grid Size": "40", "Threads": "10,240", "Waves Per SM": "0,05", "Stack Size": "0"}
    metrics["Dynamic Shared Memory Per Block   Kbyte/block"] = "49,15"
    table = "".join(f"    {name:<90}{value:>20}\n" for name, value in metrics.items())
    case = kitlib.loads(f"  fill(int*), 2021-Mar-02 10:11:12, Context 1, Stream 7\n{table}")
    assert_rows(case.launches, {"grid_dim_x": 40, "block_dim_x": 256, "shared_bytes": 49150})


def test_nvprof_with_the_columns_of_unified_memory():
    case = kitlib.loads("1.5ms  34us  (9 2 1)  (8 8 1)  92  0B  0B  Tesla T4 (1)  1  7    -    -  seed(State*) [107]")
    assert_rows(case.launches, {"kernel": "seed(State*)", "device": 1, "grid_dim_y": 2})


def test_ptxas_under_visual_studio():
    text = "1>  ptxas : info : Compiling entry function '_Z1k' for 'sm_20'\n1>  ptxas : info : Used 12 registers\n"
    assert_rows(kitlib.loads(text).launches, {"kernel": "_Z1k", "registers": 12})


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (
            "| 1.  Tesla C2075     | 0000:06:00.0  On     |   0    0 |\n|  30%  62 C |   3%   70MB / 5375MB |  44% |",
            {"name": "Tesla C2075", "used_bytes": 70 * MIB},
        ),
        ("|   1  Orin (nvgpu)     N/A  | N/A      N/A |     N/A |", {"name": "Orin (nvgpu)", "pci_bus_id": None}),
        ("GPU 1: Tesla T4 (UUID: GPU-0)", {"name": "Tesla T4", "numbering": "nvml"}),
        ("index, name, pci.bus_id\n1, Tesla T4, 00000000:06:00.0", {"pci_bus_id": "0000:06:00"}),
        (
            'Device 1: "Tesla C870"\n  Major revision number:   1\n  Minor revision number:   0',
            {"compute_capability": "1.0"},
        ),
        ('Device 1: "T4"\n  Total amount of global memory:   900 MBytes (943718400', {"total_bytes": 900 * MIB}),
    ],
)
def test_other_lists_of_gpus(text, wanted):
    assert_rows(kitlib.loads(text).devices, {"device": 1} | wanted)


@pytest.mark.parametrize("above", ["[[1. 2.]\n [3. 4.]]", '{"lr": LR}', "[{'id': 1}]\n[[ -f log ]]"])
def test_json_is_read_below_what_only_starts_like_json(above):
    case = kitlib.loads(f'{above}\nMy launches:\n[{{"kernel": "k", "grid": 4, "block": 32}}]\n')
    assert case.launches[["grid_dim_x", "log_line"]].to_numpy().tolist() == [[4, above.count("\n") + 3]]
