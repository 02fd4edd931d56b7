"""Readers of other tools' files.

`onnx_model` (over `onnx_shapes`), `scalesim` (over `spreadsheet`) and `timeloop` each make a network, and `formats`
picks among them. `liberty` identifies a cell library, and `tuning` reads a recorded space. `problems` has
the files that hold Python, and `pytorch` imports a callable.
"""
