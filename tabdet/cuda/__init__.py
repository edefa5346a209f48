"""Kernels for NVIDIA GPUs: CUDA C++, compiled at first use by the NVRTC that torch installs."""
