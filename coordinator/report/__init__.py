"""Reports of jobs, made from totals alone. The dashboard shows the same parts."""
