"""Reports of jobs, made from published figures alone. The dashboard shows the same parts."""
