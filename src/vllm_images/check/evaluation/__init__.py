"""Follow Python source in true, false and unknown logic, without running any of it.

Only literals and pure operations on them are computed. Files, devices, networks and other
packages are unknown, and a branch on an unknown is followed both ways. So an exception that
comes out is raised on every way through the code.
"""
