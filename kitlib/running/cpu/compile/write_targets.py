"""The buffers that a launch cannot write. Reads of those race with nothing, so they need no witnesses."""

from kitlib.running.cpu.compile.symbols import Site, Symbols
from kitlib.running.device.launch import Launch
from kitlib.running.device.memory import Buffer
from kitlib.running.ptx.accesses import MemoryOperand, declared_space, memory_operands
from kitlib.running.ptx.syntax import PRED, Instruction, Variable, leaves

_LARGEST_INDEX = 2**32  # a larger number could be the distance from one buffer to another


class WriteTargets:
    """Follows the address of each write back, through registers, to the parameters and constants that make it.

    An address that depends on anything else, such as a value from memory, may lead anywhere.
    """

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._writers = symbols.frames[symbols.entry].writers
        self._followed: set[Instruction] = set()
        self._constants: set[int] = set()
        self._words: set[int] = set()
        """The positions of the parameters' 8-byte words that go into an address."""
        self._whole_words: set[int] = set()
        """Those of them that are loaded in one piece."""
        writes = (site for site in symbols.sites if site.access in ("write", "atomic"))
        self._are_known = all(map(self._follow_write, writes))

    def out_of_reach(self, launch: Launch) -> list[Buffer]:
        """Of the buffers that the parameters point into. Those of the host lie too close together to tell."""
        if not self._are_known:
            return []
        owner = self._symbols.memory.owner
        reached = set(map(owner, self._constants))
        for position in self._words:
            word = int.from_bytes(launch.parameters[position : position + 8], "little", signed=True)
            target = owner(word)
            if not target and position in self._whole_words and abs(word) > _LARGEST_INDEX:
                return []
            reached.add(target)
        return [buffer for buffer in launch.buffers if buffer not in reached and not buffer.is_on_host]

    def _follow_write(self, site: Site) -> bool:
        """False if it may lead anywhere."""
        if declared_space(site.instruction) in ("shared", "local"):
            return True
        accesses = memory_operands(site.instruction)
        if not accesses or site.function is not self._symbols.entry:
            return False
        pending = leaves(accesses[0].address)
        for operand in pending:
            for writer in self._new_writers(operand):
                if loads := memory_operands(writer):
                    if not self._note_parameter(loads[0]):
                        return False
                elif writer.opcode == "call":
                    return False
                else:
                    pending += leaves(writer.operands[1:])
            if isinstance(operand, int):
                self._constants.add(operand)
            elif isinstance(operand, Variable) and operand.space == "global":
                self._constants.add(self._symbols.address(operand) or 0)
        return True

    def _new_writers(self, operand: object) -> set[Instruction]:
        """A predicate only chooses between addresses, so it is not followed."""
        if not isinstance(operand, Variable) or operand.type == PRED:
            return set()
        writers = set(self._writers.get(operand, ())) - self._followed
        self._followed |= writers
        return writers

    def _note_parameter(self, load: MemoryOperand) -> bool:
        """False if what it loads is none of the kernel's parameters."""
        if load.address.base not in self._symbols.parameter_positions:
            return False
        start = self._symbols.parameter_positions[load.address.base] + load.address.offset
        words = range(start // 8 * 8, start + load.size, 8)
        self._words.update(words)
        if load.size >= 8:
            self._whole_words.update(words)
        return True
