"""How much the reader accepts. A model past a limit is refused before the work is done."""

TEXT_BYTES = 16 << 20
"""Of `graph.nnef`, and of `graph.quant`."""
TOKENS = 2_000_000
"""Names, numbers and punctuation in one text."""
FILE_BYTES = 512 << 20
"""Of a tensor file, and of an archive, packed or unpacked."""
ARCHIVE_MEMBERS = 20_000
NESTING = 64
"""Brackets within brackets, and arrays within arrays."""
RECURSION = 200
"""Fragments that invoke fragments."""
EXPRESSION_DEPTH = 1_000
"""Operators and invocations that wait for an operand, through all fragments."""
EXPANSION_STEPS = 400_000
"""Evaluation steps that any model may take."""
STEPS_PER_TOKEN = 20
"""Further steps for each token of the graph's text, so that length alone is never refused."""
NAME_CHARACTERS = 1_000
RANK = 8
TENSOR_ITEMS = 1 << 28
"""In one tensor, and in all constants together."""
