"""NNEF's text as a syntax tree.

May import: flow.nnef.files, quant.
"""
