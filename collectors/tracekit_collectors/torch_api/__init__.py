"""How we wrap torch, and what we ask of it. All its private names are in `torch_compat`."""
