"""What circuit computes them: the contracts here, and each family of blocks in a room of its own.

May import: hw.engine, hw.movement, hw.parts, hw.pipelines, hw.shell, quant.
"""
