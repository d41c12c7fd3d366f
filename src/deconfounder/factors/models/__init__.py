"""A file for each family of factor models, beside the kernels that fit it."""
