"""The state of one function's translation: its operands as values, its sites, and its points of yielding."""

from typing import Any

from kitlib.running.cuda.regions import FRAME_SHIFT, HALF_SLOT, SHARED_SLOTS, SHORT_SHIFT, SLOT_SHIFT
from kitlib.running.engine.codegen.form import Form
from kitlib.running.engine.codegen.ir import Code, RecordView, Value, join, unsigned
from kitlib.running.engine.codegen.semantics import Semantics
from kitlib.running.engine.codegen.symbols import Symbols
from kitlib.running.engine.state.sites import SiteCache
from kitlib.running.engine.state.threads import Block, State, Thread
from kitlib.running.engine.state.worker import TIME_SLICE, Worker
from kitlib.running.ptx.syntax import (
    PRED,
    S32,
    U32,
    U64,
    Float,
    Function,
    Negated,
    Offset,
    Pair,
    Special,
    Type,
    Variable,
    literal_bits,
)

_MULTIPROCESSORS = 132


class Emitter:
    form: Form
    """The instruction being translated."""
    semantics: Semantics

    def __init__(self, code: Code, symbols: Symbols, function: Function) -> None:
        self.code = code
        self.symbols = symbols
        self.probes = symbols.probes
        self.function = function
        self.frame = symbols.frames[function]
        self.worker = RecordView(Value(code, U64, "%worker"), Worker)
        self.thread = RecordView(Value(code, U64, "%thread"), Thread)
        self.base = Value(code, U64, "%frame")
        self.launch = self.worker.part("launch")
        self._site_caches = self.worker["site_caches"]
        self.state_on_return = State.EXITED if function.is_entry else State.RETURNED
        self.position = 0
        self.resume_labels: list[str] = []
        self._registers: dict[Variable, Value] = {}

    def read(self, operand: Any, kind: Type) -> Value:
        if isinstance(operand, Variable) and operand.space == "reg":
            held = self._register_type(operand)
            if operand in self.frame.positions:
                return self.base.load(held, self.frame.positions[operand]).view(kind)
            return self._registers.get(operand, self.code.constant(held, 0)).view(kind)
        if isinstance(operand, int | Float):
            return self.code.constant(unsigned(kind.bits * kind.lanes), literal_bits(operand, kind)).view(kind)
        if isinstance(operand, Negated) and kind == PRED:
            return ~self.read(operand.predicate, PRED)
        if isinstance(operand, Offset):
            return (self.read(operand.base, U64) + operand.offset).view(kind)
        if isinstance(operand, list):
            return join([self.read(part, self._part(operand, kind)) for part in operand]).view(kind)
        if isinstance(operand, Special):
            return self._special(operand.name).view(kind)
        if isinstance(operand, Variable | Function):
            if kind.bits < 64 and operand in self.symbols.parameter_positions:
                return self.code.constant(kind, self.symbols.parameter_positions[operand])  # see `param_to_generic`
            if kind.bits < 64 and operand not in self.symbols.shared_slots:
                raise self.form.unsupported("a 32-bit address outside shared memory")
            return self.address_of(operand).view(kind)
        raise self.form.invalid("has an operand that is not a value")

    def write(self, operand: Any, value: Value) -> None:
        if isinstance(operand, list):
            for part, piece in zip(operand, value.split(self._part(operand, value.type), len(operand)), strict=True):
                self.write(part, piece)
        elif isinstance(operand, Variable) and operand.space == "reg":
            value = value.view(self._register_type(operand))
            if operand in self.frame.positions:
                self.base.store(value, self.frame.positions[operand])
            else:
                self._registers[operand] = value
            if not self.frame.shadows or operand in self.frame.shadows:
                for probe in self.probes:
                    probe.written(self, operand, value)
        elif operand != Special("_"):
            raise self.form.invalid("has a destination that is not a register")

    def write_pair(self, operand: Any, first: Value, second: Value) -> None:
        """For `d|p`, whose second half may be left out."""
        for part, value in zip(operand if isinstance(operand, Pair) else [operand], (first, second), strict=False):
            self.write(part, value)

    def _register_type(self, register: Variable) -> Type:
        return unsigned(register.type.bits * register.type.lanes)

    def _part(self, parts: list[Any], whole: Type) -> Type:
        if len(parts) not in (1, 2, 4, 8) or whole.size < len(parts) or whole == PRED:
            raise self.form.invalid("has a vector operand of the wrong length")
        return unsigned(8 * whole.size // len(parts))

    def address_of(self, symbol: Variable | Function, start: int = 0, stop: int | None = None) -> Value:
        """`start` and `stop` narrow a variable in the frame to one of the arrays that it holds."""
        if (address := self.symbols.address(symbol)) is not None:
            return self.code.constant(U64, address)
        if not isinstance(symbol, Variable) or symbol not in self.frame.positions:
            raise self.form.unsupported(f"the address of {symbol.name}")
        position = self.frame.positions[symbol] + start
        size = (stop or symbol.size) - start
        address = self.symbols.local_array(self.function, symbol, position, size)
        return ((self.base - self.thread["stack"]) << FRAME_SHIFT - 4) + address

    def _special(self, name: str) -> Value:
        register, _, axis = name[1:].partition(".")
        worker = self.worker
        thread = self.thread
        block = RecordView(worker["block"], Block)
        lane = thread["index"].to(U32) & 31
        own = lane.like(1) << lane
        time = worker["steps"] - worker["budget"] + TIME_SLICE
        registers = {
            "tid": lambda: thread[axis],
            "ntid": lambda: self.launch[f"block_{axis}"],
            "ctaid": lambda: block[axis],
            "nctaid": lambda: self.launch[f"grid_{axis}"],
            "laneid": lambda: lane,
            "warpid": lambda: thread["index"] >> 5,
            "nwarpid": lambda: lane.like(64),
            "smid": lambda: block["number"].operate("urem", _MULTIPROCESSORS),
            "nsmid": lambda: lane.like(_MULTIPROCESSORS),
            "clusterid": lambda: block[axis].operate("udiv", self.launch[f"cluster_{axis}"]),
            "nclusterid": lambda: self.launch[f"grid_{axis}"].operate("udiv", self.launch[f"cluster_{axis}"]),
            "cluster_ctaid": lambda: block[axis].operate("urem", self.launch[f"cluster_{axis}"]),
            "cluster_nctaid": lambda: self.launch[f"cluster_{axis}"],
            "cluster_ctarank": lambda: block["rank"],
            "cluster_nctarank": lambda: self.launch["cluster_size"],
            "is_explicit_cluster": lambda: self.launch["is_explicit_cluster"],
            "gridid": lambda: lane.like(1),
            "lanemask_eq": lambda: own,
            "lanemask_lt": lambda: own - 1,
            "lanemask_le": lambda: own | (own - 1),
            "lanemask_ge": lambda: -own,
            "lanemask_gt": lambda: -own ^ own,
            "dynamic_smem_size": lambda: self.launch["dynamic_shared"],
            "total_smem_size": lambda: self.launch["dynamic_shared"] + self.symbols.static_shared_bytes,
            "reserved_smem_offset_1": lambda: lane.like(self.symbols.short_address(self.symbols.reserved_slot)),
            # Cooperative groups find their grid barrier's memory through these two.
            "envreg1": lambda: self.launch["workspace"] >> 32,
            "envreg2": lambda: self.launch["workspace"],
            **dict.fromkeys(["clock", "clock64", "globaltimer", "globaltimer_lo"], lambda: time),
            **dict.fromkeys(["clock_hi", "globaltimer_hi"], lambda: time >> 32),
        }
        if register not in registers or axis not in ("", "x", "y", "z"):  # the parser lets byte selectors through
            raise self.form.unsupported(name)
        if register.startswith(("clock", "globaltimer")):  # a loop that waits for the time will end
            worker["has_progressed"] = 1
            self.symbols.reads_clock = True
        return registers[register]()

    def param_to_generic(self, address: Value) -> Value:
        """A 32-bit pointer to a kernel's parameter, as Triton takes to a tensor map, holds only its position."""
        return (address < 1 << 32).pick(address + self.symbols.parameters.address, address)

    def scratch(self) -> Value:
        """The host address of the room that the instruction's `Semantics.scratch_bytes` asks for."""
        return self.base + self.frame.positions[self.frame.scratch]

    def site_cache(self, number: int) -> RecordView:
        return RecordView(self._site_caches + number * SiteCache.dtype.itemsize, SiteCache)

    def site(self, **details: Any) -> int:
        return self.symbols.add_site(self.form.instruction, self.function, **details)

    def call_runtime(self, function: str, *arguments: Value | int, unit: str = "checks") -> Value:
        return self.code.call_runtime(function, self.worker.address, self.thread.address, *arguments, unit=unit)

    def abort(self, violation: int, detail: Value | int = 0) -> None:
        """Reports a fault that would end the launch on a GPU. Here it ends the thread, so that all are counted."""
        for probe in self.probes:
            probe.aborted(self, violation)
        self.call_runtime("report", violation, self.site(), 0, detail)
        self.worker["trapped"] = 1
        self.code.leave(f"ret i64 {State.EXITED}")

    def yield_to(self, label: str, state: Value | int) -> None:
        """Returns to the scheduler; the thread's next time slice starts at `label`."""
        self.resume_labels.append(label)
        self.base.store(self.base.like(len(self.resume_labels)))
        self.code.leave(f"ret {self.base.like(state)}")

    def wait(self, state: int, operation: int = 0, flags: int = 0, **fields: Value | int) -> tuple[Value, Value]:
        """Hands `fields` to the scheduler, and goes on with the `result` and `members` that it gives back."""
        for name, value in (fields | {"site": self.site(operation=operation, flags=flags)}).items():
            self.thread[name] = value
        for probe in self.probes:
            probe.waiting(self, operation)
        self.yield_to(label := self.code.new_label(), state)
        self.code.fall_into(label)
        for probe in self.probes:
            probe.resumed(self, state, operation)
        return self.thread["result"], self.thread["members"]

    def spend(self, steps: int, label: str) -> None:
        """Charges for a loop's round or a call, and lets other threads run if this one's time slice is up."""
        self.worker["budget"] = budget = self.worker["budget"] - max(steps, 8)
        with self.code.when(budget < 0, is_rare=True):
            self.thread["site"] = self.site()
            self.yield_to(label, State.READY)


def shared_to_generic(short: Value) -> Value:
    short = short.to(U32)
    slot = (short + (1 << SHORT_SHIFT - 1)) >> SHORT_SHIFT
    return (slot.to(U64) << SLOT_SHIFT) + (short - (slot << SHORT_SHIFT)).to(S32).to(U64)


def slot_of(address: Value) -> Value:
    return (address + HALF_SLOT) >> SLOT_SHIFT


def generic_to_shared(address: Value) -> Value:
    slot = slot_of(address)
    return (slot < SHARED_SLOTS).pick(address - (slot << SLOT_SHIFT) + (slot << SHORT_SHIFT), 0)
