"""The table of the instructions that the engine runs, by opcode. Each family lists its own."""

from kitlib.running.engine.codegen import (
    async_instructions,
    control_instructions,
    index_instructions,
    memory_instructions,
    value_instructions,
    warp_instructions,
)
from kitlib.running.engine.codegen.semantics import Semantics
from kitlib.running.engine.hopper import cluster_instructions, copy_instructions, product_instructions
from kitlib.running.engine.matrices import matrix_instructions
from kitlib.running.engine.textures import texture_instructions

INSTRUCTIONS: dict[str, Semantics] = {
    **value_instructions.INSTRUCTIONS,
    **memory_instructions.INSTRUCTIONS,
    **async_instructions.INSTRUCTIONS,
    **warp_instructions.INSTRUCTIONS,
    **control_instructions.INSTRUCTIONS,
    **index_instructions.INSTRUCTIONS,
    **matrix_instructions.INSTRUCTIONS,
    **texture_instructions.INSTRUCTIONS,
    **cluster_instructions.INSTRUCTIONS,
    **copy_instructions.INSTRUCTIONS,
    **product_instructions.INSTRUCTIONS,
}
