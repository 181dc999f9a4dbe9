"""What a site keeps at rest: samples, its ledger of jobs, and models. Read `vault.py` first."""
