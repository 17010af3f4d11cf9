"""What attention adds to a shared engine: words are transposed, or made a softmax, as they arrive.

May import: hw, hw.arithmetic, hw.parts, hw.pipelines, hw.shared, quant.
"""
