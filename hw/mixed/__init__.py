"""A whole design around the shared engine, with a tail for the last layers that it cannot run.

May import: hw, hw.ddr, hw.emit, hw.parts, hw.shared, hw.shared.compiler, hw.shared.movers,
hw.shared.operations, hw.shell, quant.
"""
