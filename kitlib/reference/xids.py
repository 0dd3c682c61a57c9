"""The common Xids: the numbers with which NVIDIA's kernel driver logs a fault."""

from typing import NamedTuple


class Xid(NamedTuple):
    """`blames` is where to look first: application, driver, hardware, or nothing for one that follows another Xid."""

    name: str
    blames: str
    description: str


_NVLINK = "A link between GPUs reported an error. If it is marked fatal, reset them, and check the cables and switch."

XIDS = {
    8: Xid("GPU stopped processing", "application", "Work made no progress, often in a kernel that never ends."),
    13: Xid("Graphics engine exception", "application", "A kernel faulted. Run the program under compute-sanitizer."),
    31: Xid("Memory page fault", "application", "An unmapped address was accessed. Run the program under memcheck."),
    32: Xid("Bad push buffer", "driver", "Commands reached the GPU damaged. If it recurs, check the PCIe link."),
    38: Xid("Driver firmware error", "driver", "The firmware reported a fault of its own. Try another driver."),
    43: Xid("Channel stopped", "nothing", "The driver stopped a program that faulted. The GPU is healthy."),
    44: Xid("Fault in a context switch", "driver", "The engine faulted between two contexts. Restart the program."),
    45: Xid("Pre-emptive clean-up", "nothing", "Work was cancelled after another error, or because it was killed."),
    46: Xid("GPU stopped processing", "driver", "The GPU timed out while working. Reset it, or try another driver."),
    48: Xid("Double-bit ECC error", "hardware", "Memory was damaged beyond repair. Reset the GPU."),
    61: Xid("Micro-controller warning", "driver", "A controller on the GPU hit a breakpoint. Reset the GPU."),
    62: Xid("Micro-controller halt", "driver", "A controller on the GPU stopped. Reset it, and check its cooling."),
    63: Xid("Memory row retired", "hardware", "A failing row or page will be replaced at the GPU's next reset."),
    64: Xid("Memory row not retired", "hardware", "A failing row or page could not be replaced. Stop using the GPU."),
    68: Xid("Video decoder exception", "driver", "The video engine faulted. Restart the program."),
    69: Xid("Graphics engine class error", "driver", "The engine got a command that it rejects. Restart the program."),
    74: Xid("NVLink error", "hardware", "A link between GPUs failed. Reset them, and check the bridge or switch."),
    79: Xid("Fallen off the bus", "hardware", "The GPU stopped answering. Reboot; check its power, heat and seating."),
    92: Xid("Many single-bit ECC errors", "hardware", "Errors are being repaired at a high rate. Test the memory."),
    94: Xid("Contained ECC error", "hardware", "Damaged memory affected one program only. Restart that program."),
    95: Xid("Uncontained ECC error", "hardware", "Damaged memory may have affected every program. Reset the GPU."),
    109: Xid("Context-switch timeout", "driver", "A context did not yield the GPU in time. Reset the GPU."),
    119: Xid("GSP timeout", "driver", "The GPU's system processor did not answer. Reset it, or try another driver."),
    120: Xid("GSP error", "driver", "The GPU's system processor failed. Reset it, or try another driver."),
    140: Xid("Unrecovered ECC error", "hardware", "The driver could not isolate damaged memory. Reset the GPU."),
    143: Xid("Initialisation error", "hardware", "The GPU failed to start. Reset it, or turn the machine off and on."),
    144: Xid("NVLink error in SAW", "hardware", _NVLINK),
    145: Xid("NVLink error in RLW", "hardware", _NVLINK),
    146: Xid("NVLink error in TLW", "hardware", _NVLINK),
    147: Xid("NVLink error in TREX", "hardware", _NVLINK),
    148: Xid("NVLink error in NVLPW_CTRL", "hardware", _NVLINK),
    149: Xid("NVLink error in NETIR", "hardware", _NVLINK),
    150: Xid("NVLink error in MSE", "hardware", _NVLINK),
    154: Xid("Recovery action", "nothing", "It names the action that another Xid calls for. Look at that one."),
    171: Xid("Uncorrectable DRAM error", "hardware", "The GPU's main memory was damaged. Reset the GPU."),
    172: Xid("Uncorrectable SRAM error", "hardware", "A cache or register of the chip was damaged. Reset the GPU."),
}
