"""A module or package for each public function.

The public functions import their work when they are called, so that the command line can read
their signatures without loading numpy.
"""
