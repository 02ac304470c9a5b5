"""A simulated CUDA device for a CPU-only build of torch.

Tensors say that they are on "cuda", so torch's real autocast rules and loss scaling apply, and they compute on the CPU.
Mixing devices raises, as does `.numpy()`, or waiting for the device while a graph is captured. A graph is the tape of
its operations, replayed on the same buffers without running the model's Python.

It can't show real kernels, streams, graph memory pools, CUDA's random generator, loader workers, NCCL, memory or speed.

Tests use the `gpu` fixture (see `runner.Gpu`). By hand: `python -m tests.simulated_gpu hf_pairs tsdae --fp16`.
"""
