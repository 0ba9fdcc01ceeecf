"""Execute a spec: planning, tiling, devices, training, Slurm submission and verification."""
