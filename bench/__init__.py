"""Measures Eaves against ONNX Runtime and OpenBLAS. Run it with `make bench`."""
