"""The shared engine around its compute unit: what moves its words, its memories, and its shell.

May import: hw, hw.ddr, hw.emit, hw.parts, hw.shared, hw.shared.compute, hw.shared.stages, hw.shell,
quant.
"""
