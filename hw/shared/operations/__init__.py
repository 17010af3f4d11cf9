"""A network's layers as the shared engine's operations, which have no addresses yet.

May import: hw, hw.shared, hw.shared.stages, quant.
"""
