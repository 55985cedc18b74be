source: figshare
