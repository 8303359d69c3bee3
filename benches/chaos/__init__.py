"""Random faults on a cluster, under two copies, a changelog and a join."""
