"""Random faults on a cluster, under two copies, a changelog, a join, a mirror and a sink."""
