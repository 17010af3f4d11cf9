"""The hls4ml back end: an integer network as a Vitis HLS project.

May import: hw, quant.
"""
