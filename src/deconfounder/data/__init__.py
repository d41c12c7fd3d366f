"""The entrance: users' frames and files become checked arrays, here and nowhere else."""
