"""What the GPU does: kernels, copies, memory and FLOPs."""
