"""The rule that lowers each family of operations.

May import: quant, quant.lower.values.
"""
