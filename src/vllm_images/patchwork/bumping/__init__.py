"""These are the steps of `bump`. Each gives the workspace as it would be, and writes nothing."""
