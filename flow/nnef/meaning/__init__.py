"""What each expression and operation of NNEF means, in the primitives of a graph.

May import: flow.nnef.files, flow.nnef.syntax, quant.
"""
