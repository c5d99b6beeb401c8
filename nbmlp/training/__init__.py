"""Running a traced network on data: the solvers, stopping, and prediction."""
